"""Each bug gets one ticket, despite repeated events, retries, crashes and concurrent runs."""

import json
import os
import re
import shutil
import signal
import threading
from collections import Counter

import pytest

from tests.e2e import app
from tests.e2e.environment import get_past_time, wait_for_run
from tests.e2e.scripted_model import make_finding, parse_groups, submit_findings
from tests.fakes.sentry import FakeSentry
from tests.fakes.server import DROP, Response

pytestmark = pytest.mark.slow

GIT_MEMORY_ENV = {"SWENY_MEMORY": "git"}
NO_MODEL_ENV = {"SWENY_AGENT": "none"}


def delete_memory(e2e):
    shutil.rmtree(e2e.repo / ".sweny")


def test_week_of_sweeps_files_each_bug_once_in_severity_order(e2e, advance_clock):
    severities = {app.make_word(n): ("medium", "critical", "high")[n % 3] for n in range(30)}
    e2e.script.judge = lambda text: next(
        {"title": f"{name} fails", "severity": severity}
        for name, severity in severities.items()
        if f"{name}.py" in text.partition("<candidate")[0]
    )
    arrivals = {0: range(13), 9: range(13, 15), 20: range(15, 16), 33: range(16, 29), 50: range(29, 30)}
    active_bugs, idle_count = [], 0
    for sweep in range(56):
        active_bugs += arrivals.get(sweep, ())
        for n in active_bugs[sweep % 2 :: 2] + list(arrivals.get(sweep, ())):
            e2e.log_error(app.make_word(n), message=f"order {sweep * 1009 + n} is bad", count=n + 1)
        run = e2e.sweep_in_process(env=GIT_MEMORY_ENV, cwd=e2e.clone())
        filed = [severities[write["title"].split()[0]] for write in run.list_writes("issue")]
        assert filed == sorted(filed) and len(filed) <= 10 and len(run.list_writes()) <= 25
        assert bool(run.requests) == bool(filed)
        idle_count += not run.requests
        advance_clock(hours=3)
    assert Counter(issue["title"] for issue in e2e.github.issues) == {f"{name} fails": 1 for name in severities}
    assert idle_count == 49
    assert max(len(e2e.github.get_issue_comments(issue)) for issue in e2e.github.issues) == 2


def test_low_and_matched_errors_cost_nothing_in_a_fresh_clone(e2e):
    e2e.github.add_issue("ValueError in load", "Seen by support.")
    e2e.log_error("load")
    e2e.log_error("probe", "LookupError")
    e2e.script.judge = lambda text: (
        {"severity": "low"} if "LookupError" in text else {"is_duplicate": True, "duplicate_of": "#1"}
    )
    assert e2e.run_action().requests == 1
    assert e2e.run_action().requests == 0
    assert len(e2e.github.issues) == len(e2e.github.comments) == 1


def test_match_to_user_ticket_survives_memory_loss(e2e):
    e2e.github.add_issue("ValueError in load", "Seen by support.")
    e2e.log_error("load")
    e2e.script.judge = lambda text: {"is_duplicate": True, "duplicate_of": "#1"}
    e2e.sweep_in_process()
    delete_memory(e2e)
    assert e2e.sweep_in_process().requests == 0 and len(e2e.github.comments) == 1


def add_newer_issues(github):
    github.edit(1, created_at="2019-01-01T00:00:00Z", updated_at="2019-01-01T00:00:00Z")
    for number in range(3000):
        github.add_issue(f"Report {number}")


CHANGES = {
    "search lags": lambda github: github.edit(1, indexed=False),
    "closed": lambda github: github.close(1, "not_planned"),
    "retitled": lambda github: github.set_title(1, "Something else"),
    "unlabelled": lambda github: github.edit(1, labels=[]),
    "edited in a browser": lambda github: github.edit(
        1, body=github.find_issue(1)["body"].replace("\n", "\r\n") + "\r\nPS"
    ),
    "old and on page 30": add_newer_issues,
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_ticket_is_found_without_memory(e2e, change):
    e2e.log_error("load")
    e2e.sweep_in_process()
    CHANGES[change](e2e.github)
    delete_memory(e2e)
    run = e2e.sweep_in_process()
    assert run.requests == 0 and not run.list_writes("issue")


@pytest.mark.parametrize(
    "corrupt_content", [b"", b'{"format": 1, "indexes": {"gith', b"\xff\xfe\x00", b"[]", b'{"low": 3}']
)
def test_corrupt_memory_is_rebuilt(e2e, corrupt_content):
    e2e.log_error("load")
    e2e.sweep_in_process()
    (path := e2e.repo / ".sweny/output/memory.json").write_bytes(corrupt_content)
    run = e2e.sweep_in_process()
    assert "damaged" in run.err and run.requests == 0 and len(e2e.github.issues) == 1
    assert json.loads(path.read_text())["indexes"]


def test_unwritable_memory_reports_permission_and_run_continues(e2e):
    e2e.script.judge = lambda text: setattr(e2e.git, "read_only", True) or {}  # after the cost is reserved
    e2e.log_error("load")
    assert "contents: write" in e2e.sweep_in_process(env=GIT_MEMORY_ENV, code=1).err
    e2e.sweep_in_process(env=GIT_MEMORY_ENV)
    assert len(e2e.github.issues) == 1


@pytest.mark.parametrize("response", [DROP, Response("Bad gateway", 502)])
def test_created_ticket_is_looked_up_after_lost_response(e2e, response):
    e2e.github.search_lags = True
    e2e.github.fail(response, "POST", "/issues$", after=True)
    e2e.log_error("load")
    assert e2e.sweep_in_process().list_writes("issue")[0]["identifier"] == "#1" and len(e2e.github.issues) == 1


def test_indeterminate_create_is_retried_by_next_sweep(e2e):
    e2e.github.fail(Response("Bad gateway", 502), "POST", "/issues$", times=1)
    e2e.log_error("load")
    assert e2e.sweep_in_process(code=1).list_writes("issue", "failed") and not e2e.github.issues
    e2e.sweep_in_process()
    assert len(e2e.github.issues) == 1


@pytest.mark.parametrize("memory", ["file", "git"])
def test_a_kill_at_any_request_leaves_no_duplicate(e2e, memory, advance_clock):
    """Log two new bugs per round, and kill the run one request later each time, after that request takes effect."""
    env = NO_MODEL_ENV | {"SWENY_MEMORY": memory, "SWENY_TIME_RANGE": "9999d"}
    e2e.sweep_in_process(env=env)
    process, remaining_requests = None, 0

    def kill_on_last_request(request):
        nonlocal remaining_requests
        remaining_requests -= 1
        if remaining_requests == 0:
            os.kill(process.pid, signal.SIGKILL)

    for fake in (e2e.github, e2e.git, e2e.slack):
        fake.fail(kill_on_last_request, after=True)
    for number in range(1, 60):
        for n in (2 * number, 2 * number + 1):
            e2e.log_error(app.make_word(n), time=get_past_time(days=2000))
        remaining_requests, process = number, e2e.start_command("triage", env=env)
        has_completed = wait_for_run(process).code == 0
        remaining_requests = -1
        e2e.sweep_in_process(env=env)  # on the simulated clock, where the killed run's lock has expired
        titles = Counter(issue["title"] for issue in e2e.github.issues)
        assert len(titles) == 2 * number and set(titles.values()) == {1}
        if has_completed:
            break
    assert has_completed and number > 5


def test_lock_of_killed_run_blocks_until_expiry(e2e, advance_clock):
    e2e.log_error("load")
    stale_commits = []  # the memory commit during a write
    e2e.github.fail(
        lambda request: stale_commits.append(e2e.run_remote_git("rev-parse", "refs/sweny/memory")) or DROP, "POST"
    )
    e2e.sweep_in_process(env=GIT_MEMORY_ENV, code=1)
    e2e.github.clear_faults()
    e2e.run_remote_git("update-ref", "refs/sweny/memory", stale_commits[0])
    blocked_run = e2e.sweep_in_process(env=GIT_MEMORY_ENV)
    assert blocked_run.requests == 0 and "another run" in blocked_run.get_node_data("gather")["groups"][0]["reason"]
    advance_clock(minutes=15)
    assert len(e2e.sweep_in_process(env=GIT_MEMORY_ENV).list_writes("issue")) == 1


@pytest.mark.parametrize("memory", ["file", "git"])
def test_concurrent_sweeps_create_no_duplicates(e2e, memory):
    e2e.log_bug()
    for name in ("load", "save", "send"):
        e2e.log_error(name)
    barrier = threading.Barrier(4, timeout=120)
    # so that all four reach the gate together
    e2e.model.fail(lambda request: barrier.wait() * 0 or None, times=4)
    directories = [e2e.clone() if memory == "git" else e2e.repo for _ in range(4)]
    sweeps = [e2e.start_command("triage", env={"SWENY_MEMORY": memory}, cwd=directory) for directory in directories]
    for sweep in sweeps:
        wait_for_run(sweep).assert_exit(0)
    assert len(e2e.github.issues) == 4 and len(e2e.github.pull_requests) == 1 and not e2e.github.comments


def test_matrix_jobs_keep_all_classifications(e2e):
    services = ("shop", "mail", "search")
    for service in services:
        e2e.log_error("load", service=service)
        e2e.log_error("probe", "LookupError", service=service)
    e2e.script.judge = lambda text: {"severity": "low"} if "LookupError" in text.partition("<candidate")[0] else {}
    barrier = threading.Barrier(3, timeout=120)
    e2e.model.fail(lambda request: barrier.wait() * 0 or None, times=3)
    for job in [
        e2e.start_command("triage", "--service-filter", name, env=GIT_MEMORY_ENV, cwd=e2e.clone()) for name in services
    ]:
        wait_for_run(job).assert_exit(0)
    assert e2e.sweep_in_process(env=GIT_MEMORY_ENV).requests == 0 and len(e2e.github.issues) == 3


def parse_marker_fingerprints(text):
    return set(re.findall("[0-9a-f]{16}", text.rpartition("sweny:v1:")[2]))


def test_groups_with_one_cause_share_a_ticket_that_has_all_their_fingerprints(e2e):
    for name in ("load", "save", "send"):
        e2e.log_error(name)
    e2e.script.investigate = lambda turn: [submit_findings([make_finding(list(parse_groups(turn)))])]
    e2e.sweep_in_process()
    (issue,) = e2e.github.issues
    assert (
        parse_marker_fingerprints(issue["body"]) == set(parse_groups(e2e.model.turns[0]))
        and len(parse_marker_fingerprints(issue["body"])) == 3
    )
    delete_memory(e2e)
    assert e2e.sweep_in_process().requests == 0


def test_one_error_seen_through_two_sources_is_one_ticket(e2e, tmp_path):
    e2e.log_error("load")
    log_line = {"level": "error", "service": "shop", "message": "It broke", "stack": app.make_trace("load")}
    (log := tmp_path / "app.log").write_text(json.dumps(log_line).replace("/srv/app", "/home/deploy/v2") + "\n")
    run = e2e.sweep_in_process("--observability-provider", "datadog,file", "--log-file", str(log))
    (group,) = run.get_node_data("gather")["groups"]
    assert sorted(group["group"]["sources"]) == ["datadog", "log-file"] and len(e2e.github.issues) == 1


@pytest.mark.parametrize("first", ["sentry", "datadog", "sentry,datadog"])
def test_sentry_and_a_log_source_that_see_one_error_share_its_ticket(e2e, first):
    e2e.log_error("load")
    e2e.add_fake(FakeSentry()).log("It broke", stack=app.make_trace("load"), count=3)
    for sources in (first, "sentry,datadog", "sentry", "datadog"):
        e2e.sweep_in_process("--observability-provider", sources)
        delete_memory(e2e)
    assert len(e2e.github.issues) == len(e2e.model.requests) == 1 and len(e2e.github.comments) <= 1


def test_memory_that_is_lost_during_a_sweep_is_not_saved_as_complete(e2e, advance_clock):
    e2e.log_error("load")
    e2e.sweep_in_process()
    advance_clock(hours=1)
    e2e.github.add_issue("Anything")
    e2e.sweep_in_process()
    advance_clock(hours=1)
    e2e.log_error("save")
    e2e.script.judge = lambda text: delete_memory(e2e) or {}
    e2e.sweep_in_process()
    e2e.script.judge = lambda text: {}
    assert e2e.sweep_in_process().requests == 0 and len(e2e.github.issues) == 3


def test_groups_with_one_cause_share_ticket_after_rejected_writes(e2e, advance_clock):
    for name in ("load", "save", "send"):
        e2e.log_error(name)
    e2e.script.investigate = lambda turn: [submit_findings([make_finding(list(parse_groups(turn)))])]
    e2e.github.fail(Response({"message": "Forbidden"}, 403), "POST", "/issues$", times=2)
    for code in (1, 1, 0):
        assert e2e.sweep_in_process(code=code).requests == 1
        advance_clock(hours=2)
    assert len(e2e.github.issues) == 1


def test_reused_local_ticket_number_does_not_suppress_old_bug(e2e, advance_clock):
    tracker_flags = ("--issue-tracker-provider", "file")
    e2e.log_error("load", service="shop")
    e2e.log_error("save", service="mail")
    e2e.sweep_in_process(*tracker_flags, "--service-filter", "shop")
    shutil.rmtree(e2e.repo / ".sweny/output/issues")
    advance_clock(minutes=15)
    filed = [
        e2e.sweep_in_process(*tracker_flags, "--service-filter", name).list_writes("issue") for name in ("mail", "shop")
    ]
    assert [[write["identifier"] for write in writes] for writes in filed] == [["LOCAL-1"], ["LOCAL-2"]]


def test_marker_from_untrusted_author_is_ignored(e2e):
    e2e.log_error("load")
    staged = e2e.sweep_in_process("--stage").list_writes("issue", "staged")[0]
    e2e.github.add_issue("Nothing to see", staged["body"], author="stranger")
    e2e.github.add_comment(e2e.github.add_issue("Another"), staged["body"], author="stranger")
    assert e2e.sweep_in_process().list_writes("issue")[0]["identifier"] == "#3"


def test_a_failed_lookup_files_nothing(e2e):
    e2e.log_error("load")
    e2e.github.fail(Response({"message": "Forbidden"}, 403), "GET", "/issues")
    run = e2e.sweep_in_process(code=1)
    assert run.requests == 0 and not e2e.github.writes and "GitHub" in run.json["error"]


def test_a_lookup_that_fails_just_before_filing_files_nothing(e2e):
    e2e.log_error("load")
    e2e.script.judge = lambda text: e2e.github.fail(Response({"message": "Forbidden"}, 403), "GET", "/issues") or {}
    assert e2e.sweep_in_process(code=1).list_writes("issue", "failed") and not e2e.github.writes


def test_a_warm_sweep_over_5000_issues_makes_few_calls(e2e, advance_clock):
    for number in range(5000):
        e2e.github.add_issue(f"Report {number}")
    advance_clock(hours=1)
    e2e.log_error("load")
    e2e.sweep_in_process(env=GIT_MEMORY_ENV)
    advance_clock(minutes=15)
    for new_bug, max_requests in ((False, 3), (True, 14)):
        if new_bug:
            e2e.log_error("save")
        previous_count = len(e2e.github.requests)
        assert len(e2e.sweep_in_process(env=GIT_MEMORY_ENV, cwd=e2e.clone()).list_writes()) == new_bug
        assert len(e2e.github.requests) - previous_count <= max_requests
