"""Tests real PostgreSQL and Redis services in both sandboxes."""

import gc
import os
import secrets
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.fix.support import SHOP, build_sandbox_options, connect_docker, find_sleep_pids, wait_until
from tests.support import commit_files, require_program
from triage.sandbox.host_services import find_program_directory
from triage.sandbox.services import Service

pytestmark = pytest.mark.slow

CLIENT = Path(__file__).with_name("postgres_client.py").read_text()
CLIENT_SCRIPT = """\
import os, socket
from postgres_client import query

print(query(os.environ['DATABASE_URL'], 'insert into visits values (1); select count(*), current_user from visits'))
cache = socket.create_connection(('cache', int(os.environ['REDIS_PORT'])))
cache.sendall(b'INCR visits\\r\\n')
print(cache.recv(9), os.environ.get('DEPLOY_TOKEN'))
"""
WORKFLOW = """\
on: push
jobs:
  test:
    runs-on: ubuntu-latest
    services:
      db:
        image: local/postgres
        env: {POSTGRES_USER: shop, POSTGRES_DB: shop_test, POSTGRES_HOST_AUTH_METHOD: trust}
        ports: ["5544:5432"]
      cache:
        image: local/redis
        ports: [6379/tcp]
        options: --privileged -v /:/host --health-cmd "redis-cli ping"
    env:
      DATABASE_URL: postgres://shop@localhost:5544/shop_test
      REDIS_PORT: ${{ job.services.cache.ports[6379] }}
      DEPLOY_TOKEN: ${{ secrets.DEPLOY_TOKEN }}
    steps:
      - run: psql "$DATABASE_URL" -f schema.sql && redis-cli -h cache set visits 6
      - run: python3 -m unittest discover -s tests
"""
FILES = SHOP | {
    ".github/workflows/ci.yml": WORKFLOW,
    "postgres_client.py": CLIENT,
    "use_both.py": CLIENT_SCRIPT,
    "schema.sql": "create table visits (n int);\n",
}


def require_services(sandbox):
    if sandbox == "container":
        if not connect_docker().images.list("local/postgres"):
            pytest.skip("needs the images of tests/images/services.sh")
    elif not (require_program("redis-server") and find_program_directory(Service("postgres"), os.environ["PATH"])):
        pytest.skip("needs PostgreSQL")


def list_redis_processes(port):
    ps_output = subprocess.run(["ps", "-eo", "args"], capture_output=True, text=True).stdout
    return [line for line in ps_output.splitlines() if line.split()[0].endswith("redis-server") and f":{port}" in line]


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_services_start_empty_and_migrated_for_each_run(open_copy, sandbox):
    require_services(sandbox)
    runner = open_copy(sandbox, FILES).test_runner
    assert runner.get_setup_error() is None
    for _ in range(2):
        assert runner.run("python3 use_both.py", {}).output == "[['1', 'shop']]\nb':7\\r\\n' None\n"
    gc.collect()  # the finalizer of an unclosed Docker response raises


def test_failed_service_is_reported_and_skipped(open_copy, sandbox):
    require_services(sandbox)
    pipeline = "test:\n  script: python3 -m unittest\n  services: [{name: local/redis, command: [--no-such, x]}]\n"
    runner = open_copy(sandbox, SHOP | {".gitlab-ci.yml": pipeline}).test_runner
    setup_error = runner.get_setup_error()
    assert setup_error.startswith("The service local/redis did not start") and "Bad directive" in setup_error
    assert runner.run("echo ran", {}).output == "ran\n"


def test_service_can_drop_capability_bounding_set(open_copy):
    """Redis 8's entrypoint does this with Debian 13's `setpriv`, which exits on failure."""
    image = build_sandbox_options("container")["test-image"]
    entrypoint = "[setpriv, --reuid=999, --regid=999, --clear-groups, --nnp, --bounding-set=-all]"
    service = f"{{name: '{image}', alias: web, entrypoint: {entrypoint}, command: [python3, -m, http.server, '8123']}}"
    pipeline = f"test:\n  script: python3 -m unittest\n  services: [{service}]\n"
    runner = open_copy("container", SHOP | {".gitlab-ci.yml": pipeline}).test_runner
    connect = "timeout 20 bash -c 'until : </dev/tcp/127.0.0.1/8123; do sleep 0.1; done' 2>/dev/null && echo connected"
    assert runner.run(connect, {}).output == "connected\n"


def test_bubblewrap_reports_unsupported_service_image(open_copy):
    setup_error = open_copy("bubblewrap", test_services="mysql:8").test_runner.get_setup_error()
    assert "mysql:8" in setup_error and "set `sandbox` to container" in setup_error


def test_service_container_is_isolated_despite_ci_options(open_copy):
    require_services("container")
    port = 20000 + secrets.randbelow(9999)
    workflow = WORKFLOW.replace("6379/tcp", f'"{port}:6379"').replace("image: local/postgres", "image: ''")
    runner = open_copy(
        "container", SHOP | {".github/workflows/ci.yml": workflow.replace("run: psql", "name: psql")}
    ).test_runner
    with runner.open_shell_run("true", {}):
        [service] = [container for container in connect_docker().api.containers() if str(port) in container["Command"]]
        details = connect_docker().api.inspect_container(service["Id"])
        network = details["HostConfig"]["NetworkMode"].removeprefix("container:")
        assert connect_docker().api.inspect_container(network)["HostConfig"]["NetworkMode"] == "none"
    assert (details["HostConfig"]["Privileged"], details["Mounts"]) == (False, [])
    assert not list_redis_processes(port)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_cancellation_stops_services(tmp_path, temp_directory, sandbox, signal_number):
    require_services(sandbox)
    port = 20000 + secrets.randbelow(9999)
    pipeline = "test:\n  script: python3 -m unittest\n  services: [local/redis]\n"
    commit_files(
        tmp_path / "repo", SHOP | {".gitlab-ci.yml": f"{pipeline}  variables: {{URL: 'redis://redis:{port}'}}\n"}
    )
    image = build_sandbox_options(sandbox).get("test-image", "")
    sleep_duration = f"90.{port}"
    command = [sys.executable, str(Path(__file__).with_name("driver.py")), sandbox, image, f"sleep {sleep_duration}"]
    with subprocess.Popen(command, cwd=tmp_path / "repo", env=os.environ | {"TMPDIR": str(temp_directory)}) as process:
        wait_until(lambda: find_sleep_pids(sleep_duration))
        assert list_redis_processes(port)
        process.send_signal(signal_number)
    wait_until(lambda: not list_redis_processes(port))
    if sandbox == "container":
        wait_until(
            lambda: (
                not [
                    container
                    for container in connect_docker().api.containers(all=True)
                    if str(port) in container["Command"]
                ]
            )
        )
