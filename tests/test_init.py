import json
import re

import pytest
import yaml

from tests.support import commit_files, run_git, run_sweny
from triage import agent
from triage.domain.options import Settings, parse_list
from triage.skills import registry
from triage.yamlfile import read_yaml

WORKFLOW_PATH = ".github/workflows/sweny-triage.yml"
DATADOG_ENV = {"DD_API_KEY": "dummy-api-key-1", "DD_APP_KEY": "dummy-app-key-2"}


def run_init(directory, *args, env=None):
    """Run `sweny init`, and return its output and the generated job."""
    result = run_sweny("init", *args, cwd=directory, env=env)
    assert result.returncode == 0, result.stderr
    return result.stdout, yaml.safe_load((directory / WORKFLOW_PATH).read_text())["jobs"]["triage"]


def get_inputs(job):
    default_inputs = ("stage", "issue-override", "workflow")
    return {name: value for name, value in job["steps"][1]["with"].items() if name not in default_inputs}


def test_detects_providers_without_copying_values(tmp_path):
    (tmp_path / ".env").write_text("LOKI_URL=https://me:hunter22@loki.example.com\nDD_SITE=datadoghq.eu\n")
    env = DATADOG_ENV | {"CLAUDE_CODE_OAUTH_TOKEN": "dummy-oauth-3", "GITHUB_TOKEN": "dummy-token-4"}
    output, job = run_init(tmp_path, env=env)
    assert get_inputs(job) == {
        "claude-oauth-token": "${{ secrets.CLAUDE_CODE_OAUTH_TOKEN }}",
        "dd-api-key": "${{ secrets.DD_API_KEY }}",
        "dd-app-key": "${{ secrets.DD_APP_KEY }}",
        "dd-site": "${{ vars.DD_SITE }}",
        "loki-url": "${{ secrets.LOKI_URL }}",
    }
    assert "gh secret set DD_APP_KEY" in output and "gh variable set DD_SITE" in output
    assert not re.search("dummy|hunter|datadoghq", output + (tmp_path / WORKFLOW_PATH).read_text())


@pytest.mark.parametrize(
    ("option", "name"),
    [
        *(("observability-provider", name) for name in ("sentry", "betterstack", "splunk", "cloudwatch", "file")),
        *(("issue-tracker-provider", name) for name in ("github-issues", "linear", "jira", "gitlab")),
        *(("notification-provider", name) for name in ("slack,console", "email", "webhook")),
        *(("agent", name) for name in ("codex", "gemini", "openai-compatible", "none")),
        ("workspace-tools", "pagerduty"),
    ],
)
def test_writes_all_inputs_of_selected_provider(tmp_path, option, name):
    output, job = run_init(tmp_path, f"--{option}={name}", "--source-control-provider=github", env=DATADOG_ENV)
    assert get_inputs(job)[option] == name
    for context, stored_name in re.findall(r"(secrets|vars)\.(\w+)", json.dumps(job)):
        assert f"gh {'secret' if context == 'secrets' else 'variable'} set {stored_name} " in output
    values = get_inputs(job) | {"github-token": "t", "repository": "acme/shop"}
    settings = Settings(values | {option: parse_list(name) if option.startswith("notification") else name})
    assert any("source" in choice.roles for choice in registry.select_skills(settings))
    assert agent.has_credential(settings) == (name != "none")


def test_external_tracker_needs_no_issues_write_permission(tmp_path):
    _, job = run_init(tmp_path, "--issue-tracker-provider=linear", env=DATADOG_ENV)
    assert job["permissions"] == {
        "contents": "write",
        "pull-requests": "write",
        **dict.fromkeys(("issues", "actions", "checks", "statuses", "deployments"), "read"),
    }


def test_adds_missing_inputs_of_incomplete_provider(tmp_path):
    _, job = run_init(tmp_path, env={"SENTRY_AUTH_TOKEN": "dummy-token"})
    assert get_inputs(job)["sentry-org"] == "${{ vars.SENTRY_ORG }}"


def test_detects_source_in_dependencies_from_subdirectory(tmp_path):
    commit_files(tmp_path, {"package.json": '{"dependencies": {"@sentry/node": "9"}}', "web/app.js": ""})
    assert run_sweny("init", cwd=tmp_path / "web").returncode == 0
    assert "observability-provider: sentry\n" in (tmp_path / WORKFLOW_PATH).read_text()


def test_omits_config_file_options_and_reports_guarded_ones(tmp_path):
    (tmp_path / ".sweny.yml").write_text("dd-query: team:shop\ndd-site: datadoghq.eu\n")
    output, job = run_init(tmp_path, env=DATADOG_ENV)
    assert "dd-query" not in get_inputs(job) and "dd-site" in get_inputs(job)
    assert ".sweny.yml:2: the Action does not take dd-site" in output


def test_github_install_is_pinned_to_its_commit(tmp_path):
    dist_info = tmp_path / "site/sweny_triage-0.1.0.dist-info"
    dist_info.mkdir(parents=True)
    (dist_info / "METADATA").write_text("Metadata-Version: 2.4\nName: sweny-triage\nVersion: 0.1.0\n")
    source = {"url": "https://github.com/acme/triage.git", "vcs_info": {"vcs": "git", "commit_id": "a" * 40}}
    (dist_info / "direct_url.json").write_text(json.dumps(source))
    output, job = run_init(tmp_path, env=DATADOG_ENV | {"PYTHONPATH": str(dist_info.parent)})
    assert job["steps"][1]["uses"] == "acme/triage@" + "a" * 40
    assert "replace" not in output


def test_does_not_overwrite_files(tmp_path):
    (tmp_path / "mine.yml").write_text("mine")
    (tmp_path / "link.yml").symlink_to("elsewhere.yml")
    for name in ("mine.yml", "link.yml"):
        result = run_sweny("init", "-o", name, cwd=tmp_path, env=DATADOG_ENV)
        assert result.returncode == 2 and "--output" in result.stderr
    assert (tmp_path / "mine.yml").read_text() == "mine" and not (tmp_path / "elsewhere.yml").exists()


@pytest.mark.parametrize(
    ("args", "hint"),
    [
        ([], "pass --observability-provider with any of"),
        *(([f"--every={every}"], "divides an hour or a day") for every in ("1m", "7m", "90m", "5h", "2d", "often")),
        (["--observability-provider=datadgo"], "Did you mean 'datadog'?"),
        (["--observability-provider=datadog", "--uses=a/b@v1\n      - run: echo"], "expected OWNER/REPO@REF"),
    ],
)
def test_bad_input_writes_nothing(tmp_path, args, hint):
    result = run_sweny("init", *args, cwd=tmp_path)
    assert result.returncode == 2 and hint in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("every", "expected_cron", "expected_cost"),
    [
        ([], "7 * * * *", "730 to 1,460 minutes, or $4.38 to $8.76"),
        (["--every=15m"], "7,22,37,52 * * * *", "$17.52 to $35.04"),
        (["--every=6h"], "7 */6 * * *", "122 sweeps"),
        (["--every=1d"], "7 6 * * *", "30 sweeps"),
    ],
)
def test_writes_schedule_and_prints_cost(tmp_path, every, expected_cron, expected_cost):
    output, _ = run_init(tmp_path, *every, env=DATADOG_ENV)
    assert f'- cron: "{expected_cron}"' in (tmp_path / WORKFLOW_PATH).read_text()
    assert expected_cost in output


def test_triggers_on_completion_of_pull_request_workflows(tmp_path):
    workflows = {
        "a.yml": "name: C++ tests\non: [push, pull_request]",
        "b.yaml": "on:\n  pull_request:",
        "c.yml": "on: push",
    }
    commit_files(
        tmp_path, {f".github/workflows/{name}": text for name, text in (workflows | {"d.yml": "on: ["}).items()}
    )
    run_init(tmp_path, env=DATADOG_ENV)
    events = read_yaml(tmp_path / WORKFLOW_PATH).data["on"]
    assert events["workflow_run"]["workflows"] == [r"C\+\+ tests", ".github/workflows/b.yaml"]
    assert {"issue_comment", "pull_request_review"} <= events.keys()


def test_gitlab_repository_gets_gitlab_job(tmp_path):
    commit_files(tmp_path, {"app.py": ""})
    run_git(tmp_path, "remote", "add", "origin", "git@gitlab.example.com:acme/shop.git")
    result = run_sweny("init", "--uses=acme/triage@v1", "--every=30m", cwd=tmp_path, env=DATADOG_ENV)
    job = yaml.safe_load((tmp_path / ".gitlab-ci.yml").read_text())["sweny-triage"]
    assert job["script"] == [
        'pip install --quiet "sweny-triage[all] @ git+https://github.com/acme/triage@v1"',
        "sweny triage",
    ]
    assert (job["variables"]["SWENY_MEMORY"], job["variables"]["SWENY_SOURCE_CONTROL_PROVIDER"]) == ("git", "gitlab")
    stored_names = re.findall(r"glab variable set (\w+) --masked", result.stdout)
    assert sorted(stored_names) == ["ANTHROPIC_API_KEY", "DD_API_KEY", "DD_APP_KEY", "GITLAB_TOKEN"]
    assert "--cron '7,37 * * * *'" in result.stdout and "GitHub" not in result.stdout
    assert not (tmp_path / ".github").exists()
