"""Loads the run's rules and context, so that an unavailable document stops the run before any work."""

from typing import Any, Literal

from triage.domain import general_options
from triage.domain.tools import Json
from triage.engine import NodeCall
from triage.errors import ConfigError
from triage.runtime.context import RunContext
from triage.runtime.step import EmptyInput, Step, StepData
from triage.skills.custom.documents import Document, is_source


class LoadedDocument(StepData):
    name: str
    characters: int


class PrepareOutput(StepData):
    rules: list[LoadedDocument]
    context: list[LoadedDocument]


def load_run_documents(kind: Literal["rules", "context"], workflow_input: Json, run: RunContext) -> list[Document]:
    """Load the documents that the settings and `workflow_input` name. The library fetches each only once."""
    urls = _to_list(workflow_input.get(f"{kind}_urls"))
    if not all(isinstance(url, str) for url in urls):
        raise ConfigError(f"input: {kind}_urls must be a list of URLs.")
    option = general_options.RULES if kind == "rules" else general_options.CONTEXT
    sources = list(run.settings.get(option) or ())
    if _is_document_reference(workflow_input.get(kind)):
        sources += _to_list(workflow_input.get(kind))
    sources += [{"url": url} for url in urls]
    return [run.library.load(source) for source in sources]


def strip_documents(workflow_input: Json) -> Json:
    """Return `workflow_input` without document references. A node gets their text instead, or has opted out."""
    remaining_input = dict(workflow_input)
    for key in ("rules", "context", "rules_urls", "context_urls"):
        if key in remaining_input and _is_document_reference(remaining_input[key]):
            del remaining_input[key]
    return remaining_input


def _is_document_reference(value: Any) -> bool:
    """Return whether the input `value` references documents. An input named `context` may also be plain data."""
    return all(is_source(reference) for reference in _to_list(value))


def _to_list(value: Any) -> list[Any]:
    if not value:
        return []
    if isinstance(value, list):
        return value
    return [value]


def _run_prepare(_: EmptyInput, call: NodeCall, run: RunContext) -> tuple[PrepareOutput, tuple[()]]:
    def load_documents(kind: Literal["rules", "context"]) -> list[LoadedDocument]:
        documents = load_run_documents(kind, call.context["input"], run)
        if documents:
            run.log.log_progress(f"Loaded {kind}: {', '.join(document.name for document in documents)}")
        return [LoadedDocument(name=document.name, characters=len(document.text)) for document in documents]

    for template in (general_options.ISSUE_TEMPLATE, general_options.PR_TEMPLATE):
        if source := run.settings.get(template):
            run.library.load(source)
    return PrepareOutput(rules=load_documents("rules"), context=load_documents("context")), ()


STEP = Step(EmptyInput, PrepareOutput, _run_prepare)
