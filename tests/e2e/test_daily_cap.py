"""`max-daily-cost-usd` across processes that share a git memory."""

import json

import pytest

from tests.e2e.environment import wait_for_run
from tests.e2e.test_models_cost import compute_cost, exhaust_output_tokens

pytestmark = pytest.mark.slow

MEMORY_PATH = "refs/sweny/memory:memory.json"


@pytest.fixture(autouse=True)
def use_git_memory(e2e):
    e2e.env["SWENY_MEMORY"] = "git"


def get_stored_spending(e2e):
    return sum(json.loads(e2e.run_remote_git("show", MEMORY_PATH)).get("spending", {}).values())


def test_concurrent_matrix_jobs_share_the_cap(e2e):
    services = ("cart", "search", "billing")
    for service in services:
        e2e.log_error(f"load_{service}", service=service)
    e2e.script.investigate = exhaust_output_tokens
    e2e.env["SWENY_MAX_DAILY_COST_USD"] = "3"
    clones = {service: e2e.clone() for service in services}
    jobs = [
        e2e.start_command("triage", "--json", "--service-filter", name, cwd=clone) for name, clone in clones.items()
    ]
    runs = [wait_for_run(job).assert_exit(1) for job in jobs]
    assert 2 < compute_cost(e2e.model) <= 3
    assert all("max-daily-cost-usd" in run.json["problems"][0] for run in runs)
    assert get_stored_spending(e2e) == pytest.approx(compute_cost(e2e.model), rel=0.01)


def test_first_request_of_killed_run_is_counted(e2e):
    e2e.log_error("load")
    job = None
    e2e.script.investigate = lambda turn: job.kill() or exhaust_output_tokens(turn)
    job = e2e.start_command("triage")
    wait_for_run(job)
    assert get_stored_spending(e2e) >= compute_cost(e2e.model) > 0


def test_no_request_is_sent_until_memory_can_be_saved(e2e):
    e2e.git.read_only = True
    e2e.log_error("load")
    (problem,) = e2e.sweep_in_process(code=1).json["problems"]
    assert "max-daily-cost-usd" in problem and "contents: write" in problem
    assert not e2e.model.requests
    e2e.git.read_only = False
    assert e2e.sweep_in_process().list_writes("issue")


def test_preview_respects_remaining_daily_budget_and_saves_nothing(e2e):
    e2e.log_error("load")
    e2e.script.investigate = exhaust_output_tokens
    e2e.sweep_in_process("--max-cost-usd", "0.5", code=1)
    stored_memory = e2e.run_remote_git("show", MEMORY_PATH)
    run = e2e.sweep_in_process("--stage", "--max-daily-cost-usd", "0.8", code=1)
    assert run.requests and compute_cost(e2e.model) <= 0.8
    assert e2e.run_remote_git("show", MEMORY_PATH) == stored_memory
