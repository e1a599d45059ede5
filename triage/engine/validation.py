"""Reads a workflow file and reports all of its errors at once."""

from pathlib import Path

from triage.domain.text import pluralize
from triage.engine.check_graph import check_graph
from triage.engine.check_nodes import check_nodes
from triage.engine.check_restrictions import check_restrictions
from triage.engine.host import Catalog
from triage.engine.parsing import parse_workflow
from triage.engine.problems import ProblemCode, ValidationProblem, ValidationResult
from triage.errors import ConfigError
from triage.yamlfile import YamlDocument, YamlError, read_yaml

MAX_ITEMS = {"nodes": 200, "edges": 1000}


def check_workflow(path_or_document: Path | YamlDocument, catalog: Catalog) -> ValidationResult:
    try:
        document = path_or_document if isinstance(path_or_document, YamlDocument) else read_yaml(path_or_document)
    except YamlError as error:
        code: ProblemCode = "IO" if error.code == "IO" else "PARSE"
        return ValidationResult(str(path_or_document), errors=[ValidationProblem(code, error.reason, error.line)])
    validation = ValidationResult(document.name, errors=_find_fatal_errors(document))
    if validation.errors:
        return validation
    draft = parse_workflow(document, catalog, validation)
    if ("nodes",) not in draft.dropped_paths:
        check_nodes(draft)
        check_restrictions(draft)
        check_graph(draft)
    if draft.workflow.then and (error_message := catalog.find_workflow_error(draft.workflow.then)):
        draft.add_error("UNKNOWN_WORKFLOW", error_message, "then")
    for problems in (validation.errors, validation.warnings):
        problems[:] = sorted(set(problems), key=lambda problem: (problem.line, problem.message))
    if not validation.errors:
        validation.workflow = draft.workflow
    return validation


def load_workflow(path: Path | YamlDocument, catalog: Catalog) -> ValidationResult:
    """Validate like `check_workflow`, but raise `ConfigError` on any error, so the result always has a `workflow`."""
    validation = check_workflow(path, catalog)
    if errors := validation.errors:
        message = ValidationResult(validation.name, errors=errors).render()
        if len(errors) > 1:
            message = f"The workflow has {pluralize(len(errors), 'error')}:\n{message}"
        raise ConfigError(message)
    return validation


def _find_fatal_errors(document: YamlDocument) -> list[ValidationProblem]:
    """Return the errors that prevent any further validation of `document`."""
    if not isinstance(document.data, dict):
        return [ValidationProblem("SCHEMA", "A workflow is a map with the keys id, name, entry, nodes and edges.", 1)]
    problems = []
    for key, max_count in MAX_ITEMS.items():
        items = document.data.get(key)
        if isinstance(items, list | dict) and len(items) > max_count:
            message = f"A workflow can have at most {max_count:,} {key}: split it."
            problems.append(ValidationProblem("SCHEMA", message, document.get_line_number(key)))
    return problems
