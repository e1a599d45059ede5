"""Contract tests for the `Tracker` protocol. Those that use `any_connection` also cover the local tracker."""

import json
from datetime import timedelta

import pytest
import time_machine

from tests.fakes.jira import FakeJira, FakeJiraDataCenter
from tests.fakes.linear import FakeLinear
from tests.fakes.server import DROP, FakeService, Response
from tests.trackers.support import (
    MARKER,
    SKILLS,
    append_marker,
    build_new_ticket,
    call_tool,
    connect,
    connect_local,
    get_fake_id,
    get_probe_failures,
)
from triage.domain.clock import now
from triage.domain.events import ServiceInfo
from triage.domain.tickets import Changes
from triage.errors import DeadlineError, IndeterminateWriteError, ServiceError, ToolError, TriageError

OLD_TIMESTAMPS = {"created_at": "2020-01-01T00:00:00Z", "updated_at": "2020-01-01T00:00:00Z"}


@pytest.fixture(params=SKILLS, ids=get_fake_id)
def fake(request):
    with request.param() as service:
        yield service


@pytest.fixture
def tracker(fake):
    return connect(fake).tracker


@pytest.fixture(params=[*SKILLS, None], ids=get_fake_id)
def any_connection(request, tmp_path):
    if request.param is None:
        yield connect_local(tmp_path)
        return
    with request.param() as service:
        yield connect(service)


def get_recent_time():
    return now() - timedelta(minutes=10)


def fail_writes(fake, response, *, after=False):
    """Fail only ticket and comment writes, matched by their marker, since Linear has a single endpoint."""

    def inject_fault(request):
        if not (fake.is_write(request) and MARKER.encode() in request.body):
            return None
        if after:
            fake._dispatch(request)
        return response

    fake.fail(inject_fault)


def test_empty_tracker_returns_no_results(any_connection):
    tracker = any_connection.tracker
    assert tracker.list_changes(None) == tracker.list_changes(get_recent_time()) == Changes()
    assert tracker.search(["KeyError"]) == []
    assert tracker.get_ticket("1") is None
    assert not tracker.is_public()


def test_ticket_and_marker_round_trip_through_every_read(any_connection):
    tracker = any_connection.tracker
    created = tracker.create_ticket(build_new_ticket(tracker, "KeyError: 'größe' in 購入 \"cart\" # 1"))
    results = [
        created,
        *tracker.list_changes(None).tickets,
        *tracker.list_changes(get_recent_time()).tickets,
        *tracker.search(["größe"]),
    ]
    results += [
        tracker.get_ticket(reference) for reference in (created.id, created.id.lower(), created.url, "1", " #1 ")
    ]
    assert len(results) == 9
    for ticket in results:
        assert (ticket.id, ticket.url, ticket.title) == (
            created.id,
            created.url,
            "KeyError: 'größe' in 購入 \"cart\" # 1",
        )
        assert (ticket.state, ticket.closed_at, ticket.trusted) == ("open", None, True)
        assert ticket.labels == ("sweny", "triage")
        assert MARKER in ticket.body
        assert get_recent_time() < ticket.created_at <= now()


def test_comments_and_markers_round_trip_in_order(any_connection):
    tracker = any_connection.tracker
    ticket = tracker.create_ticket(build_new_ticket(tracker)).id
    first = tracker.add_comment(ticket, append_marker(tracker, "Seen 4 more times."))
    tracker.add_comment(ticket, "Later.")
    assert tracker.list_comments(ticket)[0] == first
    assert tracker.list_comments(ticket)[1].body == "Later."
    assert (first.ticket, first.trusted, MARKER in first.body) == (ticket, True, True)
    assert first in tracker.list_changes(None).comments
    assert first in tracker.list_changes(get_recent_time()).comments
    assert "Seen 4" not in tracker.get_ticket(ticket).body


def test_update_body_preserves_comments(any_connection):
    tracker = any_connection.tracker
    ticket = tracker.create_ticket(build_new_ticket(tracker, text="The first cause.")).id
    tracker.add_comment(ticket, "That is wrong.")
    tracker.update_body(ticket, append_marker(tracker, "The true cause."))
    assert tracker.get_ticket(ticket).body == append_marker(tracker, "The true cause.")
    assert [comment.body for comment in tracker.list_comments(ticket)] == ["That is wrong."]


def test_long_ticket_keeps_marker(any_connection):
    tracker = any_connection.tracker
    text = "```\n" + "a line of a stack trace\n" * 2000 + "```"
    ticket = tracker.create_ticket(build_new_ticket(tracker, "Long " * 100, text, labels=("needs review",))).id
    tracker.add_comment(ticket, append_marker(tracker, text))
    assert MARKER in tracker.get_ticket(ticket).body.splitlines()[-1]
    assert MARKER in tracker.list_comments(ticket)[0].body.splitlines()[-1]


def test_search_requires_all_terms_and_escapes_query_syntax(any_connection):
    tracker = any_connection.tracker
    expected = tracker.create_ticket(build_new_ticket(tracker, "KeyError in load_user"))
    tracker.create_ticket(build_new_ticket(tracker, "KeyError in checkout"))
    assert [ticket.id for ticket in tracker.search(["keyerror", 'load_user"'])] == [expected.id]
    assert len(tracker.search(["KeyError"], limit=1)) == 1
    for terms in (['x" OR project = "WEB'], ["repo:acme/other", "KeyError"], ["\\", '"'], ["word" * 50] * 20, []):
        assert tracker.search(terms) == []


@pytest.mark.parametrize("reference", ["", "abc", "0", "2", "../1", "1/comments", "https://example.com/a/b/issues/1"])
def test_invalid_reference_returns_none(any_connection, reference):
    any_connection.tracker.create_ticket(build_new_ticket(any_connection.tracker))
    assert any_connection.tracker.get_ticket(reference) is None


def test_comment_on_missing_ticket_raises(any_connection):
    ticket = any_connection.tracker.create_ticket(build_new_ticket(any_connection.tracker))
    with pytest.raises(ServiceError):
        any_connection.tracker.add_comment(ticket.id.replace("1", "9"), "Seen again.")


def test_tools_return_truncated_tickets(any_connection):
    ticket = any_connection.tracker.create_ticket(build_new_ticket(any_connection.tracker, text="trace " * 3000))
    any_connection.tracker.add_comment(ticket.id, "It began with the last deploy.")
    search, get = any_connection.tools[:2]
    name, known, unknown = ("id", ticket.id, "9") if "id" in get.parameters["required"] else ("number", 1, 9)
    results = call_tool(any_connection, search.name, query="KeyError load_user")
    assert [item["id"] for item in results] == [ticket.id]
    assert len(json.dumps(results)) < 700
    assert "last deploy" in json.dumps(call_tool(any_connection, get.name, **{name: known}))
    with pytest.raises(ToolError, match="no ticket 9"):
        call_tool(any_connection, get.name, **{name: unknown})
    assert {tool.access for tool in any_connection.tools} == {"read"}


def test_connecting_makes_no_request(fake):
    assert connect(fake).tracker.destination.startswith(SKILLS[type(fake)].id)
    assert fake.requests == []


def test_paginates_old_closed_and_retitled_tickets(fake, tracker):
    issues = [fake.add_issue(body=MARKER, **OLD_TIMESTAMPS) for _ in range(230)]
    fake.close(issues[0])
    fake.set_title(issues[1], "Something else")
    for _ in range(120):
        fake.add_comment(issues[2], MARKER)
    changes = tracker.list_changes(None)
    assert sorted(ticket.id for ticket in changes.tickets) == sorted(issue["id"] for issue in issues)
    assert len(changes.comments) == len(tracker.list_comments(issues[2]["id"])) == 120


def test_lists_marker_comment_on_user_ticket(fake, tracker):
    issue = fake.add_issue("The cart is broken", **OLD_TIMESTAMPS)
    fake.add_comment(issue, MARKER, author="us")
    fake.close(issue, "not_planned")
    changes = tracker.list_changes(None)
    assert [(item.ticket, item.trusted) for item in changes.comments] == [(issue["id"], True)]
    assert [(item.id, item.state) for item in changes.tickets] == [(issue["id"], "dismissed")]


def test_incremental_list_of_5000_issues_takes_few_requests(fake, tracker):
    issues = [fake.add_issue(body=MARKER, **OLD_TIMESTAMPS) for _ in range(5000)]
    fake.close(issues[7])
    fake.add_comment(issues[9], MARKER)
    changes = tracker.list_changes(get_recent_time())
    assert {ticket.id: ticket.state for ticket in changes.tickets} == {
        issues[7]["id"]: "closed",
        issues[9]["id"]: "open",
    }
    assert [comment.ticket for comment in changes.comments] == [issues[9]["id"]]
    assert len(fake.requests) <= 7


def test_changes_follow_a_simulated_clock(fake, tracker):
    tracker.create_ticket(build_new_ticket(tracker))
    with time_machine.travel(now() + timedelta(days=2)):
        assert tracker.list_changes(get_recent_time()) == Changes()
        assert len(tracker.list_changes(now() - timedelta(days=3)).tickets) == 1


def test_new_tickets_are_listed_while_search_lags(fake, tracker):
    fake.add_issue(**OLD_TIMESTAMPS)
    fake.search_lags = True
    created_ids = [tracker.create_ticket(build_new_ticket(tracker, f"Bug {number}")).id for number in range(6)]
    fake.delete(created_ids.pop(2))
    for since in (None, get_recent_time()):
        assert (
            sorted(item.id for item in connect(fake).tracker.list_changes(since).tickets if MARKER in item.body)
            == created_ids
        )


def test_only_team_members_are_trusted(fake, tracker):
    for author in ("us", "person", "stranger"):
        fake.add_comment(
            fake.add_issue(author, MARKER, author=author, labels=["sweny"]), f"{author} {MARKER}", author=author
        )
    changes, expected = tracker.list_changes(None), {"us": True, "person": True, "stranger": False}
    assert {ticket.title: ticket.trusted for ticket in changes.tickets} == expected
    assert {comment.body.split()[0]: comment.trusted for comment in changes.comments} == expected
    assert not tracker.get_ticket("3").trusted


@pytest.mark.parametrize(
    ("reason", "fix", "state"),
    [
        ("completed", None, "closed"),
        ("completed", "c" * 40, "fixed"),
        ("not_planned", None, "dismissed"),
        ("duplicate", None, "dismissed"),
    ],
)
def test_maps_close_reason_to_state(fake, tracker, reason, fix, state):
    issue = fake.add_issue(body=MARKER)
    fake.close(issue, reason, fix_commit=fix)
    ticket = tracker.get_ticket(issue["id"])
    assert (ticket.state, ticket.fix_commit) == (state, fix if hasattr(fake, "git") else None)
    assert get_recent_time() < ticket.closed_at <= now()
    assert tracker.list_changes(None).tickets[0].closed_at == ticket.closed_at


def test_finds_original_of_duplicate(fake, tracker):
    original, linked, unlinked, rejected = (fake.add_issue(body=MARKER) for _ in range(4))
    fake.close_as_duplicate(linked, original)
    fake.close(unlinked, "duplicate")
    fake.close(rejected, "not_planned")
    duplicate_ids = {ticket.id for ticket in tracker.list_changes(None).tickets if ticket.is_duplicate}
    assert duplicate_ids == {linked["id"], unlinked["id"]}
    assert tracker.get_ticket(tracker.find_original(linked["id"])).id == original["id"]
    assert tracker.find_original(unlinked["id"]) is None
    assert tracker.find_original(original["id"]) is None


@pytest.mark.parametrize("fake", [FakeJira], ids=get_fake_id, indirect=True)
def test_several_duplicate_links_identify_no_original(fake, tracker):
    first, second = fake.add_issue(), fake.add_issue()
    duplicate = fake.add_issue(also_duplicate_of=second)
    fake.close_as_duplicate(duplicate, first)
    assert tracker.find_original(duplicate["id"]) is None


# Data Center's automation rules run as ordinary accounts, which are indistinguishable from users.
@pytest.mark.parametrize(
    "fake",
    [fake_class for fake_class in SKILLS if fake_class is not FakeJiraDataCenter],
    ids=get_fake_id,
    indirect=True,
)
def test_auto_closed_ticket_is_not_dismissed(fake, tracker):
    fake.close_as_stale(fake.add_issue(body=MARKER))
    fake.close(fake.add_issue(body=MARKER), "duplicate", by="bot")
    assert [tracker.get_ticket(number).state for number in "12"] == ["closed", "dismissed"]
    assert sorted(ticket.state for ticket in tracker.list_changes(None).tickets) == ["closed", "dismissed"]


def test_reports_comment_authors_and_command_permission(fake, tracker):
    issue = fake.add_issue()
    allowed = {"person": True, "reader": False, "stranger": False, "bot": False}
    for author in allowed:
        fake.add_comment(issue, author, author=author)
    fake.edit_comment(fake.add_comment(issue, "Thanks."), "edited")
    bot_comment = tracker.add_comment(issue["id"], append_marker(tracker, "Done."))
    comments = {comment.body: comment for comment in tracker.list_changes(get_recent_time()).comments}
    assert {author: tracker.can_run_commands(comments[author].author) for author in allowed} == allowed
    assert [body for body in comments if comments[body].edited] == ["edited"]
    assert [comment for comment in comments.values() if comment.is_bot_authored] == [bot_comment]
    assert comments["person"].author.name.lower() == "person"
    assert (
        len({comment.id for comment in tracker.list_comments(issue["id"])} & {item.id for item in comments.values()})
        == 6
    )


def test_shared_account_or_copied_marker_is_not_bot_authored(fake, tracker):
    issue = fake.add_issue()
    fake.add_comment(issue, "/sweny fix", author="us")
    fake.add_comment(issue, f"> {MARKER}\n\n/sweny fix", author="us")
    fake.add_comment(issue, MARKER, author="person")
    assert [comment.is_bot_authored for comment in tracker.list_comments(issue["id"])] == [False] * 3


def test_assign_returns_accepted_owners_and_keeps_existing_assignees(fake, tracker):
    unassigned, assigned = fake.add_issue(), fake.add_issue(assignees=["maintainer"])
    for _ in range(2):
        assert tracker.assign(unassigned["id"], ["@acme/payments", "@stranger", "@pers", "@Person"]) == ["@Person"]
    tracker.assign(assigned["id"], ["@person"])
    assert (unassigned["assignees"], assigned["assignees"][0]) == (["person"], "maintainer")


@pytest.mark.parametrize(("fake_class", "key"), [(FakeLinear, "OPS"), (FakeJira, "PAY"), (FakeJiraDataCenter, "PAY")])
def test_creates_and_finds_tickets_in_per_service_team_or_project(fake_class, key):
    with fake_class() as fake:
        services = (ServiceInfo("pay", linear_team="ops", jira_project="pay"), ServiceInfo("cart"))
        connection = connect(fake, services=services)
        tracker = connection.tracker
        created = [
            tracker.create_ticket(build_new_ticket(tracker, f"KeyError in {name}", labels=(name,), service=name))
            for name in ("pay", "cart")
        ]
        ids = [f"{key}-1", f"{fake_class.prefix}2"]
        assert [(ticket.id, ticket.labels) for ticket in created] == [(ids[0], ("pay",)), (ids[1], ("cart",))]
        for results in (
            tracker.list_changes(None).tickets,
            tracker.list_changes(get_recent_time()).tickets,
            tracker.search(["KeyError"]),
        ):
            assert sorted(ticket.id for ticket in results) == sorted(ids)
        fake.close(ids[0])
        tracker.reopen(ids[0])
        assert (tracker.get_ticket(created[0].url).state, get_probe_failures(connection)) == ("open", {})
        # A ticket whose team or project was removed from the service map must not appear deleted.
        assert connect(fake).tracker.get_ticket(ids[0], existed=True).state == "moved"
        assert connect(fake).tracker.get_ticket(ids[0]) is None


def test_reopen_clears_closed_fields(fake, tracker):
    issue = fake.add_issue()
    fake.close(issue, fix_commit="c" * 40)
    tracker.reopen(issue["id"])
    ticket = tracker.get_ticket(issue["id"])
    assert (issue["state"], ticket.state, ticket.closed_at, ticket.fix_commit) == ("open", "open", None, None)


def test_distinguishes_transferred_from_deleted_tickets(fake, tracker):
    moved, deleted = fake.add_issue(body=MARKER), fake.add_issue(body=MARKER)
    fake.transfer(moved)
    fake.delete(deleted)
    assert (tracker.get_ticket(moved["id"]).id, tracker.get_ticket(moved["id"]).state) == (moved["id"], "moved")
    assert tracker.get_ticket(deleted["id"]) is None
    assert [ticket for ticket in tracker.list_changes(None).tickets if ticket.state != "moved"] == []


def test_board_state_is_unchanged_unless_configured(fake, tracker):
    tracker.set_board_state(fake.add_issue()["id"], "in_progress")
    tracker.reset_board_state(fake.issues[0]["id"])
    assert fake.writes == []


@pytest.mark.parametrize(("fake_class", "initial_status"), [(FakeLinear, "Todo"), (FakeJira, "To Do")])
def test_resets_board_state_unless_user_changed_it(fake_class, initial_status):
    with fake_class() as fake:
        tracker = connect(fake, options={f"{SKILLS[fake_class].id}-state-in-progress": "In Progress"}).tracker
        unchanged, moved, closed = issues = [fake.add_issue() for _ in range(3)]
        for issue in issues:
            tracker.set_board_state(issue["id"], "in_progress")
        fake.edit(moved, status="In Review")
        fake.close(closed)
        for issue in issues:
            tracker.reset_board_state(issue["id"])
        assert (unchanged["status"], moved["status"], closed["state"]) == (initial_status, "In Review", "closed")


@pytest.mark.parametrize(
    "response", [DROP, Response("Bad gateway", 502), Response("<html>", 200)], ids=["drop", "502", "html"]
)
def test_indeterminate_write_is_not_retried(fake, tracker, response):
    fail_writes(fake, response, after=True)
    with pytest.raises(IndeterminateWriteError):
        tracker.create_ticket(build_new_ticket(tracker))
    (ticket,) = tracker.list_changes(get_recent_time()).tickets
    with pytest.raises(IndeterminateWriteError):
        tracker.add_comment(ticket.id, append_marker(tracker, "Seen again."))
    assert (len(fake.issues), len(fake.comments)) == (1, 1)


def test_rejected_write_is_not_indeterminate(fake, tracker):
    fake.read_only = True
    with pytest.raises(ServiceError, match=r"denied access.*check \S+-(token|key|email)") as exc_info:
        tracker.create_ticket(build_new_ticket(tracker))
    assert not isinstance(exc_info.value, IndeterminateWriteError)
    assert fake.issues == []


def test_rate_limited_write_honors_retry_after_and_succeeds_once(fake, tracker, delays):
    fake.fail(Response("Slow down", 429, {"retry-after": 7}), "POST", times=2)
    tracker.create_ticket(build_new_ticket(tracker))
    assert (delays, len(fake.issues)) == ([7, 7], 1)


def test_retry_delay_beyond_deadline_raises(fake, tracker):
    fake.fail(Response("Slow down", 429, {"retry-after": 3600}))
    with pytest.raises(DeadlineError, match="3600 s"):
        tracker.list_changes(None)


def test_retries_transient_error(fake, tracker):
    fake.add_issue(body=MARKER)
    fake.fail(Response("Unavailable", 503), times=1)
    fake.fail(DROP, times=1)
    assert len(tracker.list_changes(None).tickets) == 1


READ_OPERATIONS = {
    "changes": lambda tracker: tracker.list_changes(None),
    "get": lambda tracker: tracker.get_ticket("1"),
    "search": lambda tracker: tracker.search(["cart"]),
}


@pytest.mark.parametrize("read", READ_OPERATIONS)
@pytest.mark.parametrize(
    "response",
    [
        *(Response("No", status) for status in (401, 403, 404, 429, 500)),
        Response("<html>Sign in</html>"),
        Response({}),
        DROP,
    ],
    ids=["401", "403", "404", "429", "500", "html", "other-json", "drop"],
)
def test_failed_read_raises_instead_of_returning_empty(fake, tracker, read, response):
    fake.fail(response)
    with pytest.raises(TriageError):
        READ_OPERATIONS[read](tracker)


@pytest.mark.parametrize("read", READ_OPERATIONS)
def test_invalid_token_error_names_option_but_not_value(fake, read):
    tracker, token = connect(fake).tracker, fake.token
    fake.token = "another"
    with pytest.raises(ServiceError, match=r"rejected the credential.*_(TOKEN|KEY)") as exc_info:
        READ_OPERATIONS[read](tracker)
    assert token not in str(exc_info.value)


def test_an_echoed_token_is_redacted(fake, tracker):
    fake.fail(Response(f"Cannot parse {fake.token}", 422))
    with pytest.raises(ServiceError, match="Cannot parse") as exc_info:
        tracker.list_changes(None)
    assert fake.token not in str(exc_info.value)


def test_error_on_later_page_raises(fake, tracker):
    for _ in range(150):
        fake.add_issue(body=MARKER)
    page_tokens = (b"page=2", b"nextPageToken", b"startAt=50", b'"100"')
    fake.fail(
        lambda r: (
            Response("No", 500)
            if any(page_token in r.query_string.encode() + r.body for page_token in page_tokens)
            else None
        )
    )
    with pytest.raises(ServiceError, match="500"):
        tracker.list_changes(None)


def test_unresponsive_service_times_out_at_deadline(fake):
    fake.fail(DROP, delay=2)
    with pytest.raises(DeadlineError):
        connect(fake, timeout=0.2).tracker.list_changes(None)


@pytest.mark.parametrize("status", [301, 307])
def test_cross_host_redirect_is_not_followed(fake, tracker, status):
    with FakeService() as other:
        fake.fail(Response("", status, {"location": f"{other.url}/elsewhere"}))
        for operation in (*READ_OPERATIONS.values(), lambda tracker: tracker.create_ticket(build_new_ticket(tracker))):
            with pytest.raises(ServiceError):
                operation(tracker)
        assert other.requests == []


def test_probes_pass_without_side_effects(fake):
    fake.add_issue()
    before = json.dumps([fake.issues[0][name] for name in ("state", "updated_at")])
    assert all(probe.run() for probe in connect(fake).probes)
    assert json.dumps([issue[name] for issue in fake.issues for name in ("state", "updated_at")]) == before
    assert fake.comments == fake.pull_requests == []


@pytest.mark.parametrize(
    "response", [Response("No", 401), Response({}), Response("<html>")], ids=["401", "json", "html"]
)
def test_every_probe_fails_on_invalid_response(fake, response):
    fake.fail(response)
    for probe in connect(fake).probes:
        with pytest.raises(ServiceError):
            probe.run()


def test_probe_detects_read_only_token(fake):
    fake.read_only = True
    with pytest.raises(ServiceError, match=r"issues: write|api scope|Write permissions|CREATE_ISSUES"):
        for probe in connect(fake).probes:
            probe.run()
