import pytest

from tests.e2e.app import make_trace, make_word
from tests.evidence.support import make_traceback
from tests.fakes.github import FakeGitHub
from tests.trackers.support import connect
from triage.domain.tickets import Ticket
from triage.errors import ServiceError
from triage.evidence import SimilarTickets, describe_candidates
from triage.evidence.bundle import RESERVED_TICKET_BYTES
from triage.evidence.similar_tickets import MAX_SEARCHES
from triage.redact import Redactor

ERROR = make_traceback(
    ("/srv/app/shop/refunds.py", 8, "process_refund"), error="KeyError: metadata missing for order 4411"
)


@pytest.fixture
def github():
    with FakeGitHub() as fake:
        yield fake


def test_finds_open_and_closed_tickets_most_similar_first(project, github):
    github.add_issue("Dark mode", "For the payments page.")
    service_ticket = github.add_issue("KeyError at start-up", "In payments, once.")
    paraphrased_ticket = github.add_issue("Some orders have their metadata missing")
    verbatim_ticket = github.add_issue("Crash in process_refund", "KeyError: metadata missing for order 17")
    github.close(verbatim_ticket)
    tickets = SimilarTickets(connect(github).tracker).find(project.make_group(ERROR, service="payments"))
    assert [ticket.id for ticket in tickets] == [verbatim_ticket["id"], paraphrased_ticket["id"], service_ticket["id"]]
    assert tickets[0].state == "closed" and not any("4411" in request.query.get("q", "") for request in github.requests)


def test_groups_share_search_quota_with_at_least_one_each(project, github):
    names = [f"load_{make_word(number)}" for number in range(12)]
    for name in names:
        github.add_issue(f"ValueError: {name} is broken")
    candidates = SimilarTickets(connect(github).tracker, len(names))
    for name in names:
        assert (
            name
            in candidates.find(project.make_group("Failed\n" + make_trace(name, message=f"{name} broken")))[0].title
        )
    assert len(names) <= sum(request.path == "/search/issues" for request in github.requests) <= MAX_SEARCHES


def test_message_is_not_interpreted_as_query_syntax(project, github):
    ticket = github.add_issue("Denied", 'repo:other/secret "is:pr" OR label:security denied')
    tickets = SimilarTickets(connect(github).tracker).find(project.make_group(ticket["body"]))
    assert [match.id for match in tickets] == [ticket["id"]]  # the fake rejects unexpected qualifiers


def test_failed_search_raises(project, github):
    tracker = connect(github).tracker
    github.token = "another"
    with pytest.raises(ServiceError):
        SimilarTickets(tracker).find(project.make_group(ERROR))


def test_summarizes_ticket_by_cause_or_best_paragraph(project):
    sweny_ticket = Ticket(
        "#1", "", "Refunds fail", "## Summary\n\n- high\n\n## Root cause\n\nOld orders lack it.\n\n## Impact\n"
    )
    user_ticket = Ticket(
        "#2", "", "Bug", "<!-- KeyError metadata process_refund -->\nHello!\n\nI get a KeyError.", "closed"
    )
    assert describe_candidates([sweny_ticket, user_ticket], project.make_group(ERROR), Redactor()).splitlines() == [
        "#1 (open) Refunds fail: Old orders lack it.",
        "#2 (closed) Bug: I get a KeyError.",
    ]


def test_candidates_are_redacted_and_fit_byte_limit(project):
    text = "ada@example.com " + "ж🙂\n" * 9000
    description = describe_candidates(
        [Ticket(f"#{n}", "", text, text) for n in range(4)], project.make_group(ERROR), Redactor()
    )
    assert (
        len(description.splitlines()) == 4
        and len(description.encode()) < RESERVED_TICKET_BYTES - 70
        and "ada@" not in description
    )
