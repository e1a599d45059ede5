import copy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.engine.reference import FULL_EXAMPLE
from tests.engine.support import CATALOG, build_document, build_edge, build_node, build_workflow, validate_document
from triage.engine import check_workflow, load_workflow, resolve_input
from triage.errors import ConfigError

INVALID_WORKFLOW = """\
id: broken
name: Broken
entry: look
nodes:
  look:
    name: Look
    instruction: Look.
    max_turn: 3
    skills: [githb]
    output: {properties: {count: {type: number}}}
  tell:
    uses: notify
  lost: {name: Lost, instruction: Never., eval_policy: any_pass}
edges:
  - from: look
    to: tell
    when: {expr: look.cont > 0}
  - {from: tell, to: look}
  - {from: tell, to: tel}
"""


def test_reports_all_errors_with_line_numbers(tmp_path):
    (tmp_path / "w.yml").write_text(INVALID_WORKFLOW)
    validation = check_workflow(tmp_path / "w.yml", CATALOG)
    assert validation.workflow is None
    assert [(error.line, error.code, error.node_id) for error in validation.errors] == [
        (8, "SCHEMA", "look"),
        (9, "UNKNOWN_SKILL", "look"),
        (12, "MISSING_PERMISSION", "tell"),
        (13, "UNREACHABLE_NODE", "lost"),
        (13, "UNSUPPORTED_EVAL_POLICY", "lost"),
        (17, "UNKNOWN_FIELD", "look"),
        (18, "UNBOUNDED_CYCLE", "tell"),
        (19, "UNKNOWN_EDGE_TARGET", "tell"),
        (19, "AMBIGUOUS_EDGES", "tell"),
    ]
    report = validation.as_json()
    assert report["valid"] is False and report["errors"][1].items() >= {"nodeId": "look", "line": 9}.items()
    with pytest.raises(ConfigError, match="9 errors") as exc_info:
        load_workflow(tmp_path / "w.yml", CATALOG)
    assert f"{tmp_path}/w.yml:9: UNKNOWN_SKILL" in str(exc_info.value)
    assert all(
        f"Did you mean '{suggestion}'?" in str(exc_info.value)
        for suggestion in ("max_turns", "github", "count", "tell")
    )


@pytest.mark.parametrize(("text", "code"), [(None, "IO"), ("a: [", "PARSE"), ("", "SCHEMA"), ("- a", "SCHEMA")])
def test_rejects_file_without_workflow(tmp_path, text, code):
    if text is not None:
        (tmp_path / "w.yml").write_text(text)
    assert [error.code for error in check_workflow(tmp_path / "w.yml", CATALOG).errors] == [code]


def build_single_node(**keys):
    return build_document({"a": build_node(**keys)})


def build_two_nodes(expr=None, first_node_id="a", **keys):
    return build_document(
        {first_node_id: build_node("n"), "b": build_node("m")}, [build_edge(first_node_id, "b", expr, **keys)]
    )


def build_value_eval(**match):
    return build_single_node(eval=[{"name": "e", "kind": "value", "rule": {"output_matches": [match]}}])


GATHER, INVESTIGATE = {"uses": "gather"}, {"uses": "investigate"}
INVALID_DOCUMENTS = [
    (build_document({"a": build_node(outputs=["pr_update"])}), "SCHEMA", "Only the step answer_reviews"),
    (build_single_node() | {"entry": "aa"}, "MISSING_ENTRY", "Did you mean 'a'"),
    (build_single_node() | {"entry": None}, "SCHEMA", "entry is missing"),
    (build_single_node() | {"nodes": [build_node()]}, "SCHEMA", "must be a map"),
    (build_single_node() | {"edges": [build_edge("z", "a")]}, "UNKNOWN_EDGE_SOURCE", "'z'"),
    (build_single_node() | {"edges": [build_edge("a", "a")]}, "SELF_LOOP", "max_iterations"),
    (build_single_node() | {"edges": ["a -> a"]}, "SCHEMA", "edges[0] must be a map"),
    (build_single_node(skills=["s"]) | {"skills": {"s": {"name": "S"}}}, "INVALID_INLINE_SKILL", "instruction, mcp"),
    (
        build_single_node() | {"skills": {"s": {"mcp": {"type": "http", "command": "x"}}}},
        "INVALID_INLINE_SKILL",
        "needs url",
    ),
    (
        build_single_node() | {"inputs": {"x": {"type": "string", "required": True, "default": "d"}}},
        "SCHEMA",
        "keep one",
    ),
    (build_single_node() | {"inputs": {"x": {"type": "number", "default": True}}}, "SCHEMA", "must be a number"),
    (build_single_node() | {"inputs": {"x": {"type": "string", "enum": [1]}}}, "SCHEMA", "enum value"),
    (build_document({f"n{n}": build_node() for n in range(201)}), "SCHEMA", "at most 200 nodes"),
    (build_document({"input": build_node()}), "SCHEMA", "rename"),
    (build_document({"a": {"name": "A", "instrction": "x"}}), "SCHEMA", "Did you mean 'instruction'"),
    (build_document({"a": {"name": "A"}}), "SCHEMA", "instruction is missing"),
    (build_single_node(instruction={"file": "a", "url": "b"}), "SCHEMA", "one of inline, file or url"),
    (build_single_node(disallowed_tools=["bash"]), "SCHEMA", "Did you mean 'Bash'"),
    (
        build_single_node(disallowed_tools=["WebFetch", "github_search_code", "Bash(git push:*)"]),
        "SCHEMA",
        "only whole tools",
    ),
    (build_single_node(tools={}), "SCHEMA", "allow, deny"),
    (build_single_node(retry={"max": 0}), "SCHEMA", "greater than or equal to 1"),
    (build_single_node(outputs=["issue", "issue"]), "SCHEMA", "twice"),
    (build_single_node(output={"type": "array"}), "SCHEMA", "must be object"),
    (build_single_node(output={"properties": {"x": {"type": ["string", None]}}}), "SCHEMA", "with the quotes"),
    (build_single_node(output={"properties": {"x": {"$ref": "other.json"}}}), "SCHEMA", "not inside it"),
    (build_single_node(output={"properties": {"evals": {}}}), "SCHEMA", "is a reserved field"),
    (build_single_node(requires={"output_required": ["aa.x"]}), "UNKNOWN_NODE", "Did you mean 'a'"),
    (build_single_node(eval=[{"name": "e", "kind": "judge"}]), "SCHEMA", "needs rubric"),
    (build_single_node(eval=[{"name": "e", "kind": "value", "rule": {}}]), "SCHEMA", "needs rule."),
    (
        build_single_node(eval=[{"name": "e", "kind": "value", "rule": {"no_tool_called": ["x"]}}]),
        "SCHEMA",
        "change kind",
    ),
    (build_value_eval(path="x", equals=1, matches="1"), "SCHEMA", "exactly one of equals, in, matches"),
    (build_value_eval(path="x", matches="("), "SCHEMA", "regular expression"),
    (build_value_eval(path="x[", equals=1), "SCHEMA", "dotted path"),
    (build_value_eval(path="x", equal=1), "SCHEMA", "Did you mean 'equals'"),
    (build_two_nodes(whn="x"), "SCHEMA", "Did you mean 'when'"),
    (build_two_nodes("a.n >"), "INVALID_EXPRESSION", "not valid CEL"),
    (build_two_nodes("n > 0"), "UNKNOWN_NODE", "Did you mean 'a.n'"),
    (build_two_nodes("b.m > 0"), "UNKNOWN_NODE", "never runs before"),
    (build_two_nodes("my-node.n > 0", first_node_id="my-node"), "UNKNOWN_NODE", "context['my-node']"),
    (build_two_nodes("size(context.a.safe_outputs) > 0"), "UNKNOWN_FIELD", "safe_outputs"),
    (
        build_two_nodes("input.dayz > 1") | {"inputs": {"days": {"type": "number"}}},
        "UNKNOWN_FIELD",
        "Did you mean 'days'",
    ),
    (build_document({"a": {"uses": "gathr"}}), "UNKNOWN_STEP", "Did you mean 'gather'"),
    (build_document({"a": GATHER | {"instruction": "x"}}), "SCHEMA", "calls no model"),
    (
        build_document({"a": GATHER, "b": INVESTIGATE | {"output": {}}}, [build_edge("a", "b")]),
        "SCHEMA",
        "its own output",
    ),
    (
        build_document(
            {"a": build_node("findings"), "b": {"uses": "create_issue", "outputs": ["issue"]}}, [build_edge("a", "b")]
        ),
        "MISSING_PERMISSION",
        "outputs: [issue, comment]",
    ),
    (
        build_document(
            {"a": build_node(), "b": GATHER, "c": INVESTIGATE},
            [build_edge("a", "b", when="x"), build_edge("b", "c"), build_edge("a", "c")],
        ),
        "MISSING_INPUT",
        "uses gather",
    ),
]


@pytest.mark.parametrize(
    ("data", "code", "expected_message"),
    INVALID_DOCUMENTS,
    ids=[expected_message for _, _, expected_message in INVALID_DOCUMENTS],
)
def test_single_mistake_gives_one_error_with_hint(data, code, expected_message):
    validation = validate_document(data)
    assert [error.code for error in validation.errors] == [code], validation.render()
    assert expected_message in validation.errors[0].message


def test_shorthands_and_defaults():
    node = build_node(permissions={"access": "write"}, outputs=["pr", {"type": "issue", "max": 2}, {"type": "comment"}])
    workflow = build_workflow({"a": node | {"skills": "github", "eval": None}})
    node = workflow.nodes["a"]
    assert (node.access, node.caps, node.skills) == ("write", {"pr": 1, "issue": 2, "comment": 10}, ["github"])
    assert (workflow.safe_outputs.max, len(workflow.safe_outputs.allow)) == (25, 5)


def test_legacy_file_warns_of_withheld_tools_with_working_fix():
    text = "id: w\nname: W\nentry: a\nedges: []\nnodes:\n  a:\n    name: A\n    instruction: x\n"
    text += "    skills: [github, slack]\n    tools: {deny: [github_create_pr]}\n    disallowed_tools: [Bash]\n"
    [warning] = validate_document(text).warnings
    assert "get github_create_issue, slack_send_message, edit_file, write_file." in warning.message
    fixed_validation = validate_document(text + warning.message.split("\n", 1)[1])
    node = fixed_validation.workflow.nodes["a"]
    assert (fixed_validation.warnings, node.access, node.caps) == ([], "write", {"issue": 10})


def test_warns_about_ineffective_settings():
    data = build_single_node(retry={"max": 1}, outputs=["pr"]) | {
        "safe_outputs": {"allow": ["issue"]},
        "tags": [],
        "x-own": 1,
    }
    validation = validate_document(data)
    assert validation.workflow
    assert [warning.code for warning in validation.warnings] == [
        "RETRY_WITHOUT_EVAL",
        "OUTPUT_NOT_ALLOWED",
        "UNKNOWN_KEY",
    ]


def iterate_entries(data):
    for key, value in data.items() if isinstance(data, dict) else enumerate(data):
        yield data, key
        if isinstance(value, dict | list):
            yield from iterate_entries(value)


ARBITRARY_VALUES = st.sampled_from(
    [None, "", " ", "x", 0, -1, 1.5, True, [], {}, [None], [[]], {"x": {}}, {"expr": "x("}]
)


@settings(max_examples=300)
@given(st.data())
def test_corrupted_document_never_crashes_validation(choices):
    data = copy.deepcopy(FULL_EXAMPLE)
    for _ in range(choices.draw(st.integers(1, 3))):
        entries = list(iterate_entries(data))
        container, key = entries[choices.draw(st.integers(0, len(entries) - 1))]
        container[key] = copy.deepcopy(choices.draw(ARBITRARY_VALUES))
    validation = validate_document(data)
    assert bool(validation.workflow) != bool(validation.errors)
    assert all(error.line for error in validation.errors)


def test_inputs_apply_defaults_and_report_every_error():
    inputs = {
        "service": {"type": "string", "required": True},
        "days": {"type": "number", "default": 7},
        "loud": {"type": "boolean", "default": False},
        "levels": {"type": "string[]", "enum": ["low", "high"]},
    }
    workflow = build_workflow({"a": build_node()}, inputs=inputs)
    assert resolve_input(workflow, {"service": "api", "x": 1}) == {"service": "api", "x": 1, "days": 7, "loud": False}
    with pytest.raises(ConfigError, match=r"not 'servce'.*'days' must be a number.*'levels' must be one of"):
        resolve_input(workflow, {"servce": "api", "days": "7", "levels": ["mid"]})
    with pytest.raises(ConfigError, match="JSON object"):
        resolve_input(workflow, [])
