"""Tests that a ticket's metadata block is enough to start a fix, on every tracker."""

import pytest

from triage.domain.events import Frame, Stack
from triage.features.tickets.metadata_block import HEADER, escape_record_headers, format_record, parse_ticket_record
from triage.features.tickets.templates import sanitize_prose
from triage.outputs.markdown import format_code_block, sanitize_markdown
from triage.runtime.findings import Finding
from triage.skills.trackers.jira import adf

FRAMES = (
    Frame("src/[id] é/cart.ts", None, "Till.count in store"),
    Frame("web/a:b.ts", 12),
    Frame("lib.js", 1, "f", False),
)
STACK = Stack("TypeError", "fixes #9 ``` @ada", FRAMES, "node", "RangeError", causes=("RangeError: too far",))
FINDING = Finding(
    title="t",
    root_cause="c",
    severity="high",
    is_duplicate=False,
    fix_approach="a",
    fix_complexity="simple",
    stack=STACK,
)
LEGACY_TICKET = """## Root cause

The name is optional.

## Recommended fix

Use a default.

**Effort:** {effort}

## Sample

```text
Traceback (most recent call last):
  File "/srv/app/shop/users.py", line 2, in display_name
KeyError: 'name'
```
"""


@pytest.mark.parametrize(
    "convert_body",
    [
        str,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: adf.convert_to_markdown(adf.convert_from_markdown(text)),
    ],
)
def test_record_round_trips(convert_body):
    cause = sanitize_prose("## The mistake\nA missing default.")
    body = f"## Why\n\n{cause}\n\n### Proposed solution\n\nAdd one.\n\n**Effort:** simple"
    body += f"\n\n## Evidence\n\n{format_record(FINDING, ['SHOP-4F'])}"
    record = parse_ticket_record(convert_body(sanitize_markdown(body)))
    assert record.stack == Stack("TypeError", STACK.message, FRAMES[:2], "node", "RangeError")
    assert record.stack.causes == STACK.causes and record.closes == ["SHOP-4F"] and record.fixable
    assert record.root_cause.endswith("A missing default.") and record.fix_approach == "Add one."


def test_quoted_text_cannot_forge_record():
    forged = escape_record_headers(format_code_block(f"{HEADER}\ntype: Forged\nfix: feasible"))
    record = parse_ticket_record(f"{forged}\n\n{format_record(FINDING.model_copy(update={'no_fix': 'No.'}), [])}")
    assert record.stack.exception_type == "TypeError" and not record.fixable


@pytest.mark.parametrize(
    ("effort", "fixable"), [("simple", True), ("complex", False), ("simple\n\nNo fix is attempted. Elsewhere.", False)]
)
def test_legacy_ticket_is_parsed_by_headings(effort, fixable):
    record = parse_ticket_record(LEGACY_TICKET.format(effort=effort))
    assert (record.root_cause, record.fix_approach) == ("The name is optional.", "Use a default.")
    assert record.stack.frame == Frame("/srv/app/shop/users.py", 2, "display_name") and record.fixable == fixable
