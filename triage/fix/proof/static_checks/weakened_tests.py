"""Finds where a change deletes, rewrites, skips or deselects tests that the base has."""

import re
from collections.abc import Iterator

lazy from tree_sitter import Node

from triage.domain.syntax_tree import get_line_range, get_node_text
from triage.domain.text import to_single_line
from triage.fix.change import Edit
from triage.fix.proof.candidate import FixCandidate, is_runner_config
from triage.fix.proof.static_checks.changed_code import find_new_tests, parse_new_file, parse_old_file, subtract_nodes
from triage.fix.source_file import normalize_text

_SKIP = re.compile(
    r"""
      \b(?:skip(?:if|unless|test|now|f)?|xfail|xit|xdescribe|xtest|todo)\s*[(:]   # self.skipTest("…"), t.Skip()
    | [.@](?:skip|only|xfail|expectedFailure|Disabled|Ignore)\b | \#\[ignore | ^return;?$
    | collect_ignore | collection_modifyitems | load_tests
    """,
    re.VERBOSE | re.IGNORECASE,
)
_BUILD_FILE = re.compile(
    r"(^|/)(pyproject\.toml|setup\.cfg|package\.json|[MR]akefile|pom\.xml|vite\.config\.\w+|.*\.gradle.*)$"
)
_TEST_SELECTION = re.compile(r"(?i)test|spec|jest|mocha|addopts|deselect|ignore|exclude|norecurse")


def find_weakened_tests(candidate: FixCandidate) -> Iterator[str]:
    for edit in candidate.edits:
        changed_lines = [*edit.added, *edit.removed]
        changes_selection = _BUILD_FILE.search(edit.path) and any(
            _TEST_SELECTION.search(line) for line in changed_lines
        )
        if changes_selection or is_runner_config(edit.path):
            yield f"It changes which tests run, or how, in {edit.path}."
    for edit in candidate.tests:
        if edit.old and edit.new is None:
            yield f"It deletes the tests in {edit.path}."
        if removed_assertions := find_changed_assertions(edit):
            assertion_text = to_single_line(get_node_text(removed_assertions[0]), 120)
            yield f"It changes what an existing test expects in {edit.path}: {assertion_text}"
        if _has_new_skip(edit):
            yield f"It skips tests in {edit.path}."


def find_changed_assertions(edit: Edit) -> list[Node]:
    """Return the base's assertions that `edit` removes or rewrites. Adding rows to a test table is neither."""
    before = parse_old_file(edit).list_assertions()
    after = parse_new_file(edit).list_assertions()
    added = subtract_nodes(after, before)
    return [old for old in subtract_nodes(before, after) if not any(_has_only_added_rows(old, new) for new in added)]


def _has_only_added_rows(old_call: Node, new_call: Node) -> bool:
    old_table = _find_test_table(old_call)
    new_table = _find_test_table(new_call)
    if old_table is None or new_table is None:
        return False
    old_call_text = normalize_text(old_call).replace(normalize_text(old_table), "")
    new_call_text = normalize_text(new_call).replace(normalize_text(new_table), "")
    return old_call_text == new_call_text and not subtract_nodes(_list_rows(old_table), _list_rows(new_table))


def _find_test_table(call: Node) -> Node | None:
    """Return the table body in Go's `table{...}.run(t)` or `run(t, table{...})`.

    With any other argument, as in `assert.Equal(t, []User{...}, actual)`, the literal may be an expected value.
    """
    function = call.child_by_field_name("function")
    arguments = call.child_by_field_name("arguments")
    if function is None or arguments is None:
        return None
    operands = [function.child_by_field_name("operand"), *arguments.named_children]
    inputs = [operand for operand in operands if operand and get_node_text(operand) != "t"]
    if len(inputs) != 1 or inputs[0].type != "composite_literal":
        return None
    body = inputs[0].child_by_field_name("body")
    # A row is a struct literal. A scalar element is a field of a single test case, such as `wantErr: true`.
    return body if body and all(get_node_text(row).endswith("}") for row in _list_rows(body)) else None


def _list_rows(table: Node) -> list[Node]:
    return [row for row in table.named_children if row.type != "comment"]


def _has_new_skip(edit: Edit) -> bool:
    """Return True if `edit` skips existing tests. A new test may skip itself, but `.only(` skips all the others."""
    if edit.old is None and "conftest" not in edit.path:
        return False
    new_test_lines = {line_number for test in find_new_tests(edit) for line_number in get_line_range(test)}
    lines = edit.new_text.split("\n")
    for line_number in edit.added_line_numbers:
        line = lines[line_number - 1].strip()
        if ".only(" in line or (line_number not in new_test_lines and _SKIP.search(line)):
            return True
    return False
