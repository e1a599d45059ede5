"""The tickets, PRs, branches and memory that commit 591ed18 wrote. Never edit `stored/team-2.json`.

#1 was fixed by the merged and deployed PR #2. #3 has the open PR #5, revised once. #4 is ignored for 30 days.
"""

import json
import shutil
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.e2e.environment import get_past_time
from tests.features.reviews.support import DOCUMENTED_SOURCE, USERS_PATH, ReviewHarness
from tests.support import run_git

pytestmark = pytest.mark.slow

STORED_TEXT = (Path(__file__).parent / "stored" / "team-2.json").read_text()
CART_TRACE = (
    "Traceback (most recent call last):\n"
    '  File "/srv/app/shop/cart.py", line 2, in get_total\n'
    '    return cart["total"]\n'
    "KeyError: 'total'"
)


@pytest.fixture(autouse=True, params=["memory kept", "memory lost"])
def stored(request, e2e, advance_clock):
    """Restore the stored state into the fakes, and set the clock to 15 minutes after its last sweep."""
    stored = json.loads(STORED_TEXT.replace(json.loads(STORED_TEXT)["server_url"], e2e.github.server_url))
    advance_clock(
        seconds=(datetime.fromisoformat(stored["written_at"]) - datetime.now(UTC)).total_seconds(), minutes=15
    )
    restore_repository(e2e, stored["git_fast_export"])
    restore_github(e2e.github, json.loads(json.dumps(stored)))
    if request.param == "memory kept":
        memory_path = e2e.repo / ".sweny/output/memory.json"
        memory_path.parent.mkdir(parents=True)
        memory_path.write_text(json.dumps(stored["memory"]))
    e2e.datadog.log("Started", status="info", count=2000, time=get_past_time(days=-38), over=timedelta(days=41))
    last_cart_event = datetime(2031, 3, 3, 9, 15, 0, 566000, tzinfo=UTC)  # the log service retains what #1 reported
    e2e.datadog.log("GET /cart failed", stack=CART_TRACE, count=60, time=last_cart_event, over=timedelta(hours=3))
    return stored | {"has_memory": request.param == "memory kept"}


def restore_repository(e2e, fast_export):
    subprocess.run(
        ["git", "fast-import", "--quiet", "--force"], input=fast_export.encode(), cwd=e2e.git.path, check=True
    )
    shutil.rmtree(e2e.repo)
    run_git(e2e.directory, "clone", "-q", str(e2e.git.path), str(e2e.repo))
    run_git(e2e.repo, "remote", "set-url", "origin", e2e.git.remote)


def restore_github(github, stored):
    """Add each item through the fake, so that its counters and any newer fields are set."""
    for item in sorted(stored["issues"] + stored["pulls"], key=lambda item: item["number"]):
        added = github.add_pull_request(item["branch"]) if "branch" in item else github.add_issue()
        added.update(item)
    for comment in stored["comments"]:
        github.comments.append(comment | {"id": github._allocate_id()})
    for deploy in stored["deploys"]:
        github.add_deploy(deploy["sha"])
        github.deploys[0].update(deploy)


def list_new_comments(e2e, stored, number):
    return [comment["body"] for comment in e2e.github.comments[len(stored["comments"]) :] if comment["issue"] == number]


def test_nothing_is_filed_or_posted_twice(e2e, advance_clock, stored):
    e2e.log_bug()
    e2e.log_error("load")
    for _ in range(2):
        sweep = e2e.sweep_in_process()
        assert sweep.requests == 0
        assert {classified_group["ticket"] for classified_group in sweep.get_node_data("gather")["groups"]} <= {
            "#3",
            "#4",
        }
        advance_clock(minutes=15)
    assert not e2e.github.writes
    assert not e2e.slack.messages
    assert e2e.branches == ["3-sweny-fix", "main"]


def test_the_open_pull_request_is_revised_and_proven_again(e2e, advance_clock, stored):
    review = ReviewHarness(e2e, advance_clock)
    review.branch = "3-sweny-fix"
    previous_head = e2e.github.get_branch_head(review.branch)
    revised_source = DOCUMENTED_SOURCE.replace("Guests have no name.", "Return the name, or Guest.")
    review.stub_revision({USERS_PATH: revised_source})
    e2e.github.add_pull_request_comment(5, "/sweny fix reword the docstring")

    e2e.sweep_in_process()
    advance_clock(minutes=15)
    assert e2e.sweep_in_process().requests == 0

    _, reply = list_new_comments(e2e, stored, 5)
    assert "**Proven** again" in reply
    assert review.read_branch_file() == revised_source
    assert e2e.run_remote_git("rev-parse", f"{review.branch}^") == previous_head
    assert len(e2e.github.pull_requests) == 2


def test_the_merged_fix_is_confirmed_once(e2e, advance_clock, stored):
    (index,) = stored["memory"]["indexes"].values()
    last_event_at = datetime.fromisoformat(index["tickets"]["#1"]["case"]["last_event"])
    e2e.datadog.log("GET /cart failed", stack=CART_TRACE, time=last_event_at)  # the source still has that day
    for _ in range(5):
        assert e2e.sweep_in_process().requests == 0
        advance_clock(days=4)
    (comment,) = list_new_comments(e2e, stored, 1)
    assert "#2" in comment
    if stored["has_memory"]:  # the error's rate before the fix is stored nowhere else
        assert "The error has stopped" in comment
    assert e2e.github.find_issue(1)["state"] == "closed"


def test_the_merged_fix_is_reopened_if_its_error_returns(e2e, advance_clock, stored):
    e2e.sweep_in_process()
    advance_clock(days=2)
    e2e.datadog.log("GET /cart failed", stack=CART_TRACE, count=20)
    e2e.sweep_in_process()
    (comment,) = list_new_comments(e2e, stored, 1)
    assert "#2" in comment
    assert e2e.github.find_issue(1)["state"] == "open"
    assert len(e2e.github.issues) == 3
