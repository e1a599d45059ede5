"""The demo repository: a small shop whose history introduces three bugs, and the log that it writes."""

import subprocess
import sys
from datetime import timedelta
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from triage.demo.history import DatedCommit, create_commit, replay_commits
from triage.domain.clock import now

LOG = "shop.log"
_AUTHOR = "Shop team"


def build_repository(directory: Path) -> Path:
    """Create the repository in `directory` (new or empty), simulate six hours of traffic, and return the log path."""
    replay_commits(directory, (DatedCommit(**change) for change in _read_yaml("shop.yml")), _AUTHOR, now())
    simulate_traffic(directory, timedelta(hours=6))
    return directory / LOG


def simulate_traffic(directory: Path, span: timedelta) -> None:
    """Run the shop's current code on the requests of the last `span`, and append the output to its log."""
    times = [str(int(timestamp.timestamp())) for timestamp in (now() - span, now())]
    with (directory / LOG).open("ab") as output:
        subprocess.run([sys.executable, "-BEs", "traffic.py", *times], cwd=directory, stdout=output, check=True)


def load_fixes() -> dict[str, DatedCommit]:
    """Return the prepared fixes, keyed by the name of the failing function."""
    return {function: DatedCommit(**change) for function, change in _read_yaml("fixes.yml").items()}


def commit_fix(directory: Path, fix: DatedCommit) -> str:
    return create_commit(directory, fix, _AUTHOR, now())


def _read_yaml(name: str) -> Any:
    return yaml.safe_load(files("triage.demo").joinpath(name).read_text())
