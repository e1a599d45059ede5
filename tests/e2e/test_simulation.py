"""Seeded random weeks: errors start and stop, users close tickets, writes fail and memory is lost.

TEST_SIMULATIONS=30 runs more of them.
"""

import json
import os
import random
import shutil
from collections import Counter
from itertools import pairwise

import pytest

from tests.e2e import app
from tests.e2e.environment import get_past_time
from tests.fakes.server import DROP, Response
from triage.domain.clock import from_iso

NAMES = [app.make_word(n) for n in range(12)]
LOW_SEVERITY_NAMES = set(NAMES[:2])


def make_event(name, rng):
    """Return a log event. Half the names have a stack trace; the rest have a variable message and fingerprint."""
    fields = {"level": "error", "service": name, "time": get_past_time(seconds=2).isoformat()}
    if NAMES.index(name) % 2:
        return fields | {"message": "Job failed", "stack": app.make_trace(name)}
    return fields | {"message": f"Sync {name} failed for user {app.make_word(500 + rng.randrange(300))}"}


@pytest.mark.parametrize("seed", range(int(os.environ.get("TEST_SIMULATIONS", 1))))
def test_random_week_files_each_bug_once(e2e, advance_clock, tmp_path, seed):
    rng, github, log = random.Random(seed), e2e.github, tmp_path / "app.log"
    log.write_text(
        json.dumps({"level": "info", "message": "Started", "time": get_past_time(seconds=2).isoformat()}) + "\n"
    )
    time_range_flags = rng.choice([[], ["--time-range", "24h"]])

    def judge_group(text):
        name = next(name for name in NAMES if name in text.partition("<candidate")[0])
        return {"title": name, "severity": "low" if name in LOW_SEVERITY_NAMES else "high"}

    def run_sweep(code=None):
        return e2e.sweep_in_process("--log-file", str(log), *time_range_flags, code=code)

    e2e.script.judge = judge_group
    e2e.env["SWENY_SOURCE_CONTROL_PROVIDER"] = "github"
    last_event, closed = {}, {}
    for step in range(25):
        advance_clock(minutes=rng.choice([15, 15, 60, 400]))
        with log.open("a") as file:
            for name in rng.sample(NAMES[: 3 + step], rng.randrange(4)):
                file.writelines(json.dumps(make_event(name, rng)) + "\n" for _ in range(rng.randint(6, 9)))
                last_event[name] = step
        fault = rng.choice(["none"] * 4 + ["memory", "lost answer", "refused"])
        if fault == "memory":
            shutil.rmtree(e2e.repo / ".sweny", ignore_errors=True)
        elif fault == "lost answer":
            github.fail(DROP, "POST", "/issues", after=True, times=1)
        elif fault == "refused":
            github.fail(Response({"message": "Forbidden"}, 403), "POST", "/issues", times=1)
        run = run_sweep(None if fault == "refused" else 0)
        github.clear_faults()
        assert set(Counter(issue["title"] for issue in github.issues).values()) <= {1}
        for write in run.list_writes("issue_state"):
            reason, closed_step = closed.pop(write["title"])
            assert reason == "completed" and last_event[write["title"]] > closed_step
        is_complete = run.code == 0 and all(
            classified_group["status"] != "waiting" for classified_group in run.get_node_data("gather")["groups"]
        )
        if rng.random() < 0.2 and is_complete:
            message_count, repeat_run = len(e2e.slack.messages), run_sweep(0)
            assert not repeat_run.requests and not repeat_run.list_writes() and len(e2e.slack.messages) == message_count
        open_issues = [issue for issue in github.issues if issue["state"] == "open"]
        if open_issues and rng.random() < 0.3:
            issue, reason = rng.choice(open_issues), rng.choice(["completed", "completed", "not_planned"])
            github.close(issue, reason)
            closed[issue["title"]] = reason, step

    advance_clock(hours=25)
    with log.open("a") as file:
        file.writelines(json.dumps(make_event(name, rng)) + "\n" for name in last_event for _ in range(6))
    run_sweep(0)
    run_sweep(0)
    assert sorted(issue["title"] for issue in github.issues) == sorted(last_event.keys() - LOW_SEVERITY_NAMES)
    for issue in github.issues:
        assert (issue["state"] == "closed") == (closed.get(issue["title"], [None])[0] == "not_planned")
        comment_times = [
            from_iso(c["created_at"]) for c in github.get_issue_comments(issue) if "reopened" not in c["body"]
        ]
        assert all((later - earlier).days >= 1 for earlier, later in pairwise(comment_times))
