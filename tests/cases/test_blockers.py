"""Every state that suppresses or delays work has a reason and an exit condition."""

from datetime import UTC, datetime, timedelta
from typing import get_args

import pytest

from triage.cases.blockers import BlockerEvidence, find_blocker
from triage.cases.duplicates import is_untracked_past_deadline
from triage.domain.events import Group
from triage.memory.schema import Case, Fix, FixLimits, IndexedTicket, Stage
from triage.memory.ticket_index import resolve_original

NOW = datetime(2031, 3, 3, 9, tzinfo=UTC)
DAY = timedelta(days=1)
LIMITS = FixLimits(writes_fixes=True, max_open_prs=2, max_daily_cost_usd=25)


def build_ticket(stage="fix_owed", fix=None, **fields):
    return IndexedTicket(case=Case(stage=stage, fix=fix or Fix()), linked_at={"a" * 16: NOW}, **fields)


@pytest.mark.parametrize("stage", sorted(set(get_args(Stage)) - {"confirmed", "unconfirmed"}))
@pytest.mark.parametrize("state", ["open", "dismissed", "moved", "deleted"])
def test_every_unfinished_stage_has_an_exit_condition(stage, state):
    blocker = find_blocker(BlockerEvidence(build_ticket(stage, state=state), NOW, LIMITS))
    assert blocker.reason and blocker.exit_condition.endswith(".")


@pytest.mark.parametrize(
    ("ticket", "evidence", "expected_text"),
    [
        (build_ticket(), {"open_prs": ("#2",)}, "The next sweep attempts it"),
        (build_ticket(), {"open_prs": ("#2", "#4")}, "`max-open-prs` is 2, reached by #2, #4"),
        (build_ticket("pushed"), {"open_prs": ("#2", "#4")}, "The next sweep attempts it"),
        (build_ticket(), {"limits": LIMITS.model_copy(update={"writes_fixes": False})}, "Set a model's key"),
        (build_ticket(), {"spent_today_usd": 24.5}, "resets at midnight UTC"),
        (build_ticket(), {"fixes_ahead": ("#5", "#6")}, "#5 is first in the queue"),
        (build_ticket(fix=Fix(next_try=NOW + DAY)), {}, "from 2031-03-04 09:00 UTC"),
        (build_ticket(fix=Fix(next_try=NOW - DAY)), {}, "The next sweep attempts it"),
        (build_ticket(ignored_until=NOW + DAY, directed_at=NOW), {}, "ends at 2031-03-04 09:00 UTC"),
        (build_ticket("merged", state="fixed", locked=True), {}, "unlock"),
        (build_ticket("back"), {}, "a maintainer: the error recurred after their fix"),
        (build_ticket(state="dismissed", is_duplicate=True), {"original": "#9"}, "#9 gets the +1s"),
        (build_ticket(state="dismissed", is_duplicate=True, closed_at=NOW), {}, "From 2031-03-10 09:00 UTC"),
    ],
)
def test_the_blocker_names_its_cause(ticket, evidence, expected_text):
    blocker = find_blocker(BlockerEvidence(ticket, NOW, **({"limits": LIMITS} | evidence)))
    assert expected_text in blocker.describe()


@pytest.mark.parametrize("ticket", [build_ticket("confirmed"), build_ticket(state="closed")])
def test_a_finished_ticket_has_no_blocker(ticket):
    assert find_blocker(BlockerEvidence(ticket, NOW, LIMITS)) is None


@pytest.mark.parametrize(
    ("originals", "expected_ticket"),
    [
        ({"#1": "#2", "#2": "#3", "#3": ""}, "#3"),
        ({"#1": "#2", "#2": "#3", "#3": "#2"}, "#1"),
        ({"#1": "#1"}, "#1"),
        ({"#1": "#404"}, "#1"),
    ],
)
def test_a_chain_of_duplicates_resolves_to_its_end(originals, expected_ticket):
    tickets = {ticket: IndexedTicket(duplicate_of=original) for ticket, original in originals.items()}
    assert resolve_original("#1", tickets, NOW) == expected_ticket


def test_ignored_duplicate_suppresses_its_error():
    duplicate = IndexedTicket(is_duplicate=True, duplicate_of="#2", closed_at=NOW - 30 * DAY, ignored_until=NOW + DAY)
    tickets = {"#1": duplicate, "#2": IndexedTicket()}
    assert resolve_original("#1", tickets, NOW) == "#1"
    assert not is_untracked_past_deadline(duplicate, Group(("a" * 16,), "KeyError", 1, last_seen=NOW), NOW)
    assert resolve_original("#1", tickets, NOW + DAY) == "#2"
