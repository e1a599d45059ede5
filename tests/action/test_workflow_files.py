"""Checks action.yml, the examples and the project's workflows, including with actionlint and zizmor."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support import ROOT, require_program, require_shared_path, run_git, run_sweny
from triage.cli.starter_files import PLACEHOLDER
from triage.settings import list_all_options
from triage.yamlfile import read_yaml

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
EXAMPLES = sorted((ROOT / "examples/github").glob("*.yml"))
WORKFLOWS = sorted((ROOT / ".github/workflows").glob("*.yml"))


def load_jobs(path):
    return yaml.safe_load(path.read_text())["jobs"]


def run_command(*command, cwd=ROOT):
    process = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    return process.returncode, process.stdout + process.stderr


@pytest.fixture
def repository(tmp_path):
    """Create a repository with the Action and the examples, so that actionlint can check inputs and outputs."""
    run_git(tmp_path, "init", "-q")
    shutil.copytree(ROOT / ".github", tmp_path / ".github")
    for name in ("action.yml", "Dockerfile"):
        shutil.copy(ROOT / name, tmp_path)
    for example in EXAMPLES:
        (tmp_path / ".github/workflows" / example.name).write_text(example.read_text().replace(PLACEHOLDER, "./"))
    provider_flags = [
        "--observability-provider=sentry,loki,cloudwatch",
        "--issue-tracker-provider=jira",
        "--agent=codex",
    ]
    assert (
        run_sweny("init", "--uses=./", "--notification-provider=email,teams", *provider_flags, cwd=tmp_path).returncode
        == 0
    )
    return tmp_path


def test_generated_files_are_current():
    assert run_command(sys.executable, "tools/generate.py", "--check") == (0, "")


def test_only_the_jobs_token_has_a_default():
    defaults = {name: details["default"] for name, details in ACTION["inputs"].items() if "default" in details}
    assert defaults == {"github-token": "${{ github.token }}"}
    assert (ROOT / "action.yml").read_text().count("${{") == 1  # the runner evaluates them even in a description


def test_every_input_and_variable_of_the_original_is_declared():
    compat = require_shared_path("COMPAT.md").read_text()
    inputs = re.findall(r"`([a-z][a-z-]+)`", compat.partition("## Action inputs")[2].partition("The original has")[0])
    assert len(inputs) > 60
    assert set(inputs) - {"auto"} <= set(ACTION["inputs"])
    variables = set()
    for name in re.findall(r"`([A-Z][A-Z_{},]+[A-Z}])`", compat.partition("| Service |")[2].partition("\n\n")[0]):
        prefix, _, suffixes = name.rstrip("}").partition("{")
        variables |= {prefix + suffix for suffix in suffixes.split(",")}
    assert len(variables) > 50
    assert variables <= {name for option in list_all_options() for name in option.variables}


def test_actionlint_accepts_every_workflow(repository):
    assert run_command(require_program("actionlint"), cwd=repository) == (0, "")
    example = repository / ".github/workflows/manual.yml"
    example.write_text(example.read_text().replace("pr-url", "pr-link").replace("  alert: $", "  alarm: $"))
    lint_output = run_command("actionlint", cwd=repository)[1]
    assert '"pr-link" is not defined' in lint_output and '"alarm" is not defined' in lint_output


def test_zizmor_accepts_every_workflow(tmp_path):
    zizmor = require_program(shutil.which("zizmor", path=Path(sys.executable).parent) or "zizmor")
    for example in EXAMPLES:  # as a user would pin it
        (tmp_path / example.name).write_text(example.read_text().replace(PLACEHOLDER, "acme/triage@" + "1" * 40))
    code, output = run_command(zizmor, "--offline", "--strict-collection", ".github", "action.yml", *tmp_path.iterdir())
    assert code == 0, output


def test_the_scheduled_example_is_what_init_writes(tmp_path):
    assert run_sweny("init", "--observability-provider=datadog", "-o", "sweep.yml", cwd=tmp_path).returncode == 0
    assert (tmp_path / "sweep.yml").read_text() == (ROOT / "examples/github/sweep.yml").read_text()


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_example_jobs_that_open_pull_requests_have_the_starter_permissions(path):
    expected = load_jobs(ROOT / "examples/github/sweep.yml")["triage"]["permissions"]
    (job,) = [job for job in load_jobs(path).values() if PLACEHOLDER in str(job["steps"])]
    if path.name == "report.yml":
        expected = {"contents": "read", "issues": "read"}
    assert job["permissions"] == expected


def test_failed_job_example_has_no_concurrency_group():
    """A group keeps one pending run and cancels the rest, which would skip the tests or the triage of a push."""
    workflow = yaml.safe_load((ROOT / "examples/github/failed-job.yml").read_text())
    assert not any("concurrency" in scope for scope in (workflow, *workflow["jobs"].values()))


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_runs_with_different_inputs_never_share_a_concurrency_group(path):
    workflow = read_yaml(path).data
    input_names = (workflow["on"].get("workflow_dispatch") or {}).get("inputs", {})
    groups = [
        scope["concurrency"]["group"] for scope in (workflow, *workflow["jobs"].values()) if "concurrency" in scope
    ]
    assert [
        (group, name)
        for group in groups
        for name in input_names
        if f"inputs.{name}" not in group and "github.run_id" not in group
    ] == []


def test_each_action_is_pinned_to_one_commit_everywhere():
    text = "".join(path.read_text() for path in (*WORKFLOWS, *EXAMPLES))
    pins = set(re.findall(r"uses: (actions/[\w-]+)@(.*)", text))
    assert len(pins) == len(dict(pins)) > 1
    assert all(re.fullmatch(r"[0-9a-f]{40} # v[\d.]+", pin) for _, pin in pins)


@pytest.mark.parametrize("path", WORKFLOWS, ids=lambda path: path.name)
def test_workflows_set_up_the_project_python_before_any_command(path):
    (steps,) = [job["steps"] for job in load_jobs(path).values() if "steps" in job]
    assert steps[1].get("with") == {"python-version-file": ".python-version"}
    assert not re.search(r"python:3\.\d", path.read_text())


def test_a_release_tags_a_commit_that_names_the_image(tmp_path):
    """Run the release workflow's last step with a local remote and a stub for `gh`."""
    step = yaml.safe_load((ROOT / ".github/workflows/release.yml").read_text())["jobs"]["release"]["steps"][-1]
    run_git(tmp_path, "init", "-q", "--bare", "remote")
    run_git(tmp_path, "clone", "-q", "remote", "work")
    shutil.copy(ROOT / "action.yml", tmp_path / "work")
    run_git(tmp_path / "work", "add", "action.yml")
    run_git(tmp_path / "work", "commit", "-q", "-m", "Start")
    for tag, digit in (("v1.0.0", "a"), ("v1.0.1", "b")):
        digest = f"ghcr.io/acme/triage@sha256:{digit * 64}"
        script = f"gh() {{ :; }}; TAG={tag} DIGEST={digest}\n{step['run']}\ngit reset -q --hard HEAD~"
        code, output = run_command("bash", "-ec", script, cwd=tmp_path / "work")
        assert code == 0, output
        for ref in (tag, "v1"):
            released = yaml.safe_load(run_git(tmp_path / "remote", "show", f"{ref}:action.yml"))
            assert released == ACTION | {"runs": {"using": "docker", "image": f"docker://{digest}"}}
