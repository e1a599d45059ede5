"""Storage backends for the memory document: a local file or a git ref."""

import fcntl
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Protocol

from triage.domain.clock import Deadline
from triage.errors import TriageError
from triage.files import make_output_dir, write_atomically
from triage.git.command import GitError
from triage.git.repository import Mirror, RemoteFile

MEMORY_REF = "refs/sweny/memory"
MEMORY_FILE_NAME = "memory.json"
_LOCK_POLL_SECONDS = 0.02


class StoreError(TriageError):
    """The memory store is unavailable. This cannot cause a duplicate ticket, so the run continues."""


class MemoryStore(Protocol):
    @property
    def location(self) -> str: ...

    def read(self) -> str | None: ...

    def compare_and_swap(self, text: str) -> bool:
        """Replace the text last read or written. Return False if another run changed it first."""

    def lock(self) -> AbstractContextManager[bool]:
        """Exclude other runs from filing and yield True, or yield False if the store has no lock."""


class FileStore:
    def __init__(self, directory: Path, deadline: Deadline) -> None:
        self._path = directory / MEMORY_FILE_NAME
        self._deadline = deadline
        self._expected_text: str | None = None
        self.location = str(self._path)

    def read(self) -> str | None:
        self._expected_text = self._read_file()
        return self._expected_text

    def compare_and_swap(self, text: str) -> bool:
        try:
            with self._lock_file(".memory.lock"):
                if self._read_file() != self._expected_text:
                    return False
                write_atomically(self._path, text)
        except OSError as error:
            raise StoreError(f"Memory cannot be written to {self.location}: {error.strerror}.") from error
        self._expected_text = text
        return True

    @contextmanager
    def lock(self) -> Iterator[bool]:
        with self._lock_file(".filing.lock") as is_locked:
            yield is_locked

    def _read_file(self) -> str | None:
        try:
            return self._path.read_text(encoding="utf-8-sig", errors="replace")
        except FileNotFoundError:
            return None
        except OSError as error:
            raise StoreError(f"Memory cannot be read from {self.location}: {error.strerror}.") from error

    @contextmanager
    def _lock_file(self, name: str) -> Iterator[bool]:
        """Lock the file `name`. The OS releases the lock when a run is killed, so the next run is not blocked."""
        try:
            file = (make_output_dir(self._path.parent) / name).open("a")
        except OSError:
            yield False
            return
        with file:
            while not _try_lock(file.fileno()):
                time.sleep(self._deadline.get_remaining_seconds(_LOCK_POLL_SECONDS))
            yield True


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


class GitStore:
    location = MEMORY_REF

    def __init__(self, mirror: Mirror) -> None:
        self._file = RemoteFile(mirror, MEMORY_REF, MEMORY_FILE_NAME)
        self._commit: str | None = None

    def read(self) -> str | None:
        try:
            self._commit, text = self._file.read()
        except GitError as error:
            raise StoreError(
                f"Memory cannot be read from {MEMORY_REF}: the token needs `contents: read`. {error}"
            ) from error
        return text

    def compare_and_swap(self, text: str) -> bool:
        try:
            commit = self._file.compare_and_swap(self._commit, text)
        except GitError as error:
            raise StoreError(
                f"Memory cannot be written to {MEMORY_REF}: the token needs `contents: write`. {error}"
            ) from error
        self._commit = commit or self._commit
        return commit is not None

    @contextmanager
    def lock(self) -> Iterator[bool]:
        yield False
