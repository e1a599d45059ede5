"""Errors whose stacks are read differently since rules version 2 keep the tickets that version 1 filed."""

import json
from pathlib import Path

import pytest

from tests.e2e.environment import get_past_time
from tests.fakes.sentry import FakeSentry
from tests.sources.test_sentry_stacks import GO_PANIC, JAVA_FILES, NODE_DISPOSAL, PYTHON_MESSAGE, build_java_event

STORED_PATH = Path(__file__).with_name("stored") / "stacks-1.json"
SENTRY_EVENTS = [build_java_event(), build_java_event("com.shop.Checkout"), GO_PANIC, PYTHON_MESSAGE, NODE_DISPOSAL]


def set_up_sources(e2e, logs):
    """Add the events and `logs` (text by file name), and return the arguments of a sweep that reads them."""
    e2e.remove_fakes(e2e.datadog)
    e2e.push(dict.fromkeys(JAVA_FILES, "\n" * 20))
    sentry = e2e.add_fake(FakeSentry())
    for index, event in enumerate(SENTRY_EVENTS):
        sentry.add_sdk_event(event, service=f"service-{index}", count=3, time=get_past_time(minutes=1))
    log_path = e2e.directory / "job.log"
    log_path.write_text("".join(logs.values()) * 2)
    return ["--observability-provider", "sentry,file", "--log-file", str(log_path)]


@pytest.mark.slow
@pytest.mark.parametrize("keeps_memory", [True, False])
def test_upgrade_files_no_duplicate_ticket(e2e, advance_clock, keeps_memory):
    stored = json.loads(STORED_PATH.read_text())  # written by release 591ed18; never edit it
    arguments = set_up_sources(e2e, stored["logs"])
    for issue in stored["issues"]:
        e2e.github.add_issue(**issue, author="us", updated_at=issue["created_at"])
    if keeps_memory:
        (memory_path := e2e.repo / ".sweny/output/memory.json").parent.mkdir(parents=True)
        memory_path.write_text(json.dumps(stored["memory"]))
    for _ in range(2):
        advance_clock(minutes=10)
        sweep = e2e.sweep_in_process(*arguments)
        groups = sweep.get_node_data("gather")["groups"]
        assert sweep.requests == 0
        assert [group["group"]["title"] for group in groups if not group["ticket"]] == []
        assert len(groups) > len(SENTRY_EVENTS)
        assert len(e2e.github.issues) == len(stored["issues"])
