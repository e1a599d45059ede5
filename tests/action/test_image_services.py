"""Every built-in skill, once in each of its roles, inside the built image.

The cases come from the registry, so a new skill fails here until it has a fake.
"""

import shlex

import pytest

from tests.action.runner import BASE_IMAGE
from tests.e2e import app
from tests.e2e.environment import get_past_time
from tests.fakes.gitlab import FakeGitLab
from tests.fakes.jira import FakeJira, FakeJiraDataCenter
from tests.fakes.linear import FakeLinear
from tests.fakes.model import API_KEY
from tests.fakes.server import FakeService, route
from tests.notifiers.support import CHATS, MailServer
from tests.sources.conftest import opensearch, service  # noqa: F401
from tests.support import run_git
from triage.logs.inputs.files import MIN_VECTORIZED_SIZE
from triage.skills import registry

pytestmark = pytest.mark.slow

TRACKERS = {"linear": FakeLinear, "jira": FakeJira, "jira-data-center": FakeJiraDataCenter}
NOTIFIERS = CHATS | {"email": MailServer}


def list_skill_ids(role):
    return [
        skill.id
        for skill in registry.SKILLS
        if role in skill.required_options or role in skill.required_options_if_named
    ]


def build_log(line_count):
    return f"{get_past_time(minutes=5).isoformat()} ERROR Payment failed\n" * line_count


class LogServer(FakeService):
    @route("GET", "/app.log")
    def get_log(self, request):
        return build_log(3)


class GitLabWithGit(FakeGitLab):
    """Serves the repository at the API's own host, as GitLab does."""

    def __init__(self, git_server):
        super().__init__(git_server.path)
        self.git_server = git_server
        git_server.token = self.token

    def handle_request(self, request):
        return (
            self.git_server.handle_request(request)
            if request.path.startswith("/acme/shop.git/")
            else super().handle_request(request)
        )


@pytest.fixture
def file_issue(e2e, start_job):
    """Return a function that runs a job with no model, and checks that it filed the source's one error."""

    def run_job(inputs, env=None, mounts=None):
        job = start_job({"agent": "none"} | inputs, env, mounts)
        run = job.finish()
        (issue,) = e2e.github.issues
        assert "Payment failed" in issue["title"]
        return job, run

    return run_job


@pytest.fixture
def open_pull_request(start_job):
    """Return a function that runs a job on the repository's bug, and checks that it filed a ticket and a proven PR."""

    def run_job(inputs, env=None, workspace=None):
        defaults = {"anthropic-api-key": API_KEY, "alert": app.capture_real_trace(), "test-image": BASE_IMAGE}
        run = start_job(defaults | inputs, env, workspace=workspace).finish()
        assert run.get_node_data("implement")["verification"]["status"] == "proven"
        assert [write["type"] for write in run.list_writes() if write["type"] != "comment"] == ["issue", "pr"]

    return run_job


# `alert` is the source of the tests of trackers and notifiers. OpenSearch substitutes for Elasticsearch.
SOURCE_SERVICES = [
    "opensearch" if skill_id == "elastic" else skill_id
    for skill_id in list_skill_ids("source")
    if skill_id not in ("log-file", "log-command", "alert")
]


@pytest.mark.parametrize("name", [*SOURCE_SERVICES, "betterstack-incidents"])
def test_a_source(service, file_issue):  # noqa: F811
    service.log("Payment failed", time=get_past_time(minutes=10))
    file_issue({}, service.env)


def test_a_log_file_that_is_large_enough_for_numpy(file_issue, tmp_path):
    line_count = MIN_VECTORIZED_SIZE // 10
    (tmp_path / "app.log").write_text(build_log(line_count))
    _, run = file_issue({"log-file": "/app.log"}, mounts={tmp_path / "app.log": "/app.log"})
    assert run.get_node_data("gather")["event_count"] == line_count


def test_a_log_command_with_curl(file_issue, e2e):
    server = e2e.enter(LogServer())
    _, run = file_issue({"log-command": shlex.join(["curl", "--silent", "--fail", f"{server.url}/app.log"])})
    assert run.get_node_data("gather")["event_count"] == 3


def test_every_tracker_and_code_host_has_a_test():
    code_hosts = {"github", "gitlab", "local"}  # GitHub's tests are in test_image.py
    assert set(list_skill_ids("code_host")) == code_hosts
    assert set(list_skill_ids("tracker")) <= {*code_hosts, *TRACKERS}


@pytest.mark.parametrize("name", TRACKERS)
def test_a_dedicated_tracker(e2e, start_job, name):
    tracker = e2e.add_fake(TRACKERS[name]())
    start_job({"agent": "none", "alert": "Payment failed"}, tracker.env).finish()
    (issue,) = tracker.issues
    assert "Payment failed" in issue["title"]


def test_gitlab(e2e, open_pull_request):
    gitlab = e2e.add_fake(GitLabWithGit(e2e.git))
    workspace = e2e.clone()
    run_git(workspace, "remote", "set-url", "origin", f"{gitlab.url}/acme/shop.git")
    open_pull_request({}, gitlab.env, workspace)
    (_issue,), (merge_request,) = gitlab.issues, gitlab.pull_requests
    assert app.FIX["new"] in e2e.run_remote_git("show", f"{merge_request['branch']}:{app.FIX['path']}")


def test_local_files(e2e, open_pull_request):
    workspace = e2e.clone()
    open_pull_request({"issue-tracker-provider": "file", "source-control-provider": "file"}, workspace=workspace)
    output_directory = workspace / ".sweny/output"
    assert app.FINDING["title"] in (output_directory / "issues/LOCAL-1.md").read_text()
    (pull_request,) = output_directory.glob("prs/*.md")
    assert app.FINDING["root_cause"] in pull_request.read_text()


def test_every_notifier(e2e, file_issue):
    skill_ids = list_skill_ids("notifier")
    receivers = [e2e.add_fake(NOTIFIERS[skill_id]()) for skill_id in skill_ids if skill_id != "notification-file"]
    env = {name: value for receiver in receivers for name, value in receiver.env.items()}
    job, _ = file_issue({"alert": "Payment failed", "notification-provider": ",".join(skill_ids)}, env)
    for receiver in receivers:
        (text,) = receiver.texts
        assert "Payment failed" in text
    (summary,) = job.workspace.glob(".sweny/output/notifications/summary-*.md")
    assert "Payment failed" in summary.read_text()
