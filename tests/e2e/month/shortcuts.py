"""The substitutions that make a seed fast. None replaces a rule of the product, and some seeds use none."""

import itertools
import os
import re
import sys
from functools import cache
from pathlib import Path

from tests.fakes.server import Response
from triage.engine.validation import load_workflow
from triage.git.command import GitError
from triage.skills.sources.log_search.dialect import SearchScope

REDUCED_MAX_QUERIES = 3
REDUCED_PAGE_SIZE = 200
_workflows = {}
_OPTION_OR_COMMIT_ID = re.compile(r"--[\w-]+|[0-9a-f]{40}(\^\{commit\})?")


class GitMemoryRef:
    """The memory ref on the real git remote, which fails when the git server does."""

    def __init__(self, e2e):
        self._world = e2e

    def delete(self):
        self._world.run_remote_git("update-ref", "-d", "refs/sweny/memory")

    def fail(self, response):
        pass

    def clear_faults(self):
        pass


class InProcessMemoryRef:
    """The compare-and-swap of `RemoteFile`, without the six processes that each git fetch or push starts.

    Branches use the real remote: by its path, which needs no server process, and over HTTP while git is to fail.
    """

    def __init__(self, e2e):
        self._world = e2e
        self._origin_url = e2e.git.remote
        self._commits = map(str, itertools.count(1))
        self.delete()
        self.clear_faults()

    def read(self):
        self._raise_if_failing()
        return self._commit, self._text

    def compare_and_swap(self, expected_commit, text):
        self._raise_if_failing()
        if expected_commit != self._commit:
            return None
        self._commit, self._text = next(self._commits), text
        return self._commit

    def delete(self):
        self._commit = self._text = None

    def fail(self, response):
        """Take the same argument as `FakeService.fail`."""
        self._get_failure = (lambda _: response) if isinstance(response, Response) else response
        self._set_origin(self._world.git.remote)

    def clear_faults(self):
        self._get_failure = lambda _: None
        self._set_origin(str(self._world.git.path))

    def _set_origin(self, url):
        config = self._world.repo / ".git" / "config"
        config.write_text(config.read_text().replace(self._origin_url, url))
        self._origin_url = url

    def _raise_if_failing(self):
        if self._get_failure(None):
            raise GitError("origin refused the credential.")


def _load_workflow_once(path, catalog):
    """Validate each built-in workflow once for the process, instead of once for each sweep."""
    if path not in _workflows:
        _workflows[path] = load_workflow(path, catalog)
    return _workflows[path]


def _cache_immutable_queries(github):
    """Run the fake's git queries once if they name only full commit ids, whose results cannot change."""
    run_git = github.run_git
    run_git_once = cache(run_git)

    def run_git_with_cache(*args, **env):
        is_immutable = all(_OPTION_OR_COMMIT_ID.fullmatch(argument) for argument in args[1:])
        return (run_git_once if is_immutable else run_git)(*args, **env)

    github.run_git = run_git_with_cache


def _bypass_python_launcher(directory, monkeypatch):
    """Link `python3` to the interpreter: a version manager's launcher costs more than the proof's tests."""
    directory.mkdir()
    (directory / "python3").symlink_to(Path(sys.executable).resolve())
    monkeypatch.setenv("PATH", str(directory), prepend=os.pathsep)


def reduce_query_budget(monkeypatch):
    """Shrink the pages and their number, so that a burst of a thousand events exceeds the budget."""
    monkeypatch.setattr("triage.skills.sources.log_search.paging.MAX_QUERIES", REDUCED_MAX_QUERIES)
    monkeypatch.setattr("triage.skills.sources.log_search.paging.PAGE_SIZE", REDUCED_PAGE_SIZE)
    monkeypatch.setattr("triage.skills.sources.log_search.source.SearchScope", _create_scope)


def _create_scope(query, condition, start, end, limit=REDUCED_PAGE_SIZE):
    return SearchScope(query, condition, start, end, limit)


def apply_shortcuts(e2e, monkeypatch):
    """Apply the substitutions, and return the memory ref."""
    memory_ref = InProcessMemoryRef(e2e)
    monkeypatch.setattr("triage.memory.stores.RemoteFile", lambda *_: memory_ref)
    monkeypatch.setattr("tests.fakes.contracts._load_contract", lambda _: None)
    monkeypatch.setattr("triage.startup.load_workflow", _load_workflow_once)
    _cache_immutable_queries(e2e.github)
    _bypass_python_launcher(e2e.directory / "bin", monkeypatch)
    return memory_ref
