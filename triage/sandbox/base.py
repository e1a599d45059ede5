"""The sandbox interface: disposable copies of one directory, each of which can run a command.

That directory, the seed, contains `work` (the files) and `home` (what setup installs). Every copy is mounted at the
same path, so an editable install points at the copy under test.
"""

import os
import shutil
import stat
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from triage.domain.text import to_single_line
from triage.errors import ToolError, TriageError
from triage.git.files import MAX_FILE_BYTES
from triage.sandbox.services import Service

ROOT = "/sweny"  # the mount point of an isolated copy
USER = 65534  # nobody
MAX_OUTPUT_BYTES = 1_000_000


class SandboxError(TriageError):
    """The sandbox is unavailable or failed. A command that fails inside it returns a result instead."""


class ServiceStartError(SandboxError):
    """A service that the tests need did not start."""

    def __init__(self, service: Service, reason: str) -> None:
        super().__init__(
            f"The service {service.image} did not start (see `test-services`): {to_single_line(reason, 400)}"
        )
        self.service = service


@dataclass(frozen=True)
class FileContent:
    """A file's content and type. For a symlink, `content` is the target."""

    content: bytes
    kind: Literal["file", "program", "link"] = "file"


Edits = Mapping[str, FileContent | None]  # by path; None deletes


@dataclass(frozen=True)
class CommandResult:
    exit_code: int | None  # None after a timeout
    output: str
    reports: Mapping[str, bytes] = field(default_factory=dict)  # the requested report files, by path
    build_failed: bool = False  # then the command did not run, and `output` is the build's


class SandboxCopy(Protocol):
    def run(self, script: str, timeout: float) -> CommandResult:
        """Run a shell script in `work`, with only PATH and HOME set."""

    def list_changed_paths(self) -> list[str]:
        """List the paths under `work` that may differ from the seed."""

    def read(self, path: str, limit: int = MAX_FILE_BYTES) -> FileContent | None:
        """Read a file or symlink under `work`. Raise `ToolError` if it exceeds `limit` bytes."""

    def save_as_seed(self) -> None:
        """Replace the seed with this copy."""


class Sandbox(Protocol):
    def create_copy(
        self, edits: Edits, *, network: bool = False, services: Sequence[Service] = ()
    ) -> AbstractContextManager[SandboxCopy]:
        """Create a copy of the seed with `edits` applied. `services` start empty, and stop with the copy."""

    def close(self) -> None: ...


def collect_output(chunks: Iterable[bytes], timeout: float, stop: Callable[[], None]) -> tuple[str, bool]:
    """Return the tail of `chunks`, and whether `timeout` expired, in which case `stop` was called."""
    timed_out = threading.Event()

    def handle_timeout() -> None:
        timed_out.set()
        stop()

    timer = threading.Timer(timeout, handle_timeout)
    timer.start()
    output = bytearray()
    try:
        for chunk in chunks:
            output += chunk
            del output[:-MAX_OUTPUT_BYTES]
    finally:
        timer.cancel()
    return output.decode(errors="replace"), timed_out.is_set()


def read_file_content(root: Path, path: str, limit: int = MAX_FILE_BYTES) -> FileContent | None:
    """Read the file or symlink `path` without following symlinks. Return None for any other file type."""
    file_path = root / path
    if _has_symlink_parent(file_path) or not os.path.lexists(file_path):
        return None
    if file_path.is_symlink():
        return FileContent(os.fsencode(file_path.readlink()), "link")
    if not file_path.is_file():
        return None
    check_size(path, file_path.stat().st_size, limit)
    return FileContent(file_path.read_bytes(), "program" if file_path.stat().st_mode & stat.S_IXUSR else "file")


def write_file_content(root: Path, path: str, file_content: FileContent | None) -> None:
    file_path = root / path
    if _has_symlink_parent(file_path):
        raise ToolError(f"{path} is inside a symlinked directory: use its real path.")
    remove_path(file_path)
    if file_content is None:
        return
    file_path.parent.mkdir(parents=True, exist_ok=True)
    if file_content.kind == "link":
        file_path.symlink_to(os.fsdecode(file_content.content))
    else:
        file_path.write_bytes(file_content.content)
        file_path.chmod(0o755 if file_content.kind == "program" else 0o644)


def check_size(path: str, size: int, limit: int = MAX_FILE_BYTES) -> None:
    if size > limit:
        raise ToolError(f"{path} is over {limit:,} bytes, too large to change.")


def scan_tree(root: Path) -> dict[str, tuple[int, ...]]:
    """Return a stat signature for each path under `root`. Any write changes it, since programs cannot set ctime.

    Also make directories writable, since Go's caches and some tests make them read-only.
    """
    signatures: dict[str, tuple[int, ...]] = {}
    pending_directories = [str(root)]
    while pending_directories:
        for dir_entry in os.scandir(pending_directories.pop()):
            file_stat, name = dir_entry.stat(follow_symlinks=False), dir_entry.path.removeprefix(f"{root}/")
            if stat.S_ISDIR(file_stat.st_mode):
                Path(dir_entry.path).chmod(0o755)
                pending_directories.append(dir_entry.path)
                signatures[name] = ()
            elif stat.S_ISREG(file_stat.st_mode) or stat.S_ISLNK(file_stat.st_mode):
                signatures[name] = (file_stat.st_ino, file_stat.st_size, file_stat.st_mtime_ns, file_stat.st_ctime_ns)
            else:
                Path(dir_entry.path).unlink()  # a pipe or a socket left by a terminated process
    return signatures


def remove_path(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        scan_tree(path)
        shutil.rmtree(path)
    else:
        with suppress(FileNotFoundError, NotADirectoryError):
            path.unlink()


def _has_symlink_parent(file_path: Path) -> bool:
    return os.path.realpath(file_path.parent) != str(file_path.parent)
