"""Tests the Action's interface to the runner: inputs, outputs, log and exit code."""

import os
import re
import signal
import subprocess
import sys

import pytest
import yaml

from tests.e2e import app
from tests.e2e.environment import load_job_result, wait_for_run
from tests.fakes.model import API_KEY
from tests.support import ROOT, run_git

pytestmark = pytest.mark.slow


def find_workflow_commands(run, name):
    return re.findall(rf"(?m)^::{name}(?: [^:]*)?::(.*)$", run.out)


def test_outputs_match_declarations_and_report_filed_tickets(e2e):
    e2e.log_error("load")
    e2e.run_action()
    e2e.log_error("save")
    e2e.log_bug()
    run = e2e.run_action()
    assert run.outputs.keys() == yaml.safe_load((ROOT / "action.yml").read_text())["outputs"].keys()
    assert float(run.outputs.pop("cost-usd")) == pytest.approx(run.json["usage"]["cost_usd"], abs=1e-4) != 0
    assert run.outputs == {
        "status": "success",
        "novel-count": "2",
        "duplicate-count": "1",
        "issue-count": "2",
        "issue-urls": f"{e2e.git.url}/acme/shop/issues/2\n{e2e.git.url}/acme/shop/issues/3",
        "pr-url": f"{e2e.git.url}/acme/shop/pull/4",
        "result-path": ".sweny/output/result.json",
    }


def test_a_preview_counts_nothing_as_filed_and_leaves_the_checkout_clean(e2e):
    e2e.push({"web/.sweny.yml": "stage: true"})
    e2e.log_bug()
    workspace = e2e.clone()
    run = e2e.run_action(workspace=workspace, working_directory="web")
    assert [run.outputs[name] for name in ("novel-count", "issue-count", "pr-url")] == ["1", "0", ""]
    assert run.outputs["result-path"] == "web/.sweny/output/result.json"
    assert not e2e.github.writes and not run_git(workspace, "status", "--porcelain")


def test_secrets_are_masked_first_and_appear_nowhere_else(e2e):
    secrets = [API_KEY, e2e.github.token, *e2e.datadog.secrets, *e2e.slack.env.values()]
    e2e.log_error("load", message=f"cannot use {' '.join(secrets)}")
    run = e2e.run_action(verbose="true")
    masks = find_workflow_commands(run, "add-mask")
    assert set(secrets) <= set(masks)
    remaining_output = run.out.split("\n", len(masks))[-1]
    assert "::add-mask::" not in remaining_output and e2e.github.issues
    assert not [secret for secret in secrets if secret in remaining_output + run.err + run.summary + str(run.json)]


def test_log_text_cannot_inject_workflow_commands(e2e):
    injection = "bad\n::set-output name=a::b\n ::stop-commands::x ##[error]forged"
    e2e.log_bug()
    e2e.log_error("load", message=injection)
    e2e.script.judge = lambda text: {"title": injection, "root_cause": injection}
    run = e2e.run_action(verbose="true", stage="true")
    command_names = set(re.findall(r"(?m)^\s*::([\w-]+)", run.out + run.err))
    assert command_names == {"add-mask", "group", "endgroup", "warning"} and "##[" not in run.out + run.err
    assert "forged" in run.out and "::warning file=shop/users.py,line=2," in run.out
    assert len(find_workflow_commands(run, "group")) == len(find_workflow_commands(run, "endgroup")) == len(run.path)


@pytest.mark.parametrize(
    ("env", "hint"),
    [
        ({"INPUT_DRYRUN": "true"}, "'dryrun' is not an input. Did you mean 'dry-run'?"),
        ({"INPUT_HONEYCOMB-API-KEY": "dummy"}, "'honeycomb-api-key' is not an input."),
        ({"INPUT_DD-APP-KEY": ""}, "also needs dd-app-key"),
        ({"INPUT_TIME-RANGE": "soon"}, "expected a duration"),
        ({"INPUT_NOTION-API-KEY": "dummy"}, "add its server to mcp-servers-json"),
        ({"INPUT_WORKING-DIRECTORY": "nowhere"}, "from the input working-directory"),
    ],
)
def test_invalid_input_fails_before_any_request(e2e, env, hint):
    e2e.log_bug()
    run = e2e.run_action(env=env, code=2)
    (error,) = find_workflow_commands(run, "error")
    assert hint in error and hint in run.summary and run.outputs == {"status": "failed"}
    assert not (e2e.github.writes or e2e.model.requests or e2e.datadog.requests)


def test_accepts_underscore_inputs_and_unrelated_variables(e2e):
    e2e.log_bug()
    run = e2e.run_action(env={"INPUT_DRY_RUN": "true", "INPUT_DIR": "data"}, cli_version="1", node_version="24")
    assert run.path[-1] == "investigate" and not e2e.github.writes
    assert [
        warning
        for warning in find_workflow_commands(run, "warning")
        if "cli-version, node-version: no effect" in warning
    ]


def test_result_write_failure_keeps_other_outputs(e2e):
    e2e.log_error("load")
    run = e2e.run_action(output_dir="shop/web.py/out", code=1)
    assert "set output-dir" in find_workflow_commands(run, "error")[0]
    assert (run.outputs["status"], run.outputs["issue-count"]) == ("failed", "1")


def test_rejects_output_directory_symlinked_outside_workspace(e2e):
    workspace = e2e.clone()
    (workspace / ".sweny").symlink_to(e2e.repo)
    assert "leaves the workspace" in e2e.run_action(workspace=workspace, code=2).out
    assert not (e2e.repo / "output").exists()


def test_failed_job_example_produces_one_ticket_and_a_fix(e2e):
    jobs = yaml.safe_load((ROOT / "examples/github/failed-job.yml").read_text())["jobs"]
    tests, triage = jobs["test"]["steps"][-2], jobs["triage"]["steps"][-1]
    e2e.remove_fakes(e2e.datadog)
    e2e.push({"tests/test_page.py": app.TEST["content"]})
    workspace, script = e2e.clone(), tests["run"].replace("python", sys.executable, 1)
    assert subprocess.run(["bash", "-o", "pipefail", "-c", script], cwd=workspace, capture_output=True).returncode == 1
    run = e2e.run_action(workspace=workspace, **triage["with"] | {"anthropic-api-key": API_KEY})
    assert run.outputs["issue-count"] == "1" and run.get_node_data("implement")["verification"]["status"] == "proven"


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_a_cancelled_job_reports_what_it_filed(e2e, signal_number):
    e2e.log_bug()
    workspace, implement = e2e.clone(), e2e.script.implement
    (e2e.directory / "temp").mkdir()

    def cancel(turn):
        process.send_signal(signal_number)
        return implement(turn)

    e2e.script.implement = cancel
    env = os.environ | e2e.build_job_env(workspace) | {"TMPDIR": str(e2e.directory / "temp")}
    pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
    process = subprocess.Popen([sys.executable, ROOT / "entrypoint.py"], env=env, text=True, **pipes)
    run = load_job_result(wait_for_run(process).assert_exit(130), workspace)
    assert (run.outputs["status"], run.outputs["issue-count"]) == ("failed", "1")
    assert "cancelled" in run.summary and run.list_writes("issue") and e2e.branches == ["main"]
    assert not list((e2e.directory / "temp").iterdir())
