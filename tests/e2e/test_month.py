"""A seeded month in which everything fails at some time, every statement is true, and no bug is lost.

TEST_MONTH_SEEDS=0-499 runs that range of seeds, and TEST_MONTH_SEEDS=17 one seed.
"""

import os
import random

import pytest

from tests.e2e.month import invariants
from tests.e2e.month.oracle import Oracle
from tests.e2e.month.scenario import ROUND_COUNT, Scenario, create_truth
from tests.e2e.month.shortcuts import GitMemoryRef, apply_shortcuts, reduce_query_budget
from tests.e2e.month.sweeps import Sweeps
from tests.e2e.month.truth import BINDING_DAILY_CAP_USD

pytestmark = pytest.mark.slow

MEMORY_LOSS_ROUND = ROUND_COUNT - 5
RECOVERY_STEPS_DAYS = (1, 2, 2, 2, 2, 7, 7, 1)


def list_seeds():
    first, _, last = os.environ.get("TEST_MONTH_SEEDS", "0-2").partition("-")
    return range(int(first), int(last or first) + 1)


@pytest.mark.parametrize("seed", list_seeds())
def test_every_statement_is_true_and_no_bug_is_lost(e2e, advance_clock, monkeypatch, seed):
    # The moduli make seeds 0 to 2 cover each of these, and later seeds each combination.
    uses_shortcuts = seed % 125 != 2
    is_matrix = seed % 3 == 1
    has_burst = seed % 4 == 0
    daily_cap_usd = BINDING_DAILY_CAP_USD if seed % 7 in (1, 3, 5) else 100

    rng = random.Random(seed)
    memory_ref = apply_shortcuts(e2e, monkeypatch) if uses_shortcuts else GitMemoryRef(e2e)
    if has_burst and uses_shortcuts:
        reduce_query_budget(monkeypatch)
    truth = create_truth(rng, e2e.run_remote_git("rev-parse", "main"), daily_cap_usd)
    scenario = Scenario(e2e, advance_clock, rng, truth)
    sweeps = Sweeps(e2e, memory_ref, rng, truth, is_matrix=is_matrix)
    oracle = Oracle(truth, e2e.github, sweeps.jobs)
    burst_round = rng.randrange(ROUND_COUNT // 2) if has_burst else None

    def check_sweep(run_sweep):
        run_sweep()
        oracle.check_new_messages()
        invariants.check_after_sweep(truth, e2e.github)
        truth.failing_services.clear()

    check_sweep(sweeps.run_scheduled)
    for round_index in range(ROUND_COUNT):
        scenario.run_production(round_index, hours=1 if round_index == burst_round else rng.choice([0.25, 1, 9, 30]))
        if round_index == burst_round:
            scenario.log_burst()
        check_sweep(sweeps.run_with_random_fault)
        if round_index == MEMORY_LOSS_ROUND:
            check_sweep(sweeps.run_scheduled)  # an error that is deferred when memory is lost cannot be reported
            scenario.delete_memory(memory_ref)
        scenario.apply_random_events()
    for days in RECOVERY_STEPS_DAYS:
        scenario.deploy_to_production()
        scenario.run_production(ROUND_COUNT, hours=24 * days)
        check_sweep(sweeps.run_scheduled)
        scenario.merge_pull_requests(1 if days < 7 else 0)

    invariants.check_at_end(truth, e2e, oracle, sweeps.runs)
