"""Builds a repository with one seeded bug in its history, and runs the app to produce its log."""

import random
import shutil
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import yaml

from triage.demo.history import DatedCommit, replay_commits
from triage.domain.clock import now

DATA_DIRECTORY = Path(__file__).parent
POST_LOG_COMMIT_COUNT = 3  # commits made after the log was written, four hours ago


@dataclass(frozen=True)
class Bug:
    split: str
    name: str
    app: str
    kind: str
    subject: str
    faulty: str
    edit: dict[str, str]

    @property
    def file(self) -> str:
        return next(iter(self.edit))


@dataclass(frozen=True)
class SeededCase:
    bug: Bug
    language: str
    repository: Path
    log: Path
    bug_commit: str
    line: int | None  # the faulty line's number at HEAD; None if the bug is its deletion


def load_bugs() -> list[Bug]:
    return [Bug(split, **bug) for split in ("tuning", "held-out") for bug in _load_yaml(f"{split}.yml")]


def build_case(bug: Bug, directory: Path, seed: int = 0) -> SeededCase:
    """Build the repository and the log of `bug`. `seed` determines the order and the dates of the commits."""
    app = _load_yaml(f"apps/{bug.app}.yml")
    changes = _generate_history(app, bug, random.Random(f"{bug.name} {seed}"))
    repository, log = directory / bug.app, directory / "app.log"
    commits = replay_commits(repository, changes, "App team", now())
    bug_commit = commits[[change.subject for change in changes].index(bug.subject)]
    if "error" in _run_app(app["run"], repository, f"{bug_commit}^").lower():
        raise RuntimeError(f"{bug.name}: the app fails even before the bug-introducing commit")
    log.write_text(_run_app(app["run"], repository, commits[-1 - POST_LOG_COMMIT_COUNT]))
    lines = [line.strip() for line in (repository / bug.file).read_text().split("\n")]
    line = lines.index(bug.faulty) + 1 if bug.faulty in lines else None
    return SeededCase(bug, app["language"], repository, log, bug_commit, line)


def _generate_history(app: dict, bug: Bug, rng: random.Random) -> list[DatedCommit]:
    """Return the commits: the initial files first, and the bug among the last ten commits before the deploy."""
    files = [DatedCommit(f"Add {Path(name).name}", 0, {name: text}) for name, text in app["files"].items()]
    edits = [DatedCommit(hours_ago=0, **change) for change in rng.sample(app["unrelated"], len(app["unrelated"]))]
    deployed = [*files, *edits[POST_LOG_COMMIT_COUNT:]]
    deployed.insert(len(deployed) - rng.randrange(10), DatedCommit(bug.subject, 0, edit=bug.edit))
    dated_commits, hours = [], 5.0
    for change in reversed(deployed):
        hours += rng.uniform(1, 36)
        dated_commits.insert(0, replace(change, hours_ago=hours))
    return [
        *dated_commits,
        *(
            replace(change, hours_ago=POST_LOG_COMMIT_COUNT - index)
            for index, change in enumerate(edits[:POST_LOG_COMMIT_COUNT])
        ),
    ]


def _run_app(command: list[str], repository: Path, commit: str) -> str:
    """Run `command` in a copy of `commit`, so that the log has deployment paths and not repository paths."""
    deploy_directory = repository.parent / "srv" / "app"
    deploy_directory.mkdir(parents=True)
    archive = subprocess.run(["git", "archive", commit], cwd=repository, capture_output=True, check=True).stdout
    subprocess.run(["tar", "x"], cwd=deploy_directory, input=archive, check=True)
    command = [sys.executable if argument == "python" else argument for argument in command]
    output = subprocess.run(command, cwd=deploy_directory, stdout=subprocess.PIPE, text=True, check=True).stdout
    shutil.rmtree(deploy_directory.parent)
    return output


def _load_yaml(name: str):
    return yaml.safe_load((DATA_DIRECTORY / name).read_text())
