"""Runs `sweny why` and `sweny report` in this process, and asserts that they are read-only."""

from contextlib import chdir

from click.testing import CliRunner

from tests.e2e.environment import Run
from triage.cli import main


def run_read_only(e2e, *args, env=None, code=0):
    """Run a command, and fail if it calls the model or changes the tracker, the remote or a file."""

    def take_snapshot():
        files = {path: path.read_bytes() for path in e2e.repo.glob(".sweny/**/*") if path.is_file()}
        return len(e2e.model.requests), len(e2e.github.writes), e2e.run_remote_git("for-each-ref"), files

    before = take_snapshot()
    with chdir(e2e.repo):
        result = CliRunner().invoke(main, list(map(str, args)), env=e2e.env | (env or {}), catch_exceptions=False)
    assert take_snapshot() == before
    return Run(result.exit_code, result.stdout, result.stderr).assert_exit(code)


def run_why(e2e, *args, **options):
    """Return the output of `sweny why` with whitespace collapsed."""
    return " ".join(run_read_only(e2e, "why", *args, **options).out.split())
