"""Validates a workflow's edges and the data flow along them."""

from collections.abc import Iterable
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from triage.domain.tools import Json
from triage.engine.expressions import ExpressionError, Reference, find_references
from triage.engine.json_paths import split_path
from triage.engine.model import Expression, Node
from triage.engine.problems import ProblemCode, WorkflowDraft
from triage.errors import suggest_close_match
from triage.yamlfile import KeyPath

_MAX_LISTED_NODES = 20
_MAX_REPORTED_CYCLES = 10  # further reports would repeat the same hint


def check_graph(draft: WorkflowDraft) -> None:
    workflow = draft.workflow
    if workflow.entry not in workflow.nodes and ("entry",) not in draft.dropped_paths:
        draft.add_error("MISSING_ENTRY", _describe_unknown_node(draft, "entry", workflow.entry), "entry")
    _check_edges(draft)
    _check_cycles(draft)
    # After one invalid edge, every node behind it would be reported as unreachable and missing its inputs.
    is_graph_valid = ("edges",) not in draft.dropped_paths and all(
        edge.from_ in workflow.nodes for edge in workflow.edges
    )
    is_graph_valid = is_graph_valid and workflow.entry in workflow.nodes
    for index, edge in enumerate(workflow.edges):
        if isinstance(edge.when, Expression):
            upstream_nodes = (
                draft.find_reachable([edge.from_], backwards=True) if is_graph_valid else set(workflow.nodes)
            )
            _check_expression(draft, edge.when.expr, upstream_nodes, ("edges", index, "when", "expr"))
    if is_graph_valid:
        _check_flow(draft)


def _describe_unknown_node(draft: WorkflowDraft, subject: str, name: str) -> str:
    nodes = list(draft.workflow.nodes)
    hint = suggest_close_match(name, nodes) or f" The nodes are {', '.join(nodes[:_MAX_LISTED_NODES])}."
    return f"{subject} names {name!r}, which is not a node.{hint}"


def _check_edges(draft: WorkflowDraft) -> None:
    default_targets: dict[str, str] = {}
    for index, edge in enumerate(draft.workflow.edges):
        if ("edges", index) in draft.dropped_paths:
            continue
        for key, name in (("from", edge.from_), ("to", edge.to)):
            if name not in draft.workflow.nodes:
                message = _describe_unknown_node(draft, f"edges[{index}].{key}", name)
                code: ProblemCode = "UNKNOWN_EDGE_SOURCE" if key == "from" else "UNKNOWN_EDGE_TARGET"
                draft.add_error(code, message, "edges", index, key)
        if edge.from_ == edge.to and not edge.max_iterations:
            draft.add_error("SELF_LOOP", f"{edge.to} has an unbounded self-loop: add max_iterations.", "edges", index)
        if edge.when is None and edge.from_ in default_targets:
            targets = f"{default_targets[edge.from_]} and {edge.to}"
            message = f"{edge.from_} has two edges without a condition, to {targets}: give one of them `when`."
            draft.add_error("AMBIGUOUS_EDGES", message, "edges", index)
        elif edge.when is None:
            default_targets[edge.from_] = edge.to


def _check_cycles(draft: WorkflowDraft) -> None:
    """Report each cycle in which no edge has `max_iterations`."""
    unbounded_edges = {}  # (source, target) -> the edge's index in the file
    for index, edge in enumerate(draft.workflow.edges):
        if not edge.max_iterations and edge.from_ != edge.to:
            unbounded_edges[edge.from_, edge.to] = index
    for _ in range(_MAX_REPORTED_CYCLES):
        cycle = _find_cycle(unbounded_edges)
        if not cycle:
            return
        message = f"The cycle {' -> '.join(cycle)} has no limit: add max_iterations to one of its edges."
        # users write the back edge last
        back_edge = max(pairwise(cycle), key=lambda endpoints: unbounded_edges[endpoints])
        draft.add_error("UNBOUNDED_CYCLE", message, "edges", unbounded_edges.pop(back_edge))


def _find_cycle(edges: Iterable[tuple[str, str]]) -> list[str]:
    sorter: TopologicalSorter[str] = TopologicalSorter()
    for source, target in edges:
        sorter.add(target, source)
    try:
        sorter.prepare()
    except CycleError as error:
        return list(error.args[1])
    return []


def _check_flow(draft: WorkflowDraft) -> None:
    """Check that every node is reachable and that its required inputs exist on every path."""
    workflow = draft.workflow
    reachable_nodes = draft.find_reachable([workflow.entry])
    for node_id, node in workflow.nodes.items():
        if node_id in reachable_nodes:
            _check_step_inputs(draft, node_id, node)
            _check_requires(draft, node_id, node)
        else:
            message = f"No path leads from {workflow.entry} to {node_id}: add an edge to it, or remove it."
            draft.add_error("UNREACHABLE_NODE", message, "nodes", node_id)


def _check_step_inputs(draft: WorkflowDraft, node_id: str, node: Node) -> None:
    """Report each field that a built-in step requires and that some path to `node_id` does not provide."""
    step = draft.catalog.steps.get(node.uses or "")
    if step is None:
        return
    for required_field in step.required_fields:
        providers = {
            key for key in draft.workflow.nodes if key != node_id and _has_output_field(draft, key, required_field)
        }
        if node_id not in draft.find_reachable([draft.workflow.entry], stop_at=providers):
            continue
        hint = "declares it under `output`"
        if steps := [name for name, other_step in draft.catalog.steps.items() if required_field in other_step.fields]:
            hint = f"uses {steps[0]} or {hint}"
        message = f"The step {node.uses} needs {required_field!r}: on every path to {node_id}, put a node that {hint}."
        draft.add_error("MISSING_INPUT", message, "nodes", node_id, "uses")


def _check_requires(draft: WorkflowDraft, node_id: str, node: Node) -> None:
    if not node.requires:
        return
    paths = node.requires.output_required + [match.path for match in node.requires.output_matches]
    for path in paths:
        name = split_path(path)[0]
        if name != "input" and name not in draft.workflow.nodes:
            draft.add_error(
                "UNKNOWN_NODE", _describe_unknown_node(draft, f"The path {path}", name), "nodes", node_id, "requires"
            )


def _has_output_field(draft: WorkflowDraft, node_id: str, field: str) -> bool:
    fields = _get_field_schemas(draft, node_id)
    return fields is None or field in fields


def _get_field_schemas(draft: WorkflowDraft, node_id: str) -> Json | None:
    """Return the schema of each field in the node's data, or None if an already reported error makes them unknown."""
    node = draft.workflow.nodes[node_id]
    if draft.has_dropped_key(node_id, "uses", "output", "eval", "fail_soft", "requires"):
        return None
    if step := draft.catalog.steps.get(node.uses or ""):
        node_fields: Json = {name: {} for name in step.fields}
    elif node.uses:
        return None
    else:
        node_fields = (node.output or {}).get("properties", {})
    if not isinstance(node_fields, dict):
        return None
    engine_fields: Json = {name: {} for name in node.added_fields}
    if "evals" in engine_fields:
        eval_schema: Json = {"properties": {"pass": {}, "reason": {}}}
        engine_fields["evals"] = {"properties": {evaluator.name: eval_schema for evaluator in node.eval}}
    return node_fields | engine_fields


def _check_expression(draft: WorkflowDraft, expression: str, upstream_nodes: set[str], location: KeyPath) -> None:
    try:
        expression_references = find_references(expression)
    except ExpressionError as error:
        draft.add_error("INVALID_EXPRESSION", str(error), *location)
        return
    for reference in dict.fromkeys(expression_references):
        if reference[0] == "context" and "context" not in draft.workflow.nodes:
            reference = reference[1:]
        if reference and (reference_error := _find_reference_error(draft, reference, upstream_nodes)):
            draft.add_error(*reference_error, *location)


def _find_reference_error(
    draft: WorkflowDraft, reference: Reference, upstream_nodes: set[str]
) -> tuple[ProblemCode, str] | None:
    """Return the error code and message for an invalid `reference`, or None if it is valid."""
    workflow = draft.workflow
    name, *path = reference
    fields: Json | None
    if name == "input":
        fields = {key: {} for key in workflow.inputs} or None
        hint = "declare it under `inputs`"
    elif name not in workflow.nodes:
        return "UNKNOWN_NODE", _describe_unknown_name(draft, name)
    elif name not in upstream_nodes:
        return "UNKNOWN_NODE", f"The expression reads {name}, which never runs before this edge."
    else:
        fields = _get_field_schemas(draft, name)
        hint = "declare it in `output`"
        if workflow.nodes[name].uses:
            hint = f"it has {', '.join(fields or ['no field'])}"
    for field in path:
        if not isinstance(fields, dict):
            break
        if field not in fields:
            return "UNKNOWN_FIELD", f"{name} has no field {field!r}: {hint}.{suggest_close_match(field, fields)}"
        name = f"{name}.{field}"
        schema = fields[field]
        fields = schema.get("properties") if isinstance(schema, dict) else None
    return None


def _describe_unknown_name(draft: WorkflowDraft, name: str) -> str:
    for node_id in draft.workflow.nodes:
        if name in node_id.split("-"):
            return f"In an expression a hyphen is a minus: write context['{node_id}'] for that node."
        if name in (_get_field_schemas(draft, node_id) or ()):
            return f"The expression names {name!r}, which is not a node. Did you mean '{node_id}.{name}'?"
    return _describe_unknown_node(draft, "The expression", name)
