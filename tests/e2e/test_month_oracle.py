"""The month simulation's oracle rejects false and unrecognized statements."""

import random

import pytest

from tests.e2e.month.oracle import Oracle
from tests.e2e.month.scenario import Scenario, create_truth
from tests.e2e.month.truth import FIXABLE_SERVICES

SERVICE = FIXABLE_SERVICES[1]
STOPPED = "The error has stopped: none in 30 hours since #2 was merged, where about 20 were expected."


@pytest.fixture
def check_comment(e2e, advance_clock):
    """Return a function that merges a fix, runs production for 30 hours, and checks a comment on the ticket."""
    rng = random.Random(0)
    truth = create_truth(rng, e2e.run_remote_git("rev-parse", "main"), 100)
    scenario = Scenario(e2e, advance_clock, rng, truth)
    truth.bugs[SERVICE].active_rounds = range(2)
    scenario.run_production(0, hours=9)
    ticket = e2e.github.add_issue(SERVICE, author="us")
    e2e.github.add_pull_request("fix", f"[#1] {SERVICE}")
    scenario.merge_pull_requests(1)

    def check(text, *, is_deployed=True, is_logging=True):
        if is_deployed:
            scenario.deploy_to_production()
        truth.bugs[SERVICE].is_logging = is_logging
        scenario.run_production(1, hours=30)
        e2e.github.add_comment(ticket, text, author="us")
        oracle = Oracle(truth, e2e.github, [])
        oracle.check_new_messages()
        return oracle.statements

    return check


def test_true_statement_passes(check_comment):
    assert [statement.check.__name__ for statement in check_comment(STOPPED)] == ["check_stopped"]


@pytest.mark.parametrize(("is_deployed", "is_logging"), [(False, True), (False, False), (True, False)])
def test_false_or_unsupported_statement_fails(check_comment, is_deployed, is_logging):
    with pytest.raises(AssertionError, match="False statement"):
        check_comment(STOPPED, is_deployed=is_deployed, is_logging=is_logging)


def test_unrecognized_sentence_after_a_true_one_fails(check_comment):
    with pytest.raises(AssertionError, match="Unrecognized statement 'All is well"):
        check_comment(f"{STOPPED} All is well.")
