"""Tests that a run leaves no process or container behind, and that the container sandbox works inside a container."""

import os
import secrets
import signal
import subprocess
import sys
from pathlib import Path

import docker
import pytest

from tests.fix.support import SHOP, build_sandbox_options, connect_docker, find_sleep_pids, run_shell, wait_until
from tests.support import ROOT, commit_files
from triage.sandbox.limits import MEMORY_BYTES, PROCESSES

pytestmark = pytest.mark.slow

DRIVER = str(Path(__file__).with_name("driver.py"))


@pytest.fixture
def sleep_duration():
    """Return a unique sleep duration, which identifies this test's processes."""
    return f"90.{secrets.randbelow(10**9)}"


@pytest.fixture
def image():
    """Yield a test image with a unique label, which its derived images and containers inherit."""
    client, label = connect_docker(), f"test-{secrets.token_hex(6)}"
    container = client.containers.create(build_sandbox_options("container")["test-image"], network_mode="none")
    container.commit(label, changes=f"LABEL {label}=1")
    container.remove()
    yield label
    # A parent image must be removed after its children, and images created in the same second are listed in any order.
    parent = client.images.get(label).id
    for derived_image in sorted(
        client.images.list(filters={"label": label}), key=lambda derived_image: derived_image.id == parent
    ):
        client.images.remove(derived_image.id, force=True)


def list_containers(image):
    return connect_docker().api.containers(all=True, filters={"label": image})


def test_background_job_ends_with_command(open_copy, sandbox, sleep_duration):
    assert run_shell(open_copy(sandbox), f"setsid sleep {sleep_duration} & sleep 0.2; echo done") == "done\n[exit 0]"
    assert not find_sleep_pids(sleep_duration)


def test_background_job_does_not_block_unsandboxed_command(open_copy, sleep_duration):
    assert run_shell(open_copy("off"), f"sleep {sleep_duration} & echo done") == "done\n[exit 0]"
    wait_until(lambda: not find_sleep_pids(sleep_duration))


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_cancellation_leaves_no_processes(tmp_path, temp_directory, sandbox, sleep_duration, signal_number, request):
    build_sandbox_options(sandbox)
    image = request.getfixturevalue("image") if sandbox == "container" else ""
    commit_files(tmp_path / "repo", SHOP)
    command = [
        sys.executable,
        DRIVER,
        sandbox,
        image,
        f"trap '' INT TERM; setsid sleep {sleep_duration} & sleep {sleep_duration}",
    ]
    env = os.environ | {"TMPDIR": str(temp_directory)}
    with subprocess.Popen(command, cwd=tmp_path / "repo", env=env, stderr=subprocess.DEVNULL) as process:
        wait_until(lambda: len(find_sleep_pids(sleep_duration)) == 2)
        process.send_signal(signal_number)
        process.wait(60)  # the sleep alone would end it later
    wait_until(lambda: not find_sleep_pids(sleep_duration))
    if image:
        wait_until(lambda: not list_containers(image))
    if signal_number == signal.SIGINT:
        assert not list(temp_directory.iterdir())
        assert not image or len(connect_docker().images.list(all=True, filters={"label": image})) == 1


def test_container_has_limits_and_no_mounts(open_copy, image):
    with open_copy("container", test_image=image).test_runner.open_shell_run("true", {}):
        [container] = list_containers(image)
        details = connect_docker().api.inspect_container(container["Id"])
    limits = details["HostConfig"]
    assert (limits["Memory"], limits["PidsLimit"]) == (MEMORY_BYTES, PROCESSES)
    assert (limits["NetworkMode"], limits["Privileged"], details["Mounts"]) == ("none", False, [])
    assert not list_containers(image)


def test_sibling_container_works_without_shared_paths(tmp_path, image):
    """Run as the Action does: as root in a container, with the engine's socket mounted and a remapped workspace."""
    client, socket = connect_docker(), os.environ["DOCKER_HOST"].removeprefix("unix://")
    if not socket.startswith("/") or sys.platform != "linux":
        pytest.skip("needs an engine on this machine")
    commit_files(tmp_path / "repo", SHOP)
    # Mount the host's Python and git into the outer container.
    shared_paths = [
        "/usr",
        "/etc/alternatives",
        sys.base_prefix,
        sys.prefix,
        str(Path(docker.__file__).parents[1]),
        str(ROOT),
    ]
    volumes = [f"{path}:{path}:ro" for path in dict.fromkeys(shared_paths)]
    volumes += [f"{tmp_path / 'repo'}:/github/workspace", f"{socket}:/engine.sock"]
    script = "python3 -m unittest discover -s tests; id -u; ls -d /engine.sock /github; echo x > made.txt"
    output = client.containers.run(
        build_sandbox_options("container")["test-image"],
        [sys.executable, "-B", DRIVER, "auto", image, script],
        environment={"DOCKER_HOST": "unix:///engine.sock", "PYTHONPATH": str(ROOT)},
        volumes=volumes,
        working_dir="/github/workspace",
        network_mode="none",
        remove=True,
    ).decode()
    assert "Ran 1 test" in output
    assert "\n65534\n" in output
    assert output.count("No such file") == 2
    assert "Kept the change to made.txt" in output
    assert sorted(path.name for path in (tmp_path / "repo").iterdir()) == [".git", "shop", "tests"]
    assert not list_containers(image)


def test_container_sandbox_exits_without_closed_file_errors(tmp_path, temp_directory):
    """Python reports these errors from 3.13 on, and earlier in development mode."""
    commit_files(tmp_path / "repo", SHOP)
    command = [
        sys.executable,
        "-X",
        "dev",
        DRIVER,
        "container",
        build_sandbox_options("container")["test-image"],
        "echo hi",
    ]
    env = os.environ | {"TMPDIR": str(temp_directory)}
    result = subprocess.run(command, cwd=tmp_path / "repo", env=env, capture_output=True, text=True)
    assert result.stdout == "hi\n[exit 0]\n"
    assert "Traceback" not in result.stderr
