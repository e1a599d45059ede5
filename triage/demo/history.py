"""Makes a git repository from a list of dated changes."""

import os
import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path

from triage.errors import ConfigError, TriageError


@dataclass(frozen=True)
class DatedCommit:
    """A commit to create. `write` maps paths to contents and `edit` maps paths to hunks.

    Each line of a hunk starts with - (old), + (new) or = (both).
    """

    subject: str
    hours_ago: float
    write: Mapping[str, str] = field(default_factory=dict)
    edit: Mapping[str, str] = field(default_factory=dict)  # hunks are separated by a line of @@


def replay_commits(directory: Path, changes: Iterable[DatedCommit], author: str, now: datetime) -> list[str]:
    """Create a repository in `directory`, commit `changes` in order, and return the commit hashes."""
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise ConfigError(f"{directory} is in use: pass a new or empty directory.")
    directory.mkdir(parents=True, exist_ok=True)
    _run_git(directory, "init", "--quiet", "--initial-branch=main")
    return [create_commit(directory, change, author, now) for change in changes]


def create_commit(directory: Path, change: DatedCommit, author: str, now: datetime) -> str:
    """Commit `change` and return the commit hash."""
    _apply_change(directory, change)
    identity = ("-c", f"user.name={author}", "-c", "user.email=team@example.com")
    date = (now - timedelta(hours=change.hours_ago)).isoformat(timespec="seconds")
    _run_git(directory, "add", "--all")
    _run_git(directory, *identity, "commit", "-qm", change.subject, GIT_AUTHOR_DATE=date, GIT_COMMITTER_DATE=date)
    return _run_git(directory, "rev-parse", "HEAD").strip()


def _apply_change(directory: Path, change: DatedCommit) -> None:
    for name, text in change.write.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    for name, hunks in change.edit.items():
        text = (directory / name).read_text()
        for hunk in hunks.split("@@\n"):
            lines = hunk.splitlines(keepends=True)
            old, new = ("".join(line[1:] for line in lines if line[0] != excluded_prefix) for excluded_prefix in "+-")
            if text.count(old) != 1:
                raise ValueError(f"{change.subject!r} does not match exactly once in {name}:\n{old}")
            text = text.replace(old, new)
        (directory / name).write_text(text)


def _run_git(directory: Path, *args: str, **variables: str) -> str:
    # The user's own configuration could sign these commits, run hooks or point git at another repository.
    env = {"PATH": os.environ.get("PATH", os.defpath), "GIT_CONFIG_NOSYSTEM": "1", **variables}
    try:
        process = subprocess.run(["git", *args], cwd=directory, env=env, capture_output=True, text=True)
    except FileNotFoundError as error:
        raise ConfigError("The demo needs git: install it and try again.") from error
    if process.returncode:
        raise TriageError(f"git could not create the repository in {directory}: {process.stderr.strip()}")
    return process.stdout
