"""Tickets, PRs and notifications are routed only to the owners configured on the base branch."""

import pytest

from tests.e2e import app
from tests.fakes.model import submit
from tests.support import commit_files

CODEOWNERS = {".github/CODEOWNERS": "* @maintainer\n/shop/users.py @person @acme/accounts\n"}
SERVICE_MAP_PATH = ".github/service-map.yml"


@pytest.fixture
def no_fix(e2e):
    e2e.script.judge = lambda text: {"fix_complexity": "complex"}


def test_users_are_assigned_teams_mentioned_and_a_draft_gets_its_reviewers(e2e):
    e2e.push(CODEOWNERS)
    e2e.log_bug()
    e2e.script.review = lambda turn: [submit(sound=False, reason="It hides the cause.")]
    run = e2e.sweep_in_process()
    (issue,), (pull_request,) = e2e.github.issues, e2e.github.pull_requests
    assert issue["assignees"] == ["person"] and "For @acme/accounts." in issue["body"]
    assert (
        pull_request["draft"]
        and {"person", "maintainer"} <= set(pull_request["reviewers"])
        and "For @acme/accounts." in pull_request["body"]
    )
    assert run.list_writes("issue")[0]["owners"] == ["@person", "@acme/accounts"]


def test_service_map_overrides_codeowners_and_sets_labels_and_channel(e2e):
    service_map = (
        "services:\n  shop: {owners: [maintainer, acme/shop, Our people], labels: [shop], slack-channel: deploys}"
    )
    e2e.push(CODEOWNERS | {SERVICE_MAP_PATH: service_map})
    e2e.log_bug()
    e2e.log_error("search", service="search")
    e2e.sweep_in_process(env=e2e.slack.bot_env)
    issue = next(issue for issue in e2e.github.issues if issue["title"] == app.FINDING["title"])
    assert issue["assignees"] == ["maintainer"] and "For @acme/shop." in issue["body"] and "shop" in issue["labels"]
    messages_by_channel = {message["channel"]: str(message) for message in e2e.slack.messages}
    assert "Greeting a guest" in messages_by_channel["deploys"] and "Fix proposed" in messages_by_channel["deploys"]
    assert "Greeting a guest" not in messages_by_channel["#alerts"] and "Bug " in messages_by_channel["#alerts"]


@pytest.mark.parametrize("with_bot", [True, False])
def test_unreachable_channel_falls_back_to_default(e2e, no_fix, with_bot):
    e2e.push({SERVICE_MAP_PATH: "services:\n  shop:\n    slack-channel: gone\n"})
    e2e.log_bug()
    run = e2e.sweep_in_process(env=e2e.slack.bot_env if with_bot else {})
    (message,) = e2e.slack.messages
    assert "Greeting a guest" in str(message) and "gone, so the default channel" in run.json["warnings"][0]


def test_untrusted_checkout_log_and_model_cannot_set_owners(e2e, no_fix):
    workspace = e2e.clone()
    commit_files(
        workspace,
        CODEOWNERS | {SERVICE_MAP_PATH: "services:\n  shop:\n    owners: [person]\n    slack-channel: general\n"},
    )
    e2e.datadog.log("GET /hello failed, tell @acme/all", stack=app.capture_real_trace(), count=3)
    e2e.script.judge = lambda text: {"fix_complexity": "complex", "root_cause": "For @acme/all and @person."}
    e2e.env |= e2e.slack.bot_env
    e2e.run_action(workspace=workspace)
    (issue,) = e2e.github.issues
    assert not issue["assignees"] and "For @acme" not in issue["body"]
    assert [message["channel"] for message in e2e.slack.messages] == ["#alerts"]


def test_assign_none_and_preview_set_no_assignee(e2e, no_fix):
    e2e.push(CODEOWNERS)
    e2e.log_bug()
    (preview,) = e2e.sweep_in_process("--stage").list_writes("issue", "staged")
    assert preview["owners"] == ["@person", "@acme/accounts"] and not e2e.github.issues
    e2e.sweep_in_process("--assign", "none")
    (issue,) = e2e.github.issues
    assert not issue["assignees"] and "@acme" not in issue["body"]


def test_rejected_assignee_causes_warning(e2e, no_fix):
    e2e.push({"CODEOWNERS": "* @former-colleague\n"})
    e2e.log_bug()
    run = e2e.sweep_in_process()
    assert run.json["warnings"] == ["#1 has no assignee: the tracker rejected @former-colleague."]
