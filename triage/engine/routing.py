"""Chooses the edge to take after a node."""

from collections.abc import Sequence

from triage.domain.tools import Json
from triage.engine.expressions import ExpressionError, evaluate_expression
from triage.engine.model import Edge, Expression, Node, Workflow
from triage.engine.model_advisor import ModelAdvisor


def select_edge(edges: Sequence[Edge], workflow: Workflow, context: Json, advisor: ModelAdvisor) -> Edge | None:
    """Select one of a node's `edges`. Evaluate expressions first, in file order: prose conditions cost a request."""
    visible_context = dict(context)
    for node_id, data in context.items():
        if node_id in workflow.nodes:
            visible_context[node_id] = _filter_declared_fields(workflow.nodes[node_id], data)
    variables: Json = {node_id: {} for node_id in workflow.nodes} | visible_context
    # A model decides among these: expressions that cannot be evaluated but have a description, then plain language.
    undecided_edges = []
    for edge in edges:
        try:
            is_true = isinstance(edge.when, Expression) and evaluate_expression(
                edge.when.expr, {"context": variables} | variables
            )
        except ExpressionError:
            if not edge.description:
                raise
            undecided_edges.append(edge)
            continue
        if is_true:
            return advisor.choose_edge(undecided_edges, visible_context) or edge
    undecided_edges += [edge for edge in edges if isinstance(edge.when, str)]
    default_edge = next((edge for edge in edges if edge.when is None), None)
    return advisor.choose_edge(undecided_edges, visible_context) or default_edge


def _filter_declared_fields(node: Node, data: Json) -> Json:
    """Keep only the fields that `node` declares, so that extra fields from a model cannot affect routing."""
    if not node.output or "properties" not in node.output:
        return data
    return {name: data.get(name) for name in (*node.output["properties"], *node.added_fields)}
