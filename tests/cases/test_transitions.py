"""The events of a case, and the rule that nothing else changes its stage."""

import ast

import pytest

from tests.cases.test_policy import get_time
from tests.support import ROOT
from triage.cases import transitions
from triage.domain.tickets import PullRequest, Ticket
from triage.memory.schema import Case, Fix, PendingNotification


def sets_stage(node):
    match node:
        case ast.Attribute(attr="stage", ctx=ast.Store()) | ast.Attribute(attr="_enter_stage"):
            return True
        case ast.alias(name="_enter_stage"):
            return True
        case ast.Call(func=ast.Name(id="setattr"), args=[_, ast.Constant(value="stage"), _]):
            return True
        case ast.Call(func=ast.Name(id="Case") | ast.Attribute(attr="Case"), keywords=keywords):
            return any(keyword.arg == "stage" for keyword in keywords)
        case ast.keyword(arg="update", value=ast.Dict(keys=keys)):
            return any(isinstance(key, ast.Constant) and key.value == "stage" for key in keys)
    return False


def has_stage_assignment(source):
    return "stage" in source and any(map(sets_stage, ast.walk(ast.parse(source))))


def test_only_the_transitions_module_sets_a_stage():
    modules = [path for path in (ROOT / "triage").rglob("*.py") if has_stage_assignment(path.read_text())]
    assert modules == [ROOT / "triage/cases/transitions.py"]


@pytest.mark.parametrize(
    "source",
    [
        "case.stage = 'open'",
        "case.stage, case.fix = 'open', fix",
        "setattr(case, 'stage', 'open')",
        "Case(stage='merged')",
        "case.model_copy(update={'stage': 'open'})",
        "transitions._enter_stage(case, 'open', timestamp)",
        "from triage.cases.transitions import _enter_stage",
    ],
)
def test_stage_assignment_is_detected(source):
    assert has_stage_assignment(source)


@pytest.mark.parametrize(("merge_hour", "expected"), [(1, (get_time(2), "b9aaf7f")), (50, (None, ""))])
def test_later_fix_does_not_inherit_the_deployment_of_the_previous_one(merge_hour, expected):
    case = Case(fix=Fix(merged_at=get_time(1), deployed_at=get_time(2), release="b9aaf7f"))
    transitions.record_merge(case, get_time(merge_hour), "9d0aa90")
    assert (case.fix.deployed_at, case.fix.release) == expected


@pytest.mark.parametrize(("stage", "expected"), [("merged", True), ("back", True), ("fix_owed", False)])
def test_events_change_the_stage_unless_the_case_is_in_their_last_one(stage, expected):
    case = Case(stage=stage)
    events = [transitions.record_recurrence, transitions.record_fix_planned]
    assert transitions.is_stage_changed_by(case, events) is expected
    assert case == Case(stage=stage)


@pytest.mark.parametrize(
    ("stage", "kind", "event"),
    [
        ("in_review", "pr", transitions.record_decline),
        ("in_review", "pr", lambda case, timestamp: transitions.record_merge(case, timestamp, "9d0aa90")),
        ("confirmed", "confirmed", transitions.record_recurrence),
    ],
)
def test_undelivered_notification_is_dropped_with_the_stage_that_it_describes(stage, kind, event):
    pending = PendingNotification(since=get_time(0))
    case = Case(stage=stage, pending_notifications={kind: pending, "issue": pending})
    event(case, get_time(1))
    assert list(case.pending_notifications) == ["issue"]


MERGED_PR = PullRequest("#2", "", "Fix", "sweny/1", "merged", merged_at=get_time(1))
FIXED_TICKET = Ticket("#1", "", "Bug", "", state="fixed", closed_at=get_time(1))


@pytest.mark.parametrize(
    ("initial_case", "event", "args"),
    [
        (Case(stage="in_review", fix=Fix(pull_request_id="#2")), transitions.record_poll_result, ("#2", MERGED_PR)),
        (Case(), transitions.record_adoption, ([(MERGED_PR, [])],)),
        (Case(), transitions.record_closing, (FIXED_TICKET,)),
    ],
)
def test_replayed_merge_keeps_the_next_pr_of_a_concurrent_run(initial_case, event, args):
    case = initial_case.model_copy(deep=True)
    event(case, get_time(2), *args)
    assert case.stage == "merged"
    transitions.record_recurrence(case, get_time(2))
    transitions.record_fix_planned(case, get_time(2))
    transitions.record_pull_request(case, get_time(2), PullRequest("#3", "", "Fix", "sweny/1-2"))

    event(case, get_time(2), *args)
    assert (case.stage, case.fix.pull_request_id) == ("in_review", "#3")
