"""The daily cap's rule, and the reservations of runs that share one memory."""

import random
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta

import pytest
import time_machine

from triage.agent.daily_cap import DailySpending, WithinDailyCap, check_daily_cap
from triage.domain.claims import InsufficientEvidence
from triage.domain.clock import Deadline
from triage.memory.cost_ledger import DailyCostLedger
from triage.memory.stores import FileStore
from triage.memory.transaction import Memory

MONDAY = date(2031, 3, 3)
SPENDING = DailySpending(MONDAY, cap=25, total=22, run_reserved=2, run_spent=1)


@pytest.mark.parametrize(
    ("max_cost", "expected_reservation"),
    [(1, 0), (2, 1.75), (3.5, 2.5)],
    ids=["already reserved", "with headroom", "no capacity for headroom"],
)
def test_request_reserves_only_the_shortfall(max_cost, expected_reservation):
    assert check_daily_cap(SPENDING, max_cost) == WithinDailyCap(expected_reservation)


def test_a_request_over_the_cap_is_rejected():
    assert "$21.00 is spent or reserved): wait until Tuesday" in check_daily_cap(SPENDING, 4).reason


def test_save_failure_rejects_only_unreserved_cost():
    spending = replace(SPENDING, save_failure="The disk is full.")
    assert check_daily_cap(spending, 1) == WithinDailyCap(0)
    assert "The disk is full." in check_daily_cap(spending, 2).reason


@pytest.fixture
def clock():
    with time_machine.travel(datetime(2031, 3, 3, 23, 59, tzinfo=UTC), tick=False) as traveller:
        yield traveller


@pytest.fixture
def start_run(tmp_path, clock):
    def start(store_type=FileStore):
        memory = Memory(store_type(tmp_path, Deadline(60)), print, writable=True)
        memory.load()
        return DailyCostLedger(memory, daily_cap=10), memory

    return start


def test_only_one_of_two_runs_reserves_the_remainder_of_a_new_memory(start_run):
    (first, _), (second, _) = start_run(), start_run()
    assert first.reserve_cost(6) and not second.reserve_cost(6)
    assert isinstance(second.check_cost(6), InsufficientEvidence)


def test_a_request_counts_against_the_day_on_which_it_was_sent(start_run, clock):
    spending, memory = start_run()
    assert spending.reserve_cost(4)
    clock.shift(timedelta(minutes=2))
    spending.record_cost(3)
    assert spending.reserve_cost(1)
    assert start_run()[1].document.spending == {MONDAY: 5, date(2031, 3, 4): 1.25}
    spending.record_cost(0.5)
    spending.settle_reservations()
    assert memory.document.spending == {MONDAY: 3, date(2031, 3, 4): 0.5}


def test_a_reservation_that_loses_every_race_is_cancelled(start_run):
    class ContendedStore(FileStore):
        def compare_and_swap(self, text):
            return False

    spending, memory = start_run(ContendedStore)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("triage.memory.transaction._BACKOFF_STEP_SECONDS", 0)
        assert not spending.reserve_cost(1)
    assert "kept changing memory" in spending.check_cost(1).reason
    assert not memory.document.spending


@pytest.mark.parametrize("seed", range(10))
def test_interleaved_and_killed_runs_never_exceed_the_cap(start_run, seed):
    rng = random.Random(seed)
    runs = [start_run() for _ in range(4)]
    total_cost = 0
    for _ in range(60):
        index = rng.randrange(len(runs))
        spending, memory = runs[index]
        max_cost = rng.uniform(0.1, 2)
        if spending.reserve_cost(max_cost):
            cost = rng.uniform(0, max_cost)
            spending.record_cost(cost)
            total_cost += cost
        if rng.random() < 0.3:
            if rng.random() < 0.8:  # otherwise the run is killed
                spending.settle_reservations()
                memory.save()
            runs[index] = start_run()
    assert 4 < total_cost <= 10
