"""The features of SWEny's format that are rejected, each with its alternative."""

from typing import Any

from triage.yamlfile import KeyPath

_MAP = "list the items in one node's instruction, or run the workflow once per item in a job matrix"
_DECIDER = "remove it, so that the node's model decides, or write the condition as {expr: ...}"
_APPROVAL = "set safe_outputs.staged to preview the writes, then run without it"
_NOTIFY = "give the node `permissions: write` and the skill slack or notification, or add a node with `uses: notify`"
_LABEL = "set `labels` on an issue or pr output"
_UNSUPPORTED_TYPES = {"label": _LABEL, "slack_message": _NOTIFY, "email": _NOTIFY}
_UNSUPPORTED_TOOL_CLASSES = {
    "net": "list URLs under `context`, or add an MCP server under `skills`",
    "subagent": "split the work into several nodes",
}

# A path, without node ids and list indexes -> the alternative, or the alternative for each unsupported value.
_ALTERNATIVES: dict[str, str | dict[str, str]] = {
    "decider": _DECIDER,
    "safe_outputs.screen": {"True": "add an eval of kind judge, which sees a node's outputs before they are filed"},
    "safe_outputs.approval.required": {"True": _APPROVAL},
    "safe_outputs.approval.expires": _APPROVAL,
    "safe_outputs.approval.approvers": _APPROVAL,
    "safe_outputs.allow": _UNSUPPORTED_TYPES,
    "nodes.kind": {"map": _MAP},
    "nodes.route_by": {"decider": _DECIDER},
    "nodes.agent_env": "a model never receives credentials, so pass the variable to an MCP server under `skills`",
    "nodes.eval.rule.output_grounded": "add an eval of kind judge, which sees the node's data and its tool results",
    "nodes.outputs.type": _UNSUPPORTED_TYPES,
    "nodes.outputs.state": {"close": "a merged pr closes its ticket, and a comment output can ask a user to close one"},
    "nodes.outputs.expires": "outputs are filed as soon as the node ends, so limit the run with the option `timeout`",
    "permissions.allow": _UNSUPPORTED_TOOL_CLASSES,
    "nodes.permissions.allow": _UNSUPPORTED_TOOL_CLASSES,
}


def describe_unsupported(location: KeyPath, value: Any) -> str | None:
    """Return the predicate of an error message if the key at `location`, or its `value`, is an unsupported feature."""
    if location[0] == "nodes":
        location = ("nodes", *location[2:])
    alternative = _ALTERNATIVES.get(".".join(part for part in location if isinstance(part, str)), {})
    if isinstance(alternative, str):
        return f"is not supported: {alternative}"
    if str(value) in alternative:
        return f"does not support the value {str(value).lower()}: {alternative[str(value)]}"
    return None
