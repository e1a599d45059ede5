"""Checks that each node stays within the workflow's permissions and budget, and that its output constraints apply."""

from triage.engine.model import Node
from triage.engine.problems import WorkflowDraft
from triage.engine.restrictions import Output

_OUTPUT_TYPES_BY_KEY = {
    "title_prefix": ("issue", "pr"),
    "labels": ("issue", "pr"),
    "number": ("comment", "issue_state"),
    "state": ("issue_state",),
}


def check_restrictions(draft: WorkflowDraft) -> None:
    permissions = draft.workflow.permissions
    if permissions and permissions.allow and permissions.access == "read":
        message = "permissions.allow requires write access: remove it, or set permissions.access to write."
        draft.add_error("PERMISSION_ALLOW_READ", message, "permissions", "allow")
    for node_id, node in draft.workflow.nodes.items():
        _check_permissions(draft, node_id, node)
        _check_budget(draft, node_id, node)
        for index, output in enumerate(node.outputs):
            _check_output(draft, node_id, index, output)


def _check_permissions(draft: WorkflowDraft, node_id: str, node: Node) -> None:
    ceiling = draft.workflow.permissions
    if ceiling and ceiling.access == "read" and node.access == "write":
        message = f"{node_id} has write access, but the workflow's `permissions` is read: change one of the two."
        draft.add_error("PERMISSION_CEILING", message, "nodes", node_id, "permissions")
    if node.permissions and node.permissions.allow and node.access == "read":
        message = (
            f"permissions.allow of {node_id} requires write access: remove it, or set permissions.access to write."
        )
        draft.add_error("PERMISSION_ALLOW_READ", message, "nodes", node_id, "permissions")


def _check_budget(draft: WorkflowDraft, node_id: str, node: Node) -> None:
    for unit, ceiling in draft.workflow.budget or ():
        limit = getattr(node.budget, unit, None)
        if limit and ceiling and limit > ceiling:
            message = f"budget.{unit} of {node_id} is {limit}, which exceeds the workflow's {ceiling}: lower it."
            draft.add_error("BUDGET_CEILING", message, "nodes", node_id, "budget")


def _check_output(draft: WorkflowDraft, node_id: str, index: int, output: Output) -> None:
    location = ("nodes", node_id, "outputs", index)
    for key, output_types in _OUTPUT_TYPES_BY_KEY.items():
        if getattr(output, key) and output.type not in output_types:
            message = f"`{key}` applies to {' and '.join(output_types)} outputs, not to {output.type}: remove it."
            draft.add_error("UNSUPPORTED_OUTPUT", message, *location)
    if output.via == "linear" and output.type in ("pr", "pr_update"):
        draft.add_error("UNSUPPORTED_OUTPUT", f"linear cannot write a {output.type}: set `via` to github.", *location)
