"""Permission ceilings, budgets, output constraints, unsupported features and `on_fail`, with a scripted host."""

import pytest

from tests.engine.support import ScriptedHost, build_document, build_edge, build_node, build_workflow, validate_document
from triage.domain.agent import AgentError, BudgetError, CredentialError
from triage.engine import NodeOutcome, check_counts
from triage.errors import ConfigError, DeadlineError, ToolError

PLAIN_NODE = {"name": "A node", "instruction": "Do it."}
OK_EVAL = {"name": "ok", "kind": "value", "rule": {"output_matches": [{"path": "ok", "equals": True}]}}
GROUNDED_EVAL = {"name": "cited", "kind": "function", "rule": {"output_grounded": {}}}


def validate_single_node(node_keys, workflow_keys):
    return validate_document(build_document({"a": PLAIN_NODE | node_keys}, **workflow_keys))


@pytest.mark.parametrize(
    ("node_keys", "workflow_keys", "expected_code", "expected_text"),
    [
        ({"permissions": "write"}, {"permissions": "read"}, "PERMISSION_CEILING", "change one"),
        ({"permissions": {"allow": ["shell"]}}, {}, "PERMISSION_ALLOW_READ", "requires write access"),
        ({}, {"permissions": {"access": "read", "allow": ["edit"]}}, "PERMISSION_ALLOW_READ", "requires write"),
        ({"budget": {"tokens": 11}}, {"budget": {"tokens": 10}}, "BUDGET_CEILING", "budget.tokens of a is 11"),
        ({"budget": {}}, {}, "SCHEMA", "tokens, cost_usd"),
        ({}, {"budget": {"cost_usd": 0}}, "SCHEMA", "greater than 0"),
        ({}, {"budget": {"dollars": 1}}, "SCHEMA", "The keys are tokens, cost_usd"),
        ({}, {"permissions": {"deny": ["files"]}}, "SCHEMA", "permissions.deny[0]"),
        ({}, {"permission": "read"}, "SCHEMA", "Did you mean 'permissions'"),
        ({}, {"read_only": True}, "SCHEMA", "rename it to 'x-read_only'"),
        ({}, {"spec_version": "4"}, "SCHEMA", "'1', '2', '3'"),
        ({}, {"safe_outputs": {"allow": []}}, "SCHEMA", "must not be empty"),
        ({"tools": {"deny": []}}, {}, "SCHEMA", "must not be empty"),
        ({"fail_soft": "yes"}, {}, "SCHEMA", "true or false"),
        ({"retry": {"max": 11}}, {}, "SCHEMA", "less than or equal to 10"),
        ({"outputs": [{"type": "comment", "number": 0}]}, {}, "SCHEMA", "greater than or equal to 1"),
        ({"outputs": [{"type": "comment", "number": {"inpt": "n", "input": "n"}}]}, {}, "SCHEMA", "'inpt'"),
        ({"output": {"properties": {"n": {"x-sweny-count-of": {"array": "z"}}}}}, {}, "SCHEMA", "needs `array`"),
        ({"outputs": [{"type": "issue", "number": 7}]}, {}, "UNSUPPORTED_OUTPUT", "not to issue"),
        ({"outputs": [{"type": "comment", "labels": ["a"]}]}, {}, "UNSUPPORTED_OUTPUT", "not to comment"),
        ({"outputs": [{"type": "pr", "via": "linear"}]}, {}, "UNSUPPORTED_OUTPUT", "linear cannot"),
        ({"outputs": ["label"]}, {}, "UNSUPPORTED_KEY", "set `labels`"),
        ({"outputs": [{"type": "issue_state", "state": "close"}]}, {}, "UNSUPPORTED_KEY", "a merged pr"),
        ({"outputs": [{"type": "issue", "expires": "1h"}]}, {}, "UNSUPPORTED_KEY", "`timeout`"),
        ({"agent_env": ["TOKEN"]}, {}, "UNSUPPORTED_KEY", "MCP server"),
        ({"route_by": "decider"}, {}, "UNSUPPORTED_KEY", "{expr: ...}"),
        ({"kind": "map", "over": "input.ids", "key": "id"}, {}, "UNSUPPORTED_KEY", "job matrix"),
        ({"eval": [GROUNDED_EVAL]}, {}, "UNSUPPORTED_KEY", "kind judge"),
        ({"permissions": {"access": "write", "allow": ["net"]}}, {}, "UNSUPPORTED_KEY", "URLs under `context`"),
        ({}, {"decider": {}}, "UNSUPPORTED_KEY", "{expr: ...}"),
        ({}, {"safe_outputs": {"screen": True}}, "UNSUPPORTED_KEY", "kind judge"),
        ({}, {"safe_outputs": {"approval": {"required": True}}}, "UNSUPPORTED_KEY", "safe_outputs.staged"),
    ],
)
def test_invalid_restriction_gives_one_error_with_a_hint(node_keys, workflow_keys, expected_code, expected_text):
    validation = validate_single_node(node_keys, workflow_keys)
    assert [error.code for error in validation.errors] == [expected_code], validation.render()
    assert expected_text in validation.errors[0].message


def test_nodes_inherit_the_workflow_permissions():
    nodes = {
        "default": PLAIN_NODE,
        "reader": PLAIN_NODE | {"permissions": "read"},
        "filer": PLAIN_NODE | {"outputs": "issue"},
        "restricted": PLAIN_NODE | {"permissions": {"deny": ["edit"], "allow": ["shell"]}},
    }
    edges = [build_edge("default", "reader"), build_edge("reader", "filer"), build_edge("filer", "restricted")]
    workflow = build_workflow(nodes, edges, permissions={"access": "write", "deny": ["shell", "net"]})
    assert [(node.access, node.removed_tools) for node in workflow.nodes.values()] == [
        ("write", {"shell"}),
        ("read", {"shell"}),
        ("read", {"shell"}),
        ("write", {"shell", "edit_file"}),
    ]


@pytest.mark.parametrize(("workflow_keys", "expected_cap"), [({}, 10), ({"spec_version": "2"}, 1)])
def test_spec_version_selects_the_default_cap(workflow_keys, expected_cap):
    workflow = build_workflow({"a": build_node(outputs=["issue", {"type": "comment", "max": 4}])}, **workflow_keys)
    assert workflow.nodes["a"].caps == {"issue": expected_cap, "comment": 4}


@pytest.mark.parametrize(
    ("workflow_keys", "expected_fields"),
    [
        ({}, {"n", "summary"}),
        ({"context_mode": "bounded"}, {"n"}),
        ({"spec_version": "3"}, {"n"}),
        ({"spec_version": "3", "context_mode": "full"}, {"n", "summary"}),
    ],
)
def test_bounded_context_omits_undeclared_fields(workflow_keys, expected_fields):
    host = ScriptedHost(a=[{"n": 1, "summary": "Undeclared."}])
    host.run(build_workflow({"a": build_node("n"), "b": build_node()}, [build_edge("a", "b")], **workflow_keys))
    assert host.calls[1].context["a"].keys() == expected_fields


def test_on_fail_continue_runs_later_nodes_without_the_failed_data_and_fails_the_run():
    host = ScriptedHost(a=[NodeOutcome({"ok": False}, ["request"])])
    first_node = build_node("ok", eval=[OK_EVAL], outputs="issue", on_fail="continue")
    result = host.run(build_workflow({"a": first_node, "b": build_node()}, [build_edge("a", "b", "has(a.error)")]))
    assert (host.visited_nodes, host.written_outputs) == (["a", "b"], [])
    assert host.calls[1].context["a"].keys() == {"evals", "error", "safe_outputs"}
    assert (result.status, result.failed_node, result.results["a"].status) == ("failed", "a", "failed")
    assert "failed its evals" in result.error


@pytest.mark.parametrize("error_type", [BudgetError, CredentialError, ConfigError, DeadlineError])
def test_on_fail_continue_does_not_cover_fatal_errors(error_type):
    host = ScriptedHost(a=[error_type("Stopped.")])
    result = host.run(build_workflow({"a": build_node(on_fail="continue"), "b": build_node()}, [build_edge("a", "b")]))
    assert (host.visited_nodes, result.error) == (["a"], "Stopped.")


def test_a_later_successful_visit_clears_a_continued_failure():
    host = ScriptedHost(a=[AgentError("No result."), {}])
    result = host.run(
        build_workflow({"a": build_node(on_fail="continue")}, [build_edge("a", "a", "has(a.error)", max_iterations=1)])
    )
    assert (host.visited_nodes, result.status, result.error) == (["a", "a"], "success", None)


@pytest.mark.parametrize(
    ("data", "choices", "expected_node"),
    [({"n": 1}, [], "b"), ({"n": 0}, [], "c"), ({}, ["b"], "b"), ({}, ["none"], "c")],
)
def test_a_model_reads_the_description_only_if_the_expression_cannot_be_evaluated(data, choices, expected_node):
    host = ScriptedHost([{"choice": choice} for choice in choices], a=[data])
    edges = [build_edge("a", "b", "a.n > 0", description="there are errors"), build_edge("a", "c")]
    host.run(build_workflow({"a": build_node("n"), "b": build_node(), "c": build_node()}, edges))
    assert host.visited_nodes == ["a", expected_node]
    assert ["- b: there are errors" in question.prompt for question in host.questions] == [True] * len(choices)


def test_a_count_must_equal_the_number_of_matching_items():
    rule = {"array": "bugs", "where": {"known": [False]}, "non_empty": ["plan"]}
    schema = {"properties": {"bugs": {}, "total": {"x-sweny-count-of": rule}}}
    bugs = [{"known": False, "plan": "x"}, {"known": False, "plan": " "}, {"known": 0, "plan": "x"}, {"plan": "x"}, 7]
    check_counts(schema, {"bugs": bugs, "total": 1})
    with pytest.raises(ToolError, match="total is 2, but bugs has 1 matching"):
        check_counts(schema, {"bugs": bugs, "total": 2})
