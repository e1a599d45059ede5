"""Distinguishes a shell command's intended changes from the artifacts of a test run or a build."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import PurePosixPath

from triage.sandbox.base import FileContent, SandboxCopy

_ARTIFACT_PATH = re.compile(r"(^|/)((?i:\.git)(/|$)|node_modules/|__pycache__/)|\.(log|out|pyc|orig|rej|bak|tmp)$")


@dataclass(frozen=True)
class ShellChange:
    path: str
    file: FileContent | None  # None: it was deleted, or was not read
    intended: bool


def list_shell_changes(
    copy: SandboxCopy, command: str, files: Collection[str], edited_paths: Collection[str]
) -> list[ShellChange]:
    """Return the changes to files that `command` names and to the repository's files, deletions first."""
    tokens = {token.removeprefix("./").rstrip("/") for token in re.split(r"[\s'\"=<>|;&(),]+", command)}
    tokens = {token for token in tokens if token.strip("./")}
    known_paths = {*files, *edited_paths}
    changed_paths = {path for path in copy.list_changed_paths() if not _ARTIFACT_PATH.search(path)}
    # A deleted directory is listed without its files, and an edited file that was deleted is not listed at all.
    in_changed_directories = {path for path in known_paths if changed_paths.intersection(list_parent_directories(path))}

    changes = []
    for path in sorted(changed_paths | set(edited_paths) | in_changed_directories):
        # A wildcard matches only files that existed before the command.
        patterns = [token for token in tokens if path in known_paths or "*" not in token]
        if path in command or any(PurePosixPath(path).match(pattern) for pattern in patterns):
            changes.append(ShellChange(path, copy.read(path), intended=True))
        elif path in known_paths and tokens.intersection(list_parent_directories(path)):
            file = copy.read(path)
            changes.append(ShellChange(path, file, intended=file is None))  # as in `rm -r directory`
        elif path in changed_paths and path in known_paths and path not in edited_paths:
            changes.append(ShellChange(path, None, intended=False))  # it is not read, since it may be large
    return sorted(changes, key=lambda change: change.file is not None)


def list_parent_directories(path: str) -> list[str]:
    return [str(directory) for directory in PurePosixPath(path).parents[:-1]]
