"""Rows added to a Go test table are no changed expectation."""

from types import SimpleNamespace

import pytest

from triage.fix.proof.static_checks.weakened_tests import find_changed_assertions

SOURCE = "package shop\n\nfunc TestIt(t *testing.T) {\n\tCALL\n}\n"
ROWS = '{"a", 1}, {"b", 2}'


@pytest.mark.parametrize(
    ("call", "new_rows", "is_changed"),
    [
        ("cases{ROWS}.validate(t)", '{"a", 1}, {"c", 3}, {"b", 2}', False),
        ("runCases(t, []row{ROWS})", ROWS + ', {"c", 3}', False),
        ("cases{ROWS}.validate(t)", '{"a", 1}, {"b", 3}, {"c", 3}', True),
        ("cases{ROWS}.validate(t)", '{"a", 1}', True),
        ("assert.Equal(t, []row{ROWS}, actual)", ROWS + ', {"c", 3}', True),
        ("actual.expect(t, []row{ROWS})", ROWS + ', {"c", 3}', True),
    ],
)
def test_only_rows_added_to_a_test_table_are_accepted(call, new_rows, is_changed):
    old_text, new_text = (SOURCE.replace("CALL", call.replace("ROWS", rows)) for rows in (ROWS, new_rows))
    edit = SimpleNamespace(path="shop_test.go", old_text=old_text, new_text=new_text)
    assert bool(find_changed_assertions(edit)) == is_changed
