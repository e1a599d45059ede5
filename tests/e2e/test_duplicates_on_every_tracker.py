"""Deduplication on the trackers other than GitHub."""

import re
import threading

import pytest

from tests.e2e.environment import wait_for_run
from tests.fakes.gitlab import FakeGitLab
from tests.fakes.jira import FakeJira
from tests.fakes.linear import FakeLinear
from tests.fakes.server import DROP, Response
from tests.fakes.tracker_state import format_now

pytestmark = pytest.mark.slow

FAKES = {"linear": FakeLinear, "jira": FakeJira, "gitlab": FakeGitLab}


class FileTrackerDriver:
    """Edits the local tracker's files as a user would, with the interface of the fake trackers."""

    def __init__(self, directory):
        self.directory = directory

    @property
    def issues(self):
        return sorted(self.directory.glob("*.md"))

    @property
    def comments(self):
        return [line for path in self.issues for line in re.findall("(?m)^## Comment at", path.read_text())]

    def add_issue(self, title):
        self.directory.mkdir(parents=True)
        (self.directory / "LOCAL-1.md").write_text(f"---\ntitle: {title}\nstate: open\n---\n\nSeen by support.\n")
        return {"id": "LOCAL-1"}

    def close(self, number, reason="closed"):
        path = self.directory / f"LOCAL-{number}.md"
        text = re.sub(r"(?m)^closed:.*\n", "", path.read_text())
        path.write_text(re.sub(r"(?m)^state:.*", f"state: {reason}\nclosed: {format_now()}", text))

    def close_as_duplicate(self, number, original):
        self.close(number, f"duplicate\nduplicate_of: {original['id']}")

    def delete(self, number):
        (self.directory / f"LOCAL-{number}.md").unlink()


@pytest.fixture(params=[*FAKES, "file"])
def tracker(request, e2e):
    e2e.env |= {"SWENY_ISSUE_TRACKER_PROVIDER": request.param, "SWENY_SOURCE_CONTROL_PROVIDER": "github"}
    e2e.log_error("load")
    yield (
        e2e.add_fake(FAKES[request.param]())
        if request.param in FAKES
        else FileTrackerDriver(e2e.repo / ".sweny/output/issues")
    )
    assert not e2e.github.issues


def delete_memory(e2e):
    (e2e.repo / ".sweny/output/memory.json").unlink()


@pytest.mark.parametrize("memory", ["kept", "lost"])
def test_ticket_lifecycle(advance_clock, e2e, tracker, memory):
    def log_and_sweep(**duration):
        advance_clock(**duration)
        if memory == "lost":
            delete_memory(e2e)
        e2e.log_error("load")
        return [write["type"] for write in e2e.sweep_in_process().list_writes()]

    e2e.sweep_in_process()
    assert [log_and_sweep(minutes=15), log_and_sweep(minutes=15)] == [["comment"], []]
    tracker.close(1)
    assert [log_and_sweep(hours=25), log_and_sweep(minutes=15)] == [["issue_state", "comment"], []]
    tracker.close(1, "not_planned")
    assert log_and_sweep(days=7, hours=1) == [] and len(tracker.issues) == len(e2e.model.requests) == 1


def test_match_to_user_ticket_survives_memory_loss(e2e, tracker):
    user_ticket = tracker.add_issue("ValueError in load")
    e2e.script.judge = lambda text: {"is_duplicate": True, "duplicate_of": user_ticket["id"]}
    e2e.sweep_in_process()
    delete_memory(e2e)
    assert e2e.sweep_in_process().requests == 0 and len(tracker.issues) == len(tracker.comments) == 1


def test_the_original_of_a_duplicate_is_reopened_when_the_error_continues(advance_clock, e2e, tracker):
    original = tracker.add_issue("Loading fails")
    e2e.sweep_in_process()
    tracker.close_as_duplicate(2, original)
    advance_clock(hours=1)
    e2e.sweep_in_process()
    tracker.close(1)
    advance_clock(hours=25)
    e2e.log_error("load")
    assert [write["identifier"] for write in e2e.sweep_in_process().list_writes("issue_state")] == [original["id"]]
    assert len(tracker.issues) == 2


def test_a_deleted_ticket_is_filed_again_once(advance_clock, e2e, tracker):
    e2e.sweep_in_process()
    tracker.delete(1)
    advance_clock(minutes=15)
    e2e.log_error("load")
    assert [len(e2e.sweep_in_process().list_writes("issue")) for _ in range(2)] == [1, 0] and len(tracker.issues) == 1


@pytest.mark.parametrize("tracker", FAKES, indirect=True)
@pytest.mark.parametrize("response", [DROP, Response("Bad gateway", 502)], ids=["dropped", "502"])
def test_lost_responses_do_not_duplicate_writes(advance_clock, e2e, tracker, response):
    tracker.fail(
        lambda request: response if tracker.is_write(request) and b"sweny:v1" in request.body else None, after=True
    )
    assert len(e2e.sweep_in_process().list_writes("issue")) == 1
    advance_clock(minutes=15)
    e2e.log_error("load")
    assert len(e2e.sweep_in_process().list_writes("comment")) == len(tracker.issues) == len(tracker.comments) == 1


def test_concurrent_sweeps_file_one_ticket(e2e, tracker):
    tracker.search_lags = True
    barrier = threading.Barrier(2, timeout=120)
    e2e.model.fail(lambda request: barrier.wait() * 0 or None, times=2)
    for sweep in [e2e.start_command("triage") for _ in range(2)]:
        wait_for_run(sweep).assert_exit(0)
    assert len(tracker.issues) == 1 and not tracker.comments
