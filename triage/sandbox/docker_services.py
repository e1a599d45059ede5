"""Runs a service's image in the network namespace of the sandbox container."""

import re
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import docker
from docker.errors import APIError

from triage.sandbox.base import ServiceStartError
from triage.sandbox.docker_engine import (
    DOCKER_ERRORS,
    HOST_CONFIG,
    LABEL,
    close_response_on_exit,
    describe_error,
    ensure_image,
    execute_in_container,
    remove_container,
)
from triage.sandbox.services import MYSQL, POSTGRES, REDIS, START_TIMEOUT_SECONDS, Service

# Official images start as root, chown their data directory to their own user, and switch to that user. Redis 8's also
# clears its bounding set, which requires SETPCAP.
_CAPABILITIES = ["CHOWN", "DAC_OVERRIDE", "FOWNER", "SETGID", "SETUID", "SETPCAP", "NET_BIND_SERVICE"]
_SHARED_MEMORY = "256m"
_POLL_SECONDS = 0.1
_LOG_BYTES = 300
# Matches a listening socket in /proc/net/tcp: "0: 0100007F:1538 00000000:0000 0A"
_LISTENING = re.compile(r":([0-9A-F]{4}) 0+:0000 0A")


@dataclass(frozen=True)
class RunningService:
    container: str
    ports: set[int]  # it is ready when it listens on one of these
    log_tail: Future[str]  # resolves when the container exits


@contextmanager
def run_service(client: docker.DockerClient, service: Service, sandbox: str) -> Iterator[RunningService]:
    """Start `service` in the PID namespace of `sandbox`, so that it exits with it even if sweny is killed."""
    api: Any = client.api
    namespace_mode = f"container:{sandbox}"
    host_config = api.create_host_config(
        network_mode=namespace_mode,
        pid_mode=namespace_mode,
        cap_add=_CAPABILITIES,
        shm_size=_SHARED_MEMORY,
        log_config={"type": "none"},
        **HOST_CONFIG,
    )
    env, command = _configure_port(service)
    try:
        ensure_image(client, service.image)
        container = api.create_container(
            service.image,
            command=command or None,
            entrypoint=list(service.entrypoint) or None,
            environment=env,
            labels=[LABEL],
            healthcheck={"test": ["NONE"]},
            host_config=host_config,
            use_config_proxy=False,
        )["Id"]
    except DOCKER_ERRORS as error:
        raise ServiceStartError(service, describe_error(error)) from error
    with ThreadPoolExecutor(1) as reader:
        try:
            ports = _get_expected_ports(service, api.inspect_container(container)["Config"])
            # The engine keeps no log of a container that removes itself.
            output = reader.submit(_read_log_tail, api.attach(container, stream=True))
            try:
                api.start(container)
            except APIError as error:
                raise ServiceStartError(service, describe_error(error)) from error
            yield RunningService(container, ports, output)
        finally:
            remove_container(client, container)


def wait_until_ready(client: docker.DockerClient, service: Service, running: RunningService, sandbox: str) -> None:
    """Wait for the service's port, then for its health command, which alone passes during database initialization."""
    deadline = time.monotonic() + START_TIMEOUT_SECONDS
    while reason := _get_readiness_blocker(client, service, running, sandbox):
        if running.log_tail.done():
            raise ServiceStartError(service, f"its container exited. {running.log_tail.result()}")
        if time.monotonic() > deadline:
            raise ServiceStartError(service, f"after {START_TIMEOUT_SECONDS} seconds, {reason}")
        time.sleep(_POLL_SECONDS)


def _get_expected_ports(service: Service, image_config: Mapping[str, Any]) -> set[int]:
    if service.port:
        return {service.port}
    exposed = image_config.get("ExposedPorts") or ()
    return {int(port.removesuffix("/tcp")) for port in exposed if port.endswith("/tcp")}


def _read_log_tail(output: Iterator[bytes]) -> str:
    """Consume a container's `output`, and return its last `_LOG_BYTES` bytes."""
    tail = b""
    with suppress(*DOCKER_ERRORS), close_response_on_exit(output):
        for chunk in output:
            tail = (tail + chunk)[-_LOG_BYTES:]
    return tail.decode(errors="replace")


def _get_readiness_blocker(
    client: docker.DockerClient, service: Service, running: RunningService, sandbox: str
) -> str | None:
    if running.ports:
        sockets = execute_in_container(
            client, sandbox, ["cat", "/proc/net/tcp", "/proc/net/tcp6"], START_TIMEOUT_SECONDS
        ).output
        listening = {int(port, 16) for port in _LISTENING.findall(sockets)}
        if not listening & running.ports:
            return f"nothing listens on port {min(running.ports)}"
    if not service.health_command:
        return None
    try:
        health = execute_in_container(
            client, running.container, ["/bin/sh", "-c", _get_health_command(service)], START_TIMEOUT_SECONDS
        )
    except APIError as error:
        return describe_error(error)
    return None if health.exit_code == 0 else f"its health command fails: {health.output}"


def _has_custom_port(service: Service) -> bool:
    return service.server is not None and service.port not in (None, service.server.port)


def _get_health_command(service: Service) -> str:
    """Return the health command, or a no-op for a custom port: the command would connect to the default port."""
    return "true" if _has_custom_port(service) else service.health_command


def _configure_port(service: Service) -> tuple[dict[str, str], list[str]]:
    """Return the environment and command that set the service's port, since a shared loopback has no port mapping."""
    env, command = dict(service.env), list(service.command)
    if _has_custom_port(service):
        if service.server is POSTGRES:
            env["PGPORT"] = str(service.port)
        elif service.server is MYSQL:
            env["MYSQL_TCP_PORT"] = str(service.port)
        elif service.server is REDIS:
            command += ["--port", str(service.port)]
    return env, command
