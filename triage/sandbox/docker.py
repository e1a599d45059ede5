"""Runs commands in containers. Files are transferred as archives, so the engine need not share a file system."""

import io
import os
import stat
import tarfile
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import IO, Any

import docker
from docker.errors import APIError

from triage.git.files import MAX_FILE_BYTES
from triage.sandbox.base import ROOT, USER, CommandResult, Edits, FileContent, SandboxError, check_size
from triage.sandbox.docker_clients import archive_client_programs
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
from triage.sandbox.docker_services import run_service, wait_until_ready
from triage.sandbox.services import Service

_WORK = f"{ROOT}/work"
_DIRECTORY_BIT = 1 << 31  # of a file's mode, as the engine reports it


class DockerSandbox:
    """A sandbox in which each copy is a new container of an image that contains the seed."""

    def __init__(self, client: docker.DockerClient, image: str, seed: Path, *, writable: bool = True) -> None:
        self._client = client
        self._image = image
        self._seed: Path | None = seed
        self._owner = USER if writable else 0
        self._created_images: list[str] = []
        self._client_archives: dict[str, bytes | None] = {}  # by the service's image
        self._id = ""

    @contextmanager
    def create_copy(
        self, edits: Edits, *, network: bool = False, services: Sequence[Service] = ()
    ) -> Iterator[DockerSandbox]:
        api = self._client.api
        try:
            if self._seed:
                self._build_seed_image(self._seed)
            host_names = [name for service in services for name in service.host_names]
            with (
                self._start_container(self._select_setup_network() if network else "none", host_names),
                ExitStack() as exit_stack,
            ):
                running_services = [
                    exit_stack.enter_context(run_service(self._client, service_instance, self._id))
                    for service_instance in services
                ]
                if deleted := [path for path, file_content in edits.items() if file_content is None]:
                    self._execute_command(["rm", "-f", "--", *deleted], 60)
                api.put_archive(self._id, _WORK, _build_archive(edits))
                for service, service_instance in zip(services, running_services, strict=True):
                    wait_until_ready(self._client, service, service_instance, self._id)
                    self._install_clients(service, service_instance.container)
                yield self
        except DOCKER_ERRORS as error:
            raise SandboxError(f"The container sandbox failed (see `test-image`): {describe_error(error)}") from error

    def run(self, script: str, timeout: float) -> CommandResult:
        # Use one pipe: the engine reads two in arbitrary order, which interleaves partial lines.
        return self._execute_command(["/bin/sh", "-c", f"exec 2>&1\n{script}"], timeout)

    def list_changed_paths(self) -> list[str]:
        paths = [change["Path"] for change in self._client.api.diff(self._id) or []]
        return [path.removeprefix(f"{_WORK}/") for path in paths if path.startswith(f"{_WORK}/")]

    def read(self, path: str, limit: int = MAX_FILE_BYTES) -> FileContent | None:
        try:
            chunks, file_stat = self._client.api.get_archive(self._id, f"{_WORK}/{path}")
        except APIError as error:
            if error.status_code == 404 or "not a directory" in str(error):
                return None
            raise
        if file_stat["mode"] & _DIRECTORY_BIT:
            return None
        check_size(path, file_stat["size"], limit)
        with tarfile.open(fileobj=io.BytesIO(b"".join(chunks))) as archive:
            member = archive.getmembers()[0]
            if member.issym():
                return FileContent(os.fsencode(member.linkname), "link")
            file = archive.extractfile(member)
            if file is None:
                return None
            return FileContent(file.read(), "program" if member.mode & stat.S_IXUSR else "file")

    def save_as_seed(self) -> None:
        self._image = self._client.api.commit(self._id)["Id"]
        self._created_images.append(self._image)

    def close(self) -> None:
        self._remove_container()
        while self._created_images:
            with suppress(*DOCKER_ERRORS):
                self._client.api.remove_image(self._created_images.pop(), force=True, noprune=True)

    def _install_clients(self, service: Service, container: str) -> None:
        if service.image not in self._client_archives:
            self._client_archives[service.image] = archive_client_programs(self._client, service, container)
        if archive := self._client_archives[service.image]:
            self._client.api.put_archive(self._id, f"{ROOT}/home", archive)

    def _build_seed_image(self, seed: Path) -> None:
        """Build the image that contains `seed`."""
        with suppress(*DOCKER_ERRORS):  # remove the leftovers of killed runs
            self._client.containers.prune({"label": LABEL, "until": "24h"})
            self._client.images.prune({"label": LABEL, "until": "24h"})
        ensure_image(self._client, self._image)
        with tempfile.TemporaryFile() as file, self._start_container("none"):
            with tarfile.open(fileobj=file, mode="w") as archive:
                archive.add(seed / "work", "work", filter=lambda member: _normalize_member(member, self._owner))
                archive.add(seed / "home", "home", filter=_normalize_member)
            file.seek(0)
            self._client.api.put_archive(self._id, ROOT, file)
            self.save_as_seed()
        self._seed = None

    @contextmanager
    def _start_container(self, network: str, host_names: Sequence[str] = ()) -> Iterator[None]:
        """Start a container whose first process reads sweny's connection, so it exits even if sweny is killed."""
        api: Any = self._client.api
        hosts = dict.fromkeys(host_names, "127.0.0.1")
        host_config = api.create_host_config(
            network_mode=network, extra_hosts=hosts, log_config={"type": "none"}, **HOST_CONFIG
        )
        self._id = api.create_container(
            self._image,
            entrypoint=["/bin/sh", "-c", "cat >/dev/null; exit"],
            user=f"{USER}:{USER}",
            working_dir=ROOT,
            stdin_open=True,
            labels=[LABEL],
            healthcheck={"test": ["NONE"]},
            host_config=host_config,
            use_config_proxy=False,
        )["Id"]
        try:
            connection = api.attach_socket(self._id, {"stdin": 1, "stdout": 1, "stream": 1})
            with close_response_on_exit(connection):
                api.start(self._id)
                yield
        finally:
            self._remove_container()

    def _execute_command(self, argv: list[str], timeout: float) -> CommandResult:
        env = {"HOME": f"{ROOT}/home"}
        return execute_in_container(self._client, self._id, argv, timeout, workdir=_WORK, environment=env)

    def _remove_container(self) -> None:
        if self._id:
            remove_container(self._client, self._id)

    def _select_setup_network(self) -> str:
        """Return the default bridge network or, if the engine has none, the host network."""
        return "bridge" if any(network.name == "bridge" for network in self._client.networks.list()) else "host"


def _normalize_member(member: tarfile.TarInfo, owner: int = USER) -> tarfile.TarInfo:
    """Set the `owner` and default permissions on `member`, and return it."""
    member.uid = member.gid = owner
    member.uname = member.gname = ""
    is_executable = member.isdir() or member.mode & stat.S_IXUSR
    member.mode = 0o755 if is_executable else 0o644
    return member


def _build_archive(edits: Edits) -> IO[bytes]:
    """Archive the files in `edits` with their directories, which the engine would otherwise create as root."""
    files = {path: file_content for path, file_content in edits.items() if file_content}
    directories = {str(directory) for path in files for directory in PurePosixPath(path).parents[:-1]}
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for path in sorted(directories):
            archive.addfile(_build_member(path, None))
        for path, file_content in files.items():
            archive.addfile(_build_member(path, file_content), io.BytesIO(file_content.content))
    buffer.seek(0)
    return buffer


def _build_member(path: str, file_content: FileContent | None) -> tarfile.TarInfo:
    """Build the tar header for a file or symlink or, if `file_content` is None, for a directory."""
    member = tarfile.TarInfo(path)
    member.mtime = time.time()
    if file_content is None:
        member.type = tarfile.DIRTYPE
    elif file_content.kind == "link":
        member.type = tarfile.SYMTYPE
        member.linkname = os.fsdecode(file_content.content)
    else:
        member.size = len(file_content.content)
        member.mode = 0o755 if file_content.kind == "program" else 0o644
    return _normalize_member(member)
