"""Measures the cost of a sweep against the fake services and a scripted model: python -m benchmarks.sweeps"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click

from tests.e2e import agent_only
from tests.e2e.environment import open_environment
from tests.fakes import contracts
from tests.memory.large_document import build_large_document
from tests.support import ROOT, SWENY
from triage.domain.clock import now
from triage.features.reviews.policy import TIMESTAMP_MARGIN
from triage.memory import encoding

LARGE_TICKET_COUNT = 5000
# A child inherits its parent's peak memory, so a minimal parent starts the command and reports its usage.
_MEASURE_SCRIPT = """
import os, sys, time
started = time.monotonic()
quiet = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_WRONLY, 0) for stream in (1, 2)]
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet), 0)
print(status, time.monotonic() - started, usage.ru_maxrss / 1024)
"""


def prepare_idle(e2e):
    e2e.sweep_in_process(env={"SWENY_MEMORY": "git"})
    e2e.sweep_in_process()


def prepare_known_errors(e2e):
    for name in ("load", "save", "send"):
        e2e.log_error(name)
    prepare_idle(e2e)


def prepare_new_bug(e2e):
    prepare_idle(e2e)
    e2e.log_bug()


def prepare_open_pr(e2e):
    e2e.log_bug()
    e2e.sweep_in_process()
    time.sleep(TIMESTAMP_MARGIN.total_seconds())
    e2e.sweep_in_process()  # reads the new PR in full


def prepare_many_tickets(e2e):
    (path := e2e.repo / ".sweny/output/memory.json").parent.mkdir(parents=True)
    path.write_text(
        encoding.encode_document(encoding.serialize_document(build_large_document(LARGE_TICKET_COUNT, now())))
    )
    e2e.sweep_in_process()


def build_cli_command(e2e):
    return [SWENY, "triage"], e2e.repo, e2e.env


def build_action_command(e2e):
    workspace = e2e.clone()
    return [sys.executable, str(ROOT / "entrypoint.py")], workspace, e2e.build_job_env(workspace)


def build_baseline_command(e2e):
    tickets = [issue["id"] for issue in e2e.github.issues]
    agent_only.install_script(
        e2e,
        agent_only.build_new_bug_replies()
        if e2e.datadog.series and not tickets
        else agent_only.build_duplicate_replies(tickets),
    )
    return [SWENY, "workflow", "run", str(ROOT / "examples/agent-only.yml")], e2e.repo, e2e.env


SWEEPS = {
    "Idle": prepare_idle,
    "Three known errors": prepare_known_errors,
    "One new bug, through to a PR": prepare_new_bug,
}
# These store memory in a file, so they run only through the CLI.
SWEEPS_WITH_CASES = {
    "Idle, with one PR open": prepare_open_pr,
    f"Idle, with {LARGE_TICKET_COUNT:,} tickets": prepare_many_tickets,
}
ENTRY_POINTS = {
    "`sweny triage`": build_cli_command,
    "The Action's entry point": build_action_command,
    "`examples/agent-only.yml`": build_baseline_command,
}


def measure_sweep(prepare, build_command):
    with tempfile.TemporaryDirectory() as temp_directory, open_environment(Path(temp_directory)) as e2e:
        e2e.env["SWENY_SANDBOX"] = "bubblewrap"
        prepare(e2e)
        arguments, directory, variables = build_command(e2e)
        for fake in (e2e.model, e2e.github):
            fake.requests.clear()
        env = {"PATH": os.environ["PATH"], "HOME": temp_directory} | variables
        runner = [sys.executable, "-SIc", _MEASURE_SCRIPT, *arguments]
        status, seconds, memory = subprocess.check_output(runner, cwd=directory, env=env, text=True).split()
        expected_pr_count = 1 if prepare in (prepare_new_bug, prepare_open_pr) else 0
        assert status == "0" and len(e2e.github.pull_requests) == expected_pr_count, (
            "unexpected exit status or PR count"
        )
        counts = len(e2e.model.requests), e2e.model.request_bytes, len(e2e.github.requests)
        return *counts, float(seconds), float(memory)


def measure_row(sweep, prepare, name, build_command, runs):
    metrics = zip(*(measure_sweep(prepare, build_command) for _ in range(runs)), strict=True)
    requests, size, calls, seconds, memory = map(statistics.median_low, metrics)
    return f"| {sweep} | {name} | {requests} | {size:,} | {calls} | {seconds:.2f} s | {memory:.0f} MiB |"


@click.command()
@click.option("--runs", default=5, help="The number of runs to take the median of.")
def main(runs):
    for name in set(os.environ) - {"PATH"}:
        del os.environ[name]
    contracts._load_contract = lambda name: None  # contract validation would be included in the measured time
    click.echo("| Sweep | Run by | Model requests | Request bytes | GitHub calls | Wall time | Peak memory |")
    click.echo("|---|---|--:|--:|--:|--:|--:|")
    for sweep, prepare in SWEEPS.items():
        for name, build_command in ENTRY_POINTS.items():
            click.echo(measure_row(sweep, prepare, name, build_command, runs))
    for sweep, prepare in SWEEPS_WITH_CASES.items():
        click.echo(measure_row(sweep, prepare, "`sweny triage`", build_cli_command, runs))
    packed_memory = encoding.encode_document(
        encoding.serialize_document(build_large_document(LARGE_TICKET_COUNT, now()))
    )
    click.echo(f"\nMemory with {LARGE_TICKET_COUNT:,} finished cases: {len(packed_memory):,} bytes")


if __name__ == "__main__":
    main()
