"""Tests Linear-specific behaviour."""

import time
from datetime import timedelta

import pytest
import time_machine

from tests.fakes.linear import OTHER_TEAM, FakeLinear, LinearError, derive_uuid
from tests.fakes.server import Response
from tests.trackers.support import MARKER, build_new_ticket, call_tool, connect, get_probe_failures
from triage.domain.clock import now
from triage.domain.tickets import SEVERITIES
from triage.errors import IndeterminateWriteError, ServiceError
from triage.threads import map_concurrently


@pytest.fixture
def fake():
    with FakeLinear() as service:
        yield service


def create_ticket(fake, **env):
    tracker = connect(fake, **env).tracker
    return tracker.create_ticket(build_new_ticket(tracker))


def test_resolves_team_key_and_rejects_unknown_team(fake):
    assert create_ticket(fake, LINEAR_TEAM_ID="eng").id == "ENG-1"
    with pytest.raises(ServiceError, match="no team 'ENX'"):
        connect(fake, LINEAR_TEAM_ID="ENX").tracker.list_changes(None)


def test_oauth_token_uses_bearer_scheme(fake):
    fake.token = "Bearer lin_oauth_dummy0123456789"
    assert create_ticket(fake, LINEAR_API_KEY="lin_oauth_dummy0123456789").id == "ENG-1"


def test_maps_severity_to_priority(fake):
    tracker = connect(fake).tracker
    for severity in (*SEVERITIES, None):
        tracker.create_ticket(build_new_ticket(tracker, f"A {severity} bug", severity=severity))
    assert [issue["priority"] for issue in fake.issues] == [1, 2, 3, 4, 0]


def test_reuses_labels_by_id_or_name_and_creates_missing_labels(fake):
    fake.labels["Triage"] = None
    ticket = create_ticket(fake, LINEAR_BUG_LABEL_ID=derive_uuid("Bug"), LINEAR_TRIAGE_LABEL_ID="triage")
    assert ticket.labels == ("Bug", "Triage", "sweny")
    assert list(fake.labels) == ["Bug", "Triage", "sweny"]


def test_unavailable_label_does_not_block_ticket_creation(fake):
    fake.can_add_labels, fake.labels["sweny"] = False, OTHER_TEAM
    assert create_ticket(fake, LINEAR_BUG_LABEL_ID="bug").labels == ("Bug",)


def test_transitions_through_configured_states(fake):
    states = {"BACKLOG": "backlog", "IN_PROGRESS": derive_uuid("In Progress"), "PEER_REVIEW": "In Review"}
    tracker = connect(fake, **{f"LINEAR_STATE_{name}": state for name, state in states.items()}).tracker
    ticket = tracker.create_ticket(build_new_ticket(tracker)).id
    statuses = [fake.issues[0]["status"]]
    for board_state in ("in_progress", "in_review"):
        tracker.set_board_state(ticket, board_state)
        statuses.append(fake.issues[0]["status"])
    fake.close(ticket)
    tracker.reopen(ticket)
    assert [*statuses, fake.issues[0]["status"]] == ["Backlog", "In Progress", "In Review", "Backlog"]


def test_misspelled_state_fails_list_changes(fake):
    with pytest.raises(ServiceError, match=r"no state 'Baklog'.*Did you mean 'Backlog'"):
        connect(fake, LINEAR_STATE_BACKLOG="Baklog").tracker.list_changes(None)


@pytest.mark.parametrize(
    ("env", "expected_hint"),
    [
        ({"LINEAR_STATE_PEER_REVIEW": "Review"}, "'In Review'"),
        ({"LINEAR_BUG_LABEL_ID": derive_uuid("gone")}, "no label"),
    ],
)
def test_probes_validate_states_and_labels(fake, env, expected_hint):
    (failure,) = get_probe_failures(connect(fake, **env)).values()
    assert expected_hint in failure


def test_an_archived_ticket_is_found_and_can_be_reopened(fake):
    issue = fake.add_issue(body=MARKER, archived=True)
    fake.close(issue)
    fake.add_comment(issue, MARKER)
    tracker = connect(fake).tracker
    changes = tracker.list_changes(None)
    assert ([ticket.state for ticket in changes.tickets], len(changes.comments)) == (["closed"], 1)
    tracker.reopen("ENG-1")
    assert (issue["state"], issue["status"], issue["archived"]) == ("open", "Todo", False)


def test_previously_auto_closed_ticket_can_be_dismissed(fake):
    fake.close(fake.add_issue(auto_closed_at="2020-01-01T00:00:00Z"), "not_planned")
    assert connect(fake).tracker.get_ticket("ENG-1").state == "dismissed"


def test_concurrent_creates_are_idempotent(fake):
    assert {ticket.id for ticket in map_concurrently(create_ticket, [fake] * 4)} == {"ENG-1"}
    assert len(fake.issues) == 1


@pytest.mark.parametrize("operation", ["delete", "transfer", "close"])
def test_same_key_creates_new_ticket_after_delete_transfer_or_close(fake, operation):
    getattr(fake, operation)(create_ticket(fake).id)
    assert create_ticket(fake).id == create_ticket(fake).id == "ENG-2"


def test_same_key_creates_new_ticket_after_idempotency_window(fake):
    create_ticket(fake)
    with time_machine.travel(now() + timedelta(days=1)):
        assert create_ticket(fake).id == "ENG-2"


def test_a_rate_limit_is_a_400_with_its_reset_in_milliseconds(fake, delays):
    headers = {"x-ratelimit-requests-remaining": 0, "x-ratelimit-requests-reset": int(time.time() + 20) * 1000}
    fake.fail(Response({"errors": [{"extensions": {"code": "RATELIMITED"}}]}, 400, headers), times=1)
    create_ticket(fake)
    assert delays == [pytest.approx(20, abs=5)]


def test_partial_data_with_errors_raises(fake):
    fake.fail(Response({"data": {"teams": None}, "errors": [{"message": "Query too complex"}]}))
    with pytest.raises(ServiceError, match="Query too complex"):
        connect(fake).tracker.list_changes(None)


@pytest.mark.parametrize("error_type", ["internal error", "lock timeout"])
def test_read_retries_transient_error_in_200_response(fake, error_type):
    fake.add_issue(body=MARKER)
    fake.fail(LinearError("Oops", error_type).response, times=2)
    assert len(connect(fake).tracker.list_changes(None).tickets) == 1


@pytest.mark.parametrize(
    ("response", "is_indeterminate"),
    [
        (Response({"data": {"issueCreate": {"success": False, "issue": None}}}), False),
        (LinearError("The workspace is full", "usage limit exceeded").response, False),
        (LinearError("Oops", "internal error").response, True),
    ],
)
def test_create_error_in_200_response_is_not_retried(fake, response, is_indeterminate):
    fake.fail(lambda request: response if b"issueCreate" in request.body else None)
    with pytest.raises(ServiceError) as exc_info:
        create_ticket(fake)
    assert isinstance(exc_info.value, IndeterminateWriteError) == is_indeterminate
    assert sum(b"issueCreate" in request.body for request in fake.requests) == 1


def test_reads_documents_and_issues_by_url_without_team(fake):
    fake.documents["3f2a9c1b7d4e"] = {"title": "Runbook", "content": "Restart nothing."}
    fake.add_issue("Rules", "Be brief.")
    read = connect(fake, LINEAR_TEAM_ID=None).documents.read
    assert read("https://linear.app/acme/document/an-old-title-3f2a9c1b7d4e#top") == "# Runbook\n\nRestart nothing."
    assert read("https://linear.app/acme/issue/ENG-1/rules") == "# Rules\n\nBe brief."
    assert read("https://example.com/acme/document/runbook-3f2a9c1b7d4e") is None
    with pytest.raises(ServiceError, match="no document at"):
        read("https://linear.app/acme/document/gone-000000000000")


@pytest.mark.parametrize("team", ["ENG", None])
def test_the_tools_list_comments_teams_and_labels(fake, team):
    fake.labels["Paging"] = OTHER_TEAM
    issue = fake.add_issue("The cart is broken")
    for text in ("First", "Second", "Third"):
        fake.add_comment(issue, text)
    connection = connect(fake, LINEAR_TEAM_ID=team)
    comments = call_tool(connection, "linear_list_comments", issueId="ENG-1", limit=2)
    assert [comment["body"] for comment in comments] == ["Second", "Third"]
    assert [item["id"] for item in call_tool(connection, "linear_search_issues", query="cart")] == ["ENG-1"]
    assert {item["key"] for item in call_tool(connection, "linear_list_teams")} == {"ENG", "OPS"}
    assert [item["name"] for item in call_tool(connection, "linear_list_labels", teamId=derive_uuid("ENG"))] == ["Bug"]
