"""Runs commands with the host's toolchains, inside bubblewrap or without isolation."""

import os
import select
import shutil
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from triage.git.command import kill_group, start_process_group
from triage.git.files import MAX_FILE_BYTES
from triage.sandbox import host_services
from triage.sandbox.base import (
    MAX_OUTPUT_BYTES,
    CommandResult,
    Edits,
    FileContent,
    SandboxError,
    collect_output,
    read_file_content,
    remove_path,
    scan_tree,
    write_file_content,
)
from triage.sandbox.bubblewrap import Bubblewrap
from triage.sandbox.limits import find_exceeded_limit
from triage.sandbox.services import Service

_POLL_SECONDS = 0.05
_SECONDS_BETWEEN_LIMIT_CHECKS = 0.2
_OOM_EXIT_CODE = 137  # the exit code of a container that ran out of memory


class LocalSandbox:
    """A sandbox that reuses one live directory, and restores its modified paths from the seed before each use."""

    def __init__(self, seed: Path, path: str, bubblewrap: Bubblewrap | None, *, writable: bool = True) -> None:
        self._seed = seed
        self._live_directory = seed.with_name("live")
        self._live_directory.mkdir()
        self._path = path
        self._bubblewrap = bubblewrap
        self._writable = writable
        self._signatures: dict[str, tuple[int, ...]] = {}
        self._network = False
        self._services: Sequence[Service] = ()
        self._process: subprocess.Popen[bytes] | None = None
        self._exceeded_limit: str | None = None

    @contextmanager
    def create_copy(
        self, edits: Edits, *, network: bool = False, services: Sequence[Service] = ()
    ) -> Iterator[LocalSandbox]:
        self._network = network
        self._services = services
        try:
            self._restore_seed()
            deletions_first = sorted(edits, key=lambda path: edits[path] is not None)
            for path in deletions_first:
                write_file_content(self._live_directory / "work", path, edits[path])
            yield self
        except OSError as error:
            raise SandboxError(f"The sandbox's files could not be used: {error}.") from error

    def run(self, script: str, timeout: float) -> CommandResult:
        start_script = host_services.build_start_script(self._services, self._path)
        # The shell stays the first process, to reap the others.
        argv = ["/bin/sh", "-c", f"{start_script}(\n{script}\n); exit"]
        if self._bubblewrap:
            names = [name for service in self._services for name in service.host_names]
            argv_prefix = self._bubblewrap.build_command(
                self._live_directory, names, network=self._network, writable=self._writable
            )
            argv = [*argv_prefix, *argv]
        env = {"PATH": self._path, "HOME": str(self._live_directory / "home")}
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self._exceeded_limit = None
        with start_process_group(argv, cwd=self._live_directory / "work", env=env, **streams) as process:
            self._process = process
            output, timed_out = collect_output(self._stream_output(process), timeout, self.close)
        if self._exceeded_limit:
            return CommandResult(_OOM_EXIT_CODE, f"{output}\n[stopped at the limit of {self._exceeded_limit}]")
        result = CommandResult(None if timed_out else process.returncode, output)
        host_services.check_started(self._services, result)
        return result

    def list_changed_paths(self) -> list[str]:
        return [name.removeprefix("work/") for name in self._list_modified_paths() if name.startswith("work/")]

    def read(self, path: str, limit: int = MAX_FILE_BYTES) -> FileContent | None:
        return read_file_content(self._live_directory / "work", path, limit)

    def save_as_seed(self) -> None:
        self._signatures = scan_tree(self._live_directory)
        remove_path(self._seed)
        shutil.copytree(self._live_directory, self._seed, symlinks=True)

    def close(self) -> None:
        if self._process and self._process.returncode is None:
            kill_group(self._process)

    def _stream_output(self, process: subprocess.Popen[bytes]) -> Iterator[bytes]:
        """Yield the output of `process` until it exits. Under bubblewrap, also enforce the resource limits."""
        assert process.stdout
        next_check = time.monotonic() + _SECONDS_BETWEEN_LIMIT_CHECKS
        while True:
            has_exited = process.poll() is not None
            readable, _, _ = select.select([process.stdout], [], [], _POLL_SECONDS)
            chunk = os.read(process.stdout.fileno(), MAX_OUTPUT_BYTES) if readable else b""
            yield chunk
            # Under bubblewrap, the pipe closes when the last process exits. Otherwise a background job may keep it
            # open.
            closed = readable and not chunk
            if has_exited and (closed or not self._bubblewrap):
                return
            if closed:  # a process may close its output and keep running
                time.sleep(_POLL_SECONDS / 10)
            if self._bubblewrap and not has_exited and time.monotonic() > next_check:
                self._enforce_limits(process)
                next_check = time.monotonic() + _SECONDS_BETWEEN_LIMIT_CHECKS

    def _enforce_limits(self, process: subprocess.Popen[bytes]) -> None:
        if limit := find_exceeded_limit(process.pid):
            self._exceeded_limit = limit
            kill_group(process)

    def _list_modified_paths(self) -> list[str]:
        """List the paths that differ from the seed, sorted so that a directory precedes its contents."""
        return sorted({name for name, _ in scan_tree(self._live_directory).items() ^ self._signatures.items()})

    def _restore_seed(self) -> None:
        if not self._signatures:
            shutil.copytree(self._seed, self._live_directory, symlinks=True, dirs_exist_ok=True)
        else:
            modified_paths = self._list_modified_paths()
            for name in modified_paths:  # remove all first, or a removal could follow a restored symlink
                remove_path(self._live_directory / name)
            for name in modified_paths:
                if self._signatures.get(name) == ():
                    (self._live_directory / name).mkdir()
                elif name in self._signatures:
                    shutil.copy2(self._seed / name, self._live_directory / name, follow_symlinks=False)
        self._signatures = scan_tree(self._live_directory)
