import subprocess
import sys
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import ROOT
from triage.engine.expressions import ExpressionError, evaluate_expression, find_references

DATA = {"one": 1, "whole": 1.0, "half": 0.5, "big": 10**30, "yes": True, "word": "high", "none": None}
VARIABLES = {"a": DATA | {"items": [{"n": 1, "fix": "x"}, {"n": 2.5}]}, "context": {"b-c": {"n": 3}}}


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("a.whole == 1 && a.one == 1.0 && a.one > 0.5 && a.half < 1 && a.big > 1", True),
        ("(a.whole in [1, 2]) && a.one + a.half == 1.5 && a.one / 2 == a.half && a.one * 0.5 < 1", True),
        ("a.yes == 1 || a.word == 1 || a.one == null", False),
        ("!(a.yes == 1) && a.yes && a.one % 2 == 1", True),
        ("a.absent == null && a.none != 'x'", True),
        ("has(a.none) || has(a.absent) || has(a.absent.deeper) || !has(a.one)", False),
        ("a.items.exists(i, i.n > 2 && !has(i.fix))", True),
        ("a.items.filter(i, i.fix != null).size() == 1 && size(a.items) == 2", True),
        ("a.items.all(i, i.n >= 2)", False),
        ("a.items.map(i, i.n) == [1.0, 2.5] && a.items[0].n == 1", True),
        ("a.word.startsWith('h') && a.word.matches('^h.*h$') && 'word' in a && type(a.word) == string", True),
        ("context['b-c'].n == 3", True),
        ("a.absent > 0 || a.one == 1", True),
        ("exists a.one && !(exists a.none) && !exists a.absent", True),
        ("size('exists a.one') == 12 && a.items.exists (i, exists i.fix)", True),
        ("a.word == 'x || y' || a.word == 'high'", True),
    ],
)
def test_values_compare_as_in_json(expression, expected):
    assert evaluate_expression(expression, VARIABLES) is expected


@pytest.mark.parametrize(
    "expression",
    ["a.absent > 0", "a.word > 1", "a.yes > 0", "a.one", "a.one / 0 > 1", "a.items[5].n == 1", "a.none.all(x, x)",
     "a.items.filter(i, i.fix > 1) == []", "a.none.x == 1", "!a.none", "a.word * 99 == ''", "z.x == 1"],
)  # fmt: skip
def test_undefined_result_raises_error(expression):
    with pytest.raises(ExpressionError, match="Cannot route by"):
        evaluate_expression(expression, VARIABLES)


def test_references_exclude_macro_variables():
    actual = find_references("a.items.exists(i, i.n > b['x'].y && c.list[d.n].z) && size(e.f) > 0")
    assert actual == [("a", "items"), ("b", "x", "y"), ("c", "list"), ("d", "n"), ("e", "f")]


@pytest.mark.parametrize(
    ("expression", "expected_message"),
    [("a.x = 1", "column 5"), ("a.x > 1 and a.y", "&&"), ("a.x.startswith('y')", "'startsWith'"),
     ("(" * 900 + "1" + ")" * 900, "nests"), ("a.x > 1 || " * 999, "characters"), ("a.x.all(1, 2)", "variable")],
    ids=range(6),
)  # fmt: skip
def test_invalid_expressions(expression, expected_message):
    with pytest.raises(ExpressionError, match=expected_message):
        find_references(expression)


CONSTANTS = st.sampled_from(["0", "1", "-1", "1.0", "0.5", "true", "false", "null", "'high'", '"low"', "''"])
TERMS = st.builds(
    "a.{} {} {}".format,
    st.sampled_from([*DATA, "absent", "absent.deeper", "word.deeper"]),
    st.sampled_from(["==", "!=", "<=", ">=", "<", ">", "in"]),
    CONSTANTS | st.lists(CONSTANTS, min_size=1, max_size=3).map(lambda items: f"[{', '.join(items)}]"),
)


@given(st.lists(st.lists(TERMS, min_size=1, max_size=2).map(" && ".join), min_size=1, max_size=2).map(" || ".join))
def test_comparison_returns_bool_or_raises_expression_error(expression):
    with suppress(ExpressionError):
        assert evaluate_expression(expression, VARIABLES) is not evaluate_expression(f"!({expression})", VARIABLES)
    assert {reference[0] for reference in find_references(expression)} == {"a"}


def test_built_in_steps_do_not_import_jsonschema():
    program = """
import sys
from tests.engine.support import ScriptedHost, build_edge, build_workflow
nodes = {"g": {"uses": "gather"}, "i": {"uses": "investigate"}, "n": {"uses": "notify", "permissions": "write"}}
when = "i.novel_count > 0 && i.highest_severity in ['medium', 'high'] || i.highest_severity == 'low'"
host = ScriptedHost(i=[{"novel_count": 1, "highest_severity": "high"}])
host.run(build_workflow(nodes, [build_edge("g", "i"), build_edge("i", "n", when)]))
print(host.visited_nodes, {"jsonschema"} & set(sys.modules))
"""
    process = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True)
    assert process.stdout == "['g', 'i', 'n'] set()\n", process.stderr
