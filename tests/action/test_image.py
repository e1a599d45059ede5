"""Tests the built image on a real Docker engine. Only the services and the model are fakes."""

import json
import os
import subprocess
import sys
import time

import pytest

from tests.action.runner import BASE_IMAGE, get_docker_socket_path
from tests.e2e import app
from tests.e2e.scripted_model import ScriptedModel
from tests.fakes.model import API_KEY, OAUTH_TOKEN, call
from tests.support import ROOT, require_program
from triage.cli.starter_files import PLACEHOLDER
from triage.sandbox.docker import LABEL

pytestmark = pytest.mark.slow

OFFICIAL_IMAGE = "python:3.15-slim"
LIBRARY_CHECK = ROOT / "tests/action/check_libraries.py"


@pytest.fixture(scope="module", autouse=True)
def official_image(engine):
    """Tag `BASE_IMAGE` with the official name, which the Dockerfile and the sandbox default to."""
    is_tagged = not engine.images.list(OFFICIAL_IMAGE) and engine.images.get(BASE_IMAGE).tag(OFFICIAL_IMAGE)
    yield
    if is_tagged:
        engine.images.remove(OFFICIAL_IMAGE)


@pytest.fixture
def start(start_job, e2e):
    datadog_keys = {"dd-api-key": e2e.datadog.api_key, "dd-app-key": e2e.datadog.app_key}
    return lambda inputs, *arguments: start_job(datadog_keys | inputs, *arguments)


def build_script_with_shell_call(command):
    """Return the scripted model's `implement` script, preceded by a shell call that runs `command`."""
    implement = ScriptedModel().implement
    return lambda turn: [call("shell", command=command), *implement(turn)] if turn.number == 1 else implement(turn)


def assert_proven_pr(e2e):
    (issue,), (pull_request,) = e2e.github.issues, e2e.github.pull_requests
    assert issue["title"] == app.FINDING["title"] and not pull_request["draft"] and "Fixes #1" in pull_request["body"]
    assert app.FIX["new"] in e2e.run_remote_git("show", f"{pull_request['branch']}:{app.FIX['path']}")


def test_image_has_working_libraries_and_no_build_tools(engine, image):
    script = f"pip check && python3 -I /{LIBRARY_CHECK.name} && ! command -v gcc cc make hatchling && git --version"
    volumes = [f"{LIBRARY_CHECK}:/{LIBRARY_CHECK.name}:ro"]
    output = engine.containers.run(
        image, entrypoint=["sh", "-c", script], volumes=volumes, network_mode="none", remove=True
    )
    assert b"git version" in output
    config = engine.images.get(image).attrs["Config"]
    assert not config.get("User") and config.get("WorkingDir", "") in ("", "/")


def test_an_error_becomes_a_proven_pr_through_a_sibling_sandbox(e2e, start):
    e2e.push({"click.py": "raise SystemExit('the checkout was imported')"})
    e2e.log_bug()
    e2e.script.implement = build_script_with_shell_call("id -u; env; ls /github /var/run/docker.sock")
    job = start({"anthropic-api-key": API_KEY}, {"PYTHONPATH": "/github/workspace"})
    run = job.finish()
    assert_proven_pr(e2e)
    assert run.get_node_data("implement")["verification"]["status"] == "proven" and "🟠" in run.summary.splitlines()[0]
    tool_call = json.dumps(run.json["results"]["implement"]["toolCalls"][0])
    assert (
        "65534" in tool_call
        and tool_call.count("No such file") == 2
        and "INPUT_" not in tool_call
        and "dummy" not in tool_call
    )
    if os.geteuid() == 0:
        assert {path.lstat().st_uid for path in job.workspace.rglob("*")} == {job.workspace.stat().st_uid}

    idle_job = start({"anthropic-api-key": API_KEY})
    idle_run = idle_job.finish()
    assert (idle_run.requests, idle_run.outputs["duplicate-count"], len(e2e.github.issues)) == (0, "1", 1)
    assert_precompiled(idle_job)


def test_an_alert_becomes_a_proven_pr(e2e, start_job):
    alert = {"title": "GET /hello fails", "body": app.capture_real_trace()}
    job = start_job({"anthropic-api-key": API_KEY, "alert": json.dumps(alert)})
    run = job.finish()
    assert_proven_pr(e2e)
    assert run.get_node_data("implement")["verification"]["status"] == "proven"
    assert run.outputs["pr-url"].endswith("/acme/shop/pull/2")
    assert_precompiled(job)


def assert_precompiled(job):
    """Check that the job wrote no bytecode, so the Dockerfile's precompile step covers its imports."""
    paths = sorted(change["Path"] for change in job.container.diff() if change["Path"].endswith(".pyc"))
    assert not paths, " ".join(paths)


def test_the_three_input_example_works_as_written(e2e, start, tmp_path):
    """The job has no network here, so pip installs Claude Code's wheel from a mounted directory."""
    idle_run = start({"claude-oauth-token": OAUTH_TOKEN}, {"PIP_NO_INDEX": "1"}).finish()
    assert idle_run.requests == 0
    e2e.log_bug()
    offline_run = start({"claude-oauth-token": OAUTH_TOKEN}, {"PIP_NO_INDEX": "1"}).finish(1)
    assert "Claude Code could not be installed" in offline_run.out
    download = [sys.executable, "-m", "pip", "download", "--no-deps", "--dest", tmp_path / "wheels"]
    subprocess.run([*download, "-r", ROOT / "requirements/claude-code.txt"], check=True, capture_output=True)
    pip = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "/wheels"}
    run = start({"claude-oauth-token": OAUTH_TOKEN}, pip, {tmp_path / "wheels": "/wheels"}).finish()
    assert_proven_pr(e2e)
    assert run.get_node_data("implement")["verification"]["status"] == "proven"
    assert {request.headers["user-agent"].partition("/")[0] for request in e2e.model.requests} == {"claude-cli"}


def test_a_cancelled_job_removes_its_sandbox_and_reports_what_it_filed(e2e, start, engine):
    def list_sleeping_sandboxes():
        running = engine.api.containers(filters={"label": LABEL, "ancestor": OFFICIAL_IMAGE})
        return [container["Id"] for container in running if "sleep 271" in list_processes(engine, container["Id"])]

    e2e.log_bug()
    e2e.script.implement = build_script_with_shell_call("sleep 271")
    job = start({"anthropic-api-key": API_KEY})
    deadline = time.monotonic() + 120
    while not (sandboxes := list_sleeping_sandboxes()):
        assert time.monotonic() < deadline, job.container.logs().decode()
        time.sleep(0.2)
    job.container.kill("SIGTERM")
    run = job.finish(130, seconds=60)
    assert (run.outputs["status"], run.outputs["issue-count"], run.outputs["pr-url"]) == ("failed", "1", "")
    assert "cancelled" in run.summary and e2e.branches == ["main"]
    assert not engine.api.containers(all=True, filters={"id": sandboxes})


def list_processes(engine, container):
    try:
        return str(engine.api.top(container))
    except OSError:  # the container has just exited
        return ""


def test_an_example_workflow_runs_under_act(e2e, image, source):
    workspace = e2e.clone()
    urls = {name: value for name, value in (e2e.github.env | e2e.model.env).items() if name.endswith("_URL")}
    urls["GITHUB_GRAPHQL_URL"] = f"{e2e.github.api_url}/graphql"  # or act would give github.com's
    event = {"repository": {"private": True}, "inputs": {"alert": app.capture_real_trace(), "stage": "false"}}
    (e2e.directory / "event.json").write_text(json.dumps(event))
    command = [
        *(require_program("unshare"), "--net", "--map-root-user"),  # act needs only the engine's socket
        *(require_program("act"), "workflow_dispatch", "--workflows", ROOT / "examples/github/manual.yml"),
        *("--eventpath", e2e.directory / "event.json", "--local-repository", f"{PLACEHOLDER}={source}"),
        *(
            "--platform",
            f"ubuntu-latest={image}",
            "--network",
            "host",
            "--container-daemon-socket",
            get_docker_socket_path(),
        ),
        *("--pull=false", "--action-offline-mode", "--no-cache-server", "--rm"),
        *("--secret", f"GITHUB_TOKEN={e2e.github.token}", "--secret", f"ANTHROPIC_API_KEY={API_KEY}"),
        *(f"--env={name}={value}" for name, value in (urls | {"GITHUB_REPOSITORY": "acme/shop"}).items()),
    ]
    env = os.environ | {"ACT_DISABLE_VERSION_CHECK": "1", "HOME": str(e2e.directory)}
    process = subprocess.run(command, cwd=workspace, env=env, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout[-6000:] + process.stderr
    assert_proven_pr(e2e)
    assert f"Triage ended in success. Tickets {e2e.git.url}/acme/shop/issues/1, PR http" in process.stdout
