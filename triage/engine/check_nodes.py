"""Validates each node in isolation: its step, skills, output schema and write permissions."""

from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any

from pydantic import ValidationError
lazy from jsonschema import Draft202012Validator as Validator
lazy from referencing import Registry
lazy from referencing.exceptions import Unresolvable
lazy from referencing.jsonschema import DRAFT202012

from triage.domain.tools import Json
from triage.engine.counts import COUNT_KEYWORD, CountRule, find_count_rules
from triage.engine.executor import RESERVED_FIELDS
from triage.engine.host import SkillInfo, StepInfo
from triage.engine.model import CHECKOUT_TOOLS, CLAUDE_CODE_TOOLS, Node, Workflow
from triage.engine.problems import WorkflowDraft, format_path
from triage.errors import suggest_close_match
from triage.yamlfile import KeyPath

_MODEL_ONLY_KEYS = (
    "instruction", "skills", "model", "max_turns", "tools", "disallowed_tools", "rules", "context", "fail_soft", "retry"
)  # fmt: skip
_UNAVAILABLE_TOOLS = ("WebFetch", "WebSearch", "NotebookEdit", "NotebookRead", "TodoWrite", "BashOutput", "KillShell")
_TYPO_SIMILARITY = 0.75  # minimum similarity to a tool's name for a name to count as a typo


def check_nodes(draft: WorkflowDraft) -> None:
    workflow = draft.workflow
    is_legacy_file = not any(node.permissions or node.outputs for node in workflow.nodes.values())
    for node_id, node in workflow.nodes.items():
        if node_id == "input" or not node_id.strip():
            draft.add_error("SCHEMA", f"A node cannot be called {node_id!r}: rename it.", "nodes", node_id)
        if node.uses:
            _check_step(draft, node_id, node, node.uses)
        elif not draft.has_dropped_key(node_id, "uses"):
            _check_agent_node(draft, node_id, node)
            _check_withheld_tools(draft, node_id, node, is_legacy_file)
        _check_lists(draft, node_id, node)
        _check_disallowed_tools(draft, node_id, node)
        _check_sources(draft, node, "nodes", node_id)
    _check_sources(draft, workflow)


def _check_step(draft: WorkflowDraft, node_id: str, node: Node, uses: str) -> None:
    steps = draft.catalog.steps
    if uses not in steps:
        hint = suggest_close_match(uses, steps) or f" The steps are {', '.join(steps)}."
        draft.add_error("UNKNOWN_STEP", f"There is no built-in step {uses!r}.{hint}", "nodes", node_id, "uses")
        return
    for key in node.model_fields_set:
        if key == "output" or (key in _MODEL_ONLY_KEYS and not steps[uses].calls_model):
            reason = "has its own output" if key == "output" else "calls no model"
            message = f"The step {uses} {reason}, so `{key}` has no effect: remove it, or remove `uses`."
            draft.add_error("SCHEMA", message, "nodes", node_id, key)
    if (missing_yaml := _format_missing_permissions(node, steps[uses])) and not draft.has_dropped_key(
        node_id, "permissions", "outputs"
    ):
        message = f"The step {uses} cannot work unless the node {node_id} has:{missing_yaml}"
        draft.add_error("MISSING_PERMISSION", message, "nodes", node_id, "uses")


def _format_missing_permissions(node: Node, step: StepInfo) -> str:
    """Return the YAML lines for the permissions and outputs that `step` requires and `node` lacks."""
    outputs = []
    if any(output not in node.caps for output in step.outputs):
        outputs = [*node.caps, *step.outputs]
    return _format_permissions_yaml(outputs, write=step.access == "write" and node.access != "write")


def _format_permissions_yaml(outputs: list[str], *, write: bool) -> str:
    text = ""
    if write:
        text += "\n    permissions: write"
    if outputs:
        text += f"\n    outputs: [{', '.join(dict.fromkeys(outputs))}]"
    return text


def _check_agent_node(draft: WorkflowDraft, node_id: str, node: Node) -> None:
    for key in ("name", "instruction"):
        if not getattr(node, key) and not draft.has_dropped_key(node_id, key):
            draft.add_error("SCHEMA", f"nodes.{node_id}.{key} is missing: add it, or `uses`.", "nodes", node_id)
    if "pr_update" in node.caps:
        message = f"Only the step answer_reviews can make a pr_update: remove it from the outputs of {node_id}."
        draft.add_error("SCHEMA", message, "nodes", node_id, "outputs")
    if not node.output:
        return
    for path, error_message in _find_schema_errors(node.output):
        location = ("nodes", node_id, "output", *path)
        draft.add_error("SCHEMA", f"{format_path(location)} {error_message}.", *location)


def _find_schema_errors(schema: Json) -> Iterator[tuple[KeyPath, str]]:

    errors = Validator(Validator.META_SCHEMA, format_checker=Validator.FORMAT_CHECKER).iter_errors(schema)
    errors_by_path = {tuple(error.path): error for error in errors}
    for path, error in errors_by_path.items():
        if path[-1:] == ("type",):
            yield path, "must be object, array, string, number, integer, boolean or 'null' (with the quotes)"
        else:
            yield path, f"is not JSON Schema: {error.message}"
    if errors_by_path:
        return
    if schema.get("type", "object") != "object":
        yield ("type",), "must be object: put the value under `properties`"
    for name in schema.get("properties", {}).keys() & RESERVED_FIELDS:
        yield ("properties", name), "is a reserved field: rename it"
    for name, rule in find_count_rules(schema).items():
        try:
            is_valid = CountRule.model_validate(rule).array in schema["properties"]
        except ValidationError:
            is_valid = False
        if not is_valid:
            yield (
                ("properties", name, COUNT_KEYWORD),
                "needs `array`, a property's name, and may have `where` and `non_empty`",
            )
    for reference in _find_unresolvable_refs(schema):
        yield (), f"refers to {reference!r}, which is not inside it: define that under $defs"


def _find_unresolvable_refs(schema: Json) -> Iterator[str]:
    """Yield each `$ref` that points outside `schema`. It would make the validator fetch a URL, or fail at run time."""

    resources = [DRAFT202012.create_resource(schema)]
    resolver = Registry[Any]().resolver_with_root(resources[0])
    for resource in resources:
        resources += resource.subresources()
        if not isinstance(resource.contents, dict):
            continue
        if target := resource.contents.get("$ref") or resource.contents.get("$dynamicRef"):
            try:
                resolver.lookup(target)
            except Unresolvable, ValueError, TypeError:
                yield target


def _check_lists(draft: WorkflowDraft, node_id: str, node: Node) -> None:
    known_names = [*draft.catalog.skills, *draft.workflow.skills]
    for index, skill in enumerate(node.skills):
        if skill not in known_names and ("skills",) not in draft.dropped_paths:
            hint = suggest_close_match(skill, known_names) or " Define it under `skills`, or in a SKILL.md."
            draft.add_error("UNKNOWN_SKILL", f"There is no skill {skill!r}.{hint}", "nodes", node_id, "skills", index)
        elif skill not in draft.workflow.skills and (problem := draft.catalog.skills.get(skill, SkillInfo()).problem):
            draft.add_error("INVALID_SKILL", problem, "nodes", node_id, "skills", index)
    for key, names in (("eval", [item.name for item in node.eval]), ("outputs", [item.type for item in node.outputs])):
        for index, name in enumerate(names):
            if name in names[:index]:
                draft.add_error("SCHEMA", f"nodes.{node_id}.{key} has {name!r} twice.", "nodes", node_id, key, index)
    for index, output in enumerate(node.outputs):
        if output.type not in draft.workflow.safe_outputs.allow:
            message = f"safe_outputs.allow lacks {output.type}, so each such output of {node_id} will be rejected."
            draft.add_warning("OUTPUT_NOT_ALLOWED", message, "nodes", node_id, "outputs", index)
    if node.retry and not node.eval and not draft.has_dropped_key(node_id, "eval"):
        message = f"{node_id} will never retry, because only a failed eval does that: add `eval`."
        draft.add_warning("RETRY_WITHOUT_EVAL", message, "nodes", node_id, "retry")


def _check_disallowed_tools(draft: WorkflowDraft, node_id: str, node: Node) -> None:
    """Report a misspelled name in `disallowed_tools`, which would leave the intended tool enabled."""
    known_names = {
        name.lower(): name for name in (*CLAUDE_CODE_TOOLS, *CLAUDE_CODE_TOOLS.values(), *_UNAVAILABLE_TOOLS)
    }
    for index, name in enumerate(node.disallowed_tools):
        close_matches = get_close_matches(name.partition("(")[0].lower(), known_names, n=1, cutoff=_TYPO_SIMILARITY)
        if not close_matches:
            continue
        suggestion = known_names[close_matches[0]]
        is_possible_skill_tool = name.count("_") > 1 and not suggestion.isalpha()  # such as github_read_file
        if name != suggestion and not is_possible_skill_tool:
            message = f"{name!r} removes no tool: only whole tools can be named, exactly. Did you mean {suggestion!r}?"
            draft.add_error("SCHEMA", message, "nodes", node_id, "disallowed_tools", index)


def _check_sources(draft: WorkflowDraft, owner: Node | Workflow, *location: str) -> None:
    sources = []
    for key, documents in (("rules", owner.rules), ("context", owner.context)):
        if documents:
            sources += [(key, source) for source in documents.sources]
    if isinstance(owner, Node) and owner.instruction:
        sources.append(("instruction", owner.instruction))
    for key, source in sources:
        if error_message := draft.catalog.find_source_error(source):
            draft.add_error("UNREADABLE_SOURCE", error_message, *location, key)


def _check_withheld_tools(draft: WorkflowDraft, node_id: str, node: Node, is_legacy_file: bool) -> None:
    """Warn about write tools that a node does not get. Files that predate `permissions` expect all tools."""
    if node.permissions or node.outputs or draft.has_dropped_key(node_id, "permissions", "outputs"):
        return
    if draft.workflow.spec_version not in (None, "1"):  # since version 2, SWEny's nodes are read-only by default too
        return
    skills = [draft.catalog.skills[name] for name in node.skills if name in draft.catalog.skills]
    tools: dict[str, str | None] = {}
    for skill in skills:
        tools.update(skill.write_tools)
    tools = {tool: output for tool, output in tools.items() if not node.tools or node.tools.is_allowed(tool)}
    if is_legacy_file:
        tools |= {tool: None for tool in CHECKOUT_TOOLS if tool not in node.removed_tools}
    if tools:
        lines = _format_permissions_yaml([output for output in tools.values() if output], write=None in tools.values())
        message = (
            f"{node_id} is read-only, so it does not get {', '.join(tools)}. "
            f"If that is right, give it `permissions: read`. If not, add the lines that it needs:{lines}"
        )
        draft.add_warning("WRITE_TOOLS_WITHHELD", message, "nodes", node_id)
