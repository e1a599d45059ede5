"""Tests the gate's caps and idempotent writes, with the local tracker and no workflow."""

from contextlib import ExitStack

import pytest

from tests.fakes.linear import FakeLinear
from triage.cases import transitions
from triage.domain.run_log import RunLog
from triage.memory.schema import Case
from triage.outputs.requests import CommentRequest, IssueRequest, PullRequestRequest, ReopenRequest
from triage.settings import load_settings
from triage.startup import Startup

CAPS = {"issue": 30, "comment": 2, "issue_state": 1, "pr": 1}


@pytest.fixture
def open_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ExitStack() as cleanup:
        yield lambda **flags: Startup(load_settings(flags), RunLog(), cleanup).build_run_context()


def build_issue_request(number, **fields):
    return IssueRequest(f"Bug {number}", "It broke.", (f"{number:016x}",), **fields)


def submit_requests(run, *requests, caps=CAPS):
    return [result.status for result in run.gate.execute_requests("node", caps, requests)]


def test_enforces_node_cap_and_write_types(open_run):
    requests = build_issue_request(1), build_issue_request(2), CommentRequest("LOCAL-1", "Hello.")
    assert submit_requests(open_run(), *requests, caps={"issue": 1}) == ["filed", "refused", "refused"]


def test_enforces_run_cap(open_run):
    assert submit_requests(open_run(), *map(build_issue_request, range(26))) == ["filed"] * 25 + ["refused"]


def test_duplicate_issue_is_rejected_without_consuming_cap(open_run):
    assert submit_requests(open_run(), build_issue_request(1)) == ["filed"]
    assert submit_requests(open_run(), build_issue_request(1), build_issue_request(2), caps={"issue": 1}) == [
        "refused",
        "filed",
    ]


def test_repeated_idempotency_key_skips_comment_but_transitions_case(open_run):
    submit_requests(open_run(), build_issue_request(1))
    assert submit_requests(open_run(), CommentRequest("LOCAL-1", "None in 26 hours.", idempotency_key="a" * 16)) == [
        "filed"
    ]
    run = open_run()
    duplicate_request = CommentRequest(
        "LOCAL-1", "None in 27 hours.", idempotency_key="a" * 16, events=(transitions.record_confirmation,)
    )
    assert (
        submit_requests(run, duplicate_request) == ["refused"]
        and run.ticket_index.cases["LOCAL-1"].stage == "confirmed"
    )


def test_case_is_recovered_after_kill_during_ticket_creation(open_run, monkeypatch):
    killed_run = open_run()
    create = killed_run.ticket_index.tracker.create_ticket

    def create_and_exit(new_ticket):
        create(new_ticket)
        monkeypatch.setattr(killed_run.ticket_index.memory, "save", lambda: False)
        raise SystemExit

    monkeypatch.setattr(killed_run.ticket_index.tracker, "create_ticket", create_and_exit)
    with pytest.raises(SystemExit):
        submit_requests(killed_run, build_issue_request(1, case=Case(stage="fix_owed")))
    next_index = open_run().ticket_index
    next_index.refresh()
    assert next_index.cases["LOCAL-1"].stage == "fix_owed"


def test_rejects_invalid_writes(open_run):
    run = open_run()
    requests = (
        build_issue_request(1),
        ReopenRequest("LOCAL-1"),
        CommentRequest("LOCAL-9", "Hello."),
        PullRequestRequest("A fix", ""),
    )
    assert submit_requests(run, *requests) == ["filed", "refused", "refused", "refused"]


def test_staged_write_creates_no_files(open_run, tmp_path):
    assert submit_requests(open_run(stage=True), build_issue_request(1), build_issue_request(1)) == [
        "staged",
        "refused",
    ]
    assert not any(tmp_path.iterdir())


def test_a_paragraph_is_added_once_although_the_tracker_rewrites_it(open_run, monkeypatch):
    with FakeLinear() as linear:
        for name, value in linear.env.items():
            monkeypatch.setenv(name, value)
        run = open_run(agent="none")
        assert submit_requests(run, build_issue_request(1)) == ["filed"]
        for operator in ("<", "<", ">"):
            run.gate.append_to_body("ENG-1", f"**Correction:**\n\n- _Only_ when rows[0] {operator} 1 in cart.py.")
        assert linear.find_issue(1)["body"].count("Correction") == 2


@pytest.mark.parametrize(
    ("stage", "allowed", "expected_calls"),
    [
        (False, ("pr", "comment"), ["set_board_state", "reset_board_state", "update_body"]),
        (False, ("pr",), ["set_board_state", "reset_board_state"]),
        (False, ("comment",), ["update_body"]),
        (True, ("pr", "comment"), []),
    ],
)
def test_ticket_edits_respect_previews_and_allowed_outputs(stage, allowed, expected_calls, open_run, monkeypatch):
    assert submit_requests(open_run(), build_issue_request(1)) == ["filed"]
    run = open_run(stage=stage)
    run.ticket_index.refresh()
    run.gate.restrict_writes(1, allowed)
    calls = []
    for method in ("set_board_state", "reset_board_state", "update_body"):
        monkeypatch.setattr(run.ticket_index.tracker, method, lambda *_, method=method: calls.append(method))
    run.gate.mark_in_progress("LOCAL-1")
    run.gate.clear_in_progress("LOCAL-1")
    run.gate.append_to_body("LOCAL-1", "A note.")
    assert calls == expected_calls
    assert run.gate.remaining_writes == 1
