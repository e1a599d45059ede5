"""Tests that redacted values stay in the user's files, and that the placeholder is never written."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.fix.support import apply_fix, run_shell, write_file
from triage.errors import ToolError
from triage.fix.placeholders import redact_lines, restore_redacted
from triage.redact import REDACTED, Redactor

REDACT = Redactor()
SOURCE = 'def name(user):\n    return user["name"] or "help@shop.example"\n\n\nSALES = "sales@shop.example"\n'
FIXED = SOURCE.replace('user["name"]', 'user.get("name")')
REDACTED_SOURCE = redact_lines(FIXED, REDACT)


@pytest.mark.parametrize(
    "apply_edit",
    [
        lambda copy: write_file(copy, "users.py", REDACTED_SOURCE),
        lambda copy: run_shell(copy, f"cat > users.py <<'END'\n{REDACTED_SOURCE}END"),
        lambda copy: apply_fix(copy, f'user["name"] or "{REDACTED}"', f'user.get("name") or "{REDACTED}"', "users.py"),
        lambda copy: apply_fix(copy, 'user["name"]', 'user.get("name")', "users.py"),
    ],
    ids=["write_file", "shell", "edit_file", "edit_file beside it"],
)
def test_every_tool_can_edit_redacted_line(open_copy, apply_edit):
    working_copy = open_copy("off", {"users.py": SOURCE})
    assert REDACTED_SOURCE.count(REDACTED) == 2
    apply_edit(working_copy)
    assert working_copy.tree.read("users.py") == FIXED


def test_every_tool_rejects_unmatched_placeholder(open_copy):
    working_copy = open_copy("off", {"users.py": SOURCE})
    with pytest.raises(ToolError, match="use a dummy value"):
        write_file(working_copy, "test_users.py", f'EMAIL = "{REDACTED}"\n')
    with pytest.raises(ToolError, match=r"Line 1 of users\.py"):
        apply_fix(working_copy, "def name(user)", f'def name(user, email="{REDACTED}")', "users.py")
    assert "Dropped the change to users.py" in run_shell(working_copy, f"echo 'ADMIN = \"{REDACTED}\"' >> users.py")
    assert working_copy.list_edits() == []


def test_preserves_literal_placeholder_in_source():
    old = f'HIDDEN = "{REDACTED}"\n'
    assert restore_redacted("a.py", old, f'HIDDEN: str = "{REDACTED}"\n', REDACT) == f'HIDDEN: str = "{REDACTED}"\n'


LINES = ['to = "ada@shop.example"', 'to = "bob@shop.example"', 'hosts = ["10.1.2.3", "10.1.2.4"]', "x = 1", ""]


@given(st.lists(st.sampled_from(LINES), max_size=8), st.integers(0, 8))
def test_restore_is_lossless_after_line_insertion(lines, index):
    redacted_lines = redact_lines("\n".join(lines), REDACT).split("\n")
    edited = "\n".join([*redacted_lines[:index], "added = True", *redacted_lines[index:]])
    restored = restore_redacted("a.py", "\n".join(lines), edited, REDACT).split("\n")
    assert [line for line in restored if line != "added = True"] == (lines or [""])
