"""Docker engine calls shared by the sandbox container and its services."""

import time
from collections.abc import Mapping
from contextlib import AbstractContextManager, closing, suppress
from functools import partial
from typing import Any

import docker
from docker.errors import DockerException, ImageNotFound

from triage.domain.text import to_single_line
from triage.sandbox.base import CommandResult, SandboxError, collect_output
from triage.sandbox.limits import MEMORY_BYTES, PROCESSES

LABEL = "sweny-triage.sandbox"
DOCKER_ERRORS = (DockerException, OSError)  # the errors of `requests` are OSErrors
HOST_CONFIG: Mapping[str, Any] = {
    "auto_remove": True,
    "cap_drop": ["ALL"],
    "security_opt": ["no-new-privileges"],
    "mem_limit": MEMORY_BYTES,
    "memswap_limit": MEMORY_BYTES,
    "pids_limit": PROCESSES,
}


def connect_to_engine(env: Mapping[str, str]) -> docker.DockerClient:
    try:
        client = docker.from_env(environment={"HOME": "", **env}, timeout=10)
    except DOCKER_ERRORS as error:
        raise SandboxError("no Docker engine is reachable") from error
    client.api.timeout = 600  # committing an image after setup can be slow
    return client


def describe_error(error: Exception) -> str:
    return to_single_line(str(getattr(error, "explanation", None) or error), 300)


def ensure_image(client: docker.DockerClient, name: str) -> None:
    """Pull the image `name` unless the engine already has it."""
    try:
        client.images.get(name)
    except ImageNotFound:
        client.images.pull(name)


def close_response_on_exit(stream: Any) -> AbstractContextManager[object]:
    """Return a context manager that closes the HTTP response behind an exec or attach `stream`.

    The Docker SDK leaves it open, and its finalizer prints a traceback if the socket is garbage-collected first.
    """
    return closing(stream._response)


def execute_in_container(
    client: docker.DockerClient, container: str, argv: list[str], timeout: float, **options: Any
) -> CommandResult:
    """Run `argv` in a running container. Remove the container if `timeout` expires."""
    api = client.api
    exec_id = api.exec_create(container, argv, **options)["Id"]
    stream = api.exec_start(exec_id, stream=True)
    with close_response_on_exit(stream):
        output, timed_out = collect_output(stream, timeout, partial(remove_container, client, container))
    if timed_out:
        return CommandResult(None, output)
    while (state := api.exec_inspect(exec_id))["Running"]:
        time.sleep(0.02)  # the engine records the exit just after it ends the stream
    return CommandResult(state["ExitCode"], output)


def remove_container(client: docker.DockerClient, container: str) -> None:
    with suppress(*DOCKER_ERRORS):
        client.api.remove_container(container, v=True, force=True)
    with suppress(*DOCKER_ERRORS):  # the engine may be removing it already
        client.api.wait(container, timeout=30, condition="removed")
