"""Tests that text parsed from a ticket is unaffected by Linear's Markdown rewriting."""

import pytest

from tests.fakes.linear import FakeLinear
from tests.fakes.linear_markdown import rewrite_markdown
from tests.features.tickets.test_metadata_block import FINDING
from tests.trackers.support import MARKER, build_new_ticket, connect
from triage.features.tickets.case_comments import format_revised_cause, parse_revised_analysis
from triage.features.tickets.metadata_block import format_record, parse_ticket_record
from triage.features.tickets.templates import sanitize_prose
from triage.memory.markers import find_markers
from triage.outputs.markdown import sanitize_markdown

HOSTS = ("github.com",)


@pytest.fixture
def tracker():
    with FakeLinear() as fake:
        yield connect(fake).tracker


def create_ticket(tracker, root_cause):
    """Return the body that was sent, and the ticket that Linear returned."""
    sections = {
        "Summary": "- **Severity:** high\n\n| Error | Events |\n|---|--:|\n| `a` | 1 |",
        "Root cause": sanitize_prose(root_cause),
        "Recommended fix": "Add a default.\n\n**Effort:** simple",
        "Evidence": format_record(FINDING, ["SHOP-4F"], "acme/shop"),
    }
    body = sanitize_markdown("\n\n".join(f"## {heading}\n\n{text}" for heading, text in sections.items()), HOSTS)
    return body, tracker.get_ticket(tracker.create_ticket(build_new_ticket(tracker, text=body)).id)


def test_the_fake_rewrites_markdown():
    markdown = "Title\n===\n- _a_ row[0] in cart.py\n- [b](https://a.io)\n\n\n~~~\n- [c]\n~~~"
    assert rewrite_markdown(markdown) == (
        "# Title\n\n* *a* row\\[0\\] in [cart.py](<http://cart.py>)\n* [b](<https://a.io>)\n\n```\n- [c]\n```"
    )


def test_the_marker_and_the_record_are_unchanged(tracker):
    body, ticket = create_ticket(tracker, "The name is optional.")
    assert body not in ticket.body
    assert list(map(str, find_markers(ticket.body))) == [MARKER]
    assert parse_ticket_record(ticket.body) == parse_ticket_record(body)


@pytest.mark.parametrize(
    "root_cause",
    [
        "The bug is in users.py, and in load_user.py.",
        "It fails since [this commit](https://github.com/acme/shop/commit/1a2b).",
        "See https://github.com/acme/shop/blob/main/load_user.py for the caller.",
    ],
)
def test_links_round_trip(tracker, root_cause):
    _, ticket = create_ticket(tracker, root_cause)
    assert parse_ticket_record(ticket.body).root_cause == root_cause
    tracker.add_comment(ticket.id, format_revised_cause(FINDING.model_copy(update={"root_cause": root_cause})))
    assert parse_revised_analysis(tracker.list_comments(ticket.id)) == (root_cause, "a")


def test_an_autolinked_email_address_is_read_as_text(tracker):
    ticket = tracker.create_ticket(build_new_ticket(tracker, text="Ask ada@example.com first."))
    assert ticket.body.startswith("Ask ada@example.com first.")


@pytest.mark.parametrize("line", ["__Proposed fix__", " **Details**", "  ## Details", "`cart` details\n---"])
def test_a_line_that_is_rewritten_as_a_heading_does_not_end_the_root_cause(tracker, line):
    _, ticket = create_ticket(tracker, f"The name is optional.\n\n{line}\n\nThe caller requires it.")
    record = parse_ticket_record(ticket.body)
    assert record.root_cause.endswith("The caller requires it.")
    assert record.fix_approach == "Add a default."


def test_comments_in_an_indented_code_block_are_not_headings():
    markdown = "1. Run this:\n\n   ```python\n   # Load the user\n   __all__\n   ```"
    assert sanitize_prose(markdown) == markdown
