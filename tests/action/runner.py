"""Runs the image as GitHub's runner does, but with no route to anything except the fake services."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import yaml

from tests.e2e.environment import Run, load_job_result
from tests.fix.support import change_owner
from tests.support import ROOT

RELAY = Path(__file__).with_name("relay.py")
RUNNER_USER = 1001
BASE_IMAGE = "local/python:3.15-slim"


def get_docker_socket_path():
    return os.environ["DOCKER_HOST"].removeprefix("unix://")


@contextmanager
def open_loopback_network(engine, image, relay_directory, ports):
    """Yield the name of a Docker network whose only interface is loopback, with `ports` relayed to this machine's."""
    relay_directory.mkdir()
    shutil.copy(RELAY, relay_directory)
    inside = engine.containers.run(
        image,
        entrypoint=["python3", RELAY.name, "inside", *ports],
        network_mode="none",
        volumes=[f"{relay_directory}:/relay"],
        working_dir="/relay",
        detach=True,
    )
    command = [sys.executable, RELAY, "outside", *ports]
    with subprocess.Popen(command, cwd=relay_directory, stdout=subprocess.PIPE) as outside:
        try:
            assert outside.stdout.readline() == b"ready\n" and next(inside.logs(stream=True)).startswith(b"ready")
            assert inside.exec_run(["ls", "/sys/class/net"]).output == b"lo\n"
            yield f"container:{inside.id}"
        finally:
            outside.kill()
            inside.remove(force=True)


class Job:
    """One step. As on a runner, every declared input is passed, empty unless it is set.

    It can reach the loopback ports that `inputs` and its variables name. `exit_stack` removes its containers.
    """

    def __init__(self, engine, image, exit_stack, e2e, inputs, env=None, mounts=None, workspace=None):
        self.workspace = workspace or e2e.clone()
        home = self.workspace.parent
        for name in ("home", "temp", "workflow"):
            (home / name).mkdir()
        (home / "workflow/event.json").write_text(json.dumps({"repository": {"private": True}}))
        for name in ("output", "summary"):
            (home / name).touch()
        if os.geteuid() == 0:
            change_owner(home, RUNNER_USER)
        declared_inputs = yaml.safe_load((ROOT / "action.yml").read_text())["inputs"]
        input_values = dict.fromkeys(declared_inputs, "") | {"github-token": e2e.github.token} | inputs
        variables = {
            **{f"INPUT_{name.upper()}": value for name, value in input_values.items()},
            **{name: value for name, value in e2e.github.env.items() if name != "GITHUB_TOKEN"},
            "DD_API_URL": e2e.datadog.url,
            "ANTHROPIC_BASE_URL": e2e.model.url,
            "HOME": "/github/home",
            "CI": "true",
            "GITHUB_ACTIONS": "true",
            "GITHUB_RUN_ID": "42",
            "GITHUB_WORKSPACE": "/github/workspace",
            "GITHUB_EVENT_PATH": "/github/workflow/event.json",
            "GITHUB_OUTPUT": "/github/file_commands/output",
            "GITHUB_STEP_SUMMARY": "/github/file_commands/summary",
            "RUNNER_TEMP": "/github/runner_temp",
            "ACTIONS_RUNTIME_TOKEN": "dummy-runtime-token",
            "AWS_EC2_METADATA_DISABLED": "true",
            **(env or {}),
        }
        ports = set(re.findall(r"127\.0\.0\.1:(\d+)", " ".join(variables.values())))
        network = exit_stack.enter_context(open_loopback_network(engine, image, home / "relay", ports))
        mounts = {
            **(mounts or {}),
            get_docker_socket_path(): "/var/run/docker.sock",
            self.workspace: "/github/workspace",
            home / "home": "/github/home",
            home / "temp": "/github/runner_temp",
            home / "workflow": "/github/workflow",
            home: "/github/file_commands",
        }
        self.container = engine.containers.create(
            image,
            environment=variables,
            volumes=[f"{outside}:{inside}" for outside, inside in mounts.items()],
            working_dir="/github/workspace",
            network_mode=network,
        )
        exit_stack.callback(self.container.remove, force=True)
        self.container.start()

    def finish(self, code=0, seconds=300):
        exit_code = self.container.wait(timeout=seconds)["StatusCode"]
        out, err = (self.container.logs(stdout=is_stdout, stderr=not is_stdout).decode() for is_stdout in (True, False))
        return load_job_result(Run(exit_code, out, err).assert_exit(code), self.workspace)
