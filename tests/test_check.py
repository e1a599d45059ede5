# ruff: noqa: F811
import json

import pytest

from tests.e2e.conftest import e2e  # noqa: F401
from tests.fakes.server import Response
from tests.fix.support import take_snapshot
from tests.support import require_program


def run_check(e2e, *args, code=1, status="failed", **run_options):
    checks = json.loads(e2e.run_command("check", "--json", *args, code=code, **run_options).out)["checks"]
    return {check["what"]: check["detail"] for check in checks if check["status"] == status}


def test_valid_setup_passes_without_writes(e2e):
    e2e.log_bug()
    before = take_snapshot(e2e.repo), e2e.run_remote_git("for-each-ref")
    output = e2e.run_command("check", "--memory=git").out
    for part in ("Datadog: source (DD_API_KEY, DD_APP_KEY)", "write issues", "push to origin", "Slack", "sandbox"):
        assert part in output
    assert "Ready" not in output and "were skipped: run `sweny check --fixes`" in output
    assert "warning" not in output and "\x1b" not in output
    assert (take_snapshot(e2e.repo), e2e.run_remote_git("for-each-ref")) == before
    assert not (e2e.github.issues or e2e.github.pull_requests or e2e.slack.messages)
    assert len(e2e.model.requests) == 1


def test_each_failure_is_listed_once_with_hint(e2e):
    invalid_keys = dict.fromkeys(("DD_APP_KEY", "ANTHROPIC_API_KEY", "GITHUB_TOKEN"), "dummy-wrong-value")
    failures = run_check(e2e, env=invalid_keys).values()
    for name in invalid_keys:
        assert len([detail for detail in failures if name in detail]) == 1
    assert "dummy-wrong-value" not in str(failures)


def test_reports_each_missing_permission(e2e):
    e2e.github.read_only = e2e.git.read_only = True
    failures = run_check(e2e)
    assert "issues: write" in failures.pop("write issues") and "pull-requests: write" in failures.pop(
        "open pull requests"
    )
    assert failures.keys() == {"push branches", "push to origin"}
    assert all("contents: write" in detail for detail in failures.values())


@pytest.mark.parametrize(
    ("args", "check_name", "hint"),
    [
        (["--model=claude-nonesuch"], "send a request", "claude-nonesuch"),
        (["--base-branch=trunk"], "sandbox for tests", "set `base-branch`"),
        (["--rules=./missing.md"], "workflow", "missing.md"),
        (["--workflow=missing.yml"], "start a run", "missing.yml"),
        (["--log-file=missing.log"], "log files", "check log-file"),
    ],
)
def test_invalid_option_fails_only_its_check(e2e, args, check_name, hint):
    failures = run_check(e2e, *args)
    assert list(failures) == [check_name] and hint in failures[check_name]


def test_missing_model_key_does_not_hide_other_failures(e2e):
    e2e.remove_fakes(e2e.model)
    e2e.datadog.fail(Response({"errors": ["Forbidden"]}, 403))
    failures = run_check(e2e)
    assert "ANTHROPIC_API_KEY" in failures["start a run"] and "logs_read_data" in failures


def test_public_repository_requires_allow_public(e2e):
    e2e.github.public = True
    assert "allow-public" in run_check(e2e)["privacy"]
    assert not run_check(e2e, "--allow-public", code=0)


def test_missing_sandbox_warns_if_auto_and_fails_if_required(e2e):
    (e2e.directory / "bin").mkdir()
    (e2e.directory / "bin/git").symlink_to(require_program("git"))
    minimal_env = {"PATH": str(e2e.directory / "bin"), "DOCKER_HOST": f"unix://{e2e.directory}/none"}
    assert (
        "unverified" in run_check(e2e, "--sandbox=auto", env=minimal_env, code=0, status="warning")["sandbox for tests"]
    )
    assert "no Docker engine" in run_check(e2e, "--sandbox=container", env=minimal_env)["sandbox for tests"]


def test_fails_if_mcp_server_does_not_start(e2e):
    servers = json.dumps({"wiki": {"command": str(e2e.directory / "missing")}})
    assert "did not start" in run_check(e2e, env={"SWENY_MCP_SERVERS": servers})["wiki"]


def test_incomplete_provider_is_rejected_before_any_request(e2e):
    assert "sentry-org" in e2e.run_command("check", env={"SENTRY_AUTH_TOKEN": "dummy-token"}, code=2).err
    assert not e2e.github.requests


def test_missing_service_map_is_rejected_before_any_request(e2e):
    assert "correct service-map-path" in e2e.run_command("check", "--service-map-path=missing.yml", code=2).err
    assert not e2e.github.requests


def test_fixes_flag_runs_each_project_suite(e2e):
    e2e.log_bug()
    broken_project = {"web/package.json": '{"scripts": {"test": "echo Cannot find tsx; exit 9"}}', "web/a.js": ""}
    e2e.push(broken_project)
    require_program("npm")
    checks = json.loads(e2e.run_command("check", "--fixes", "--json", code=1).out)["checks"]
    results = {check["what"]: (check["status"], check["detail"]) for check in checks}
    status, detail = results["Python project in the repository root, suite"]
    assert status == "ok" and "passed in" in detail
    status, detail = results["Node project in web, suite"]
    assert status == "failed" and "Cannot find tsx" in detail and "paths: [web/]\n    test-command:" in detail


def test_fixes_flag_summarizes_failed_setup_and_reports_ready_on_success(e2e):
    e2e.log_bug()
    [detail] = run_check(e2e, "--fixes", "--setup-command=seq 500; echo No such package; exit 3").values()
    assert "No such package\n[exit 3]" in detail and "setup-command: <" in detail and detail.count("\n") < 15
    assert "Ready:" in e2e.run_command("check", "--fixes").out


def test_warns_if_filters_exclude_every_event(e2e):
    e2e.log_bug()
    warnings = run_check(e2e, "--service-filter=shoop", code=0, status="warning")
    assert "service-filter" in warnings["find events"]
