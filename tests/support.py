"""Helpers for all tests: the shared data, git, the installed command and skill contexts."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests import fork_server
from triage.domain.clock import Deadline
from triage.domain.options import Settings
from triage.redact import Redactor
from triage.skills.base import SkillContext

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"
SWENY = str(Path(sys.executable).parent / "sweny")


def require_shared_path(relative_path):
    if not (SHARED / relative_path).exists():
        pytest.skip(f"needs ../shared/{relative_path}")
    return SHARED / relative_path


def require_program(name):
    return shutil.which(name) or pytest.skip(f"needs {name}")


def run_git(directory, *args, **env):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "safe.directory=*"]
    result = subprocess.run(
        ["git", *identity, *args], cwd=directory, env=os.environ | env, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def commit_files(directory, files, message="Change", **env):
    """Write and commit `files`, initializing the repository if necessary. Return the commit's SHA."""
    directory.mkdir(parents=True, exist_ok=True)
    if not (directory / ".git").exists():
        run_git(directory, "init", "-q", "-b", "main")
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    run_git(directory, "add", "-A")
    run_git(directory, "commit", "-q", "-m", message, **env)
    return run_git(directory, "rev-parse", "HEAD")


def run_sweny(*args, cwd=None, env=None, stdin=None):
    return fork_server.run_script(SWENY, args, cwd=cwd, env=os.environ | (env or {}), stdin=stdin)


def make_skill_context(directory, values, timeout_seconds=30, env=None):
    """Build a `SkillContext`. `values` maps each `Option` to its unparsed value."""
    settings = Settings({option.name: option.parse(value) for option, value in values.items()})
    secrets = [value for option, value in values.items() if option.trust == "secret"]
    return SkillContext(
        settings, Deadline(timeout_seconds), Redactor(secrets), directory, directory / "output", env or {}
    )
