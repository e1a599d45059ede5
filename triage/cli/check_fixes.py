"""The fix probes of `sweny check`: the sandbox, and each project's setup and test suite."""

import re
import time
from collections.abc import Iterator
from dataclasses import replace

from triage.cli.probe_result import ProbeResult, Status
from triage.domain.text import pluralize, to_single_line
from triage.errors import TriageError
from triage.fix.options import SANDBOX
from triage.fix.projects.project import Project
from triage.fix.testing.results import TestRun, run_tests
from triage.fix.testing.runner import TestRunner
from triage.runtime.context import RunContext
from triage.sandbox.base import SandboxError

_SUBJECT = "Fixes"
_SANDBOX = "sandbox for tests"
_MAX_OUTPUT_LINES = 12
_MAX_OUTPUT_CHARACTERS = 1200
_MAX_NAMES_CHARACTERS = 300
_CONNECTION_ERROR = re.compile(r"(?i)connection refused|ECONNREFUSED|could not connect|name resolution|EAI_AGAIN")
_EXAMPLE_VALUES = {
    "setup-command": "<the command that installs what the tests need>",
    "test-command": "<the command that runs the tests>",
    "test-services": "postgres:17",
    "test-env": "DATABASE_URL=postgresql://postgres@localhost/test",
}


def check_fixes(run: RunContext, *, run_commands: bool) -> list[ProbeResult]:
    """Report how each project would be tested. If `run_commands` is true, also run its setup and suite."""
    try:
        if run.workspace.mirror is None:
            detail = "There is no git repository here, so no fix is written: run this in a clone."
            return [ProbeResult(_SUBJECT, _SANDBOX, "failed" if run_commands else "warning", detail)]
        runners = run.workspace.list_test_runners()
    except TriageError as error:
        if isinstance(error, SandboxError) and run.settings[SANDBOX] == "auto" and not run_commands:
            return [ProbeResult(_SUBJECT, _SANDBOX, "warning", f"{error} Until then, fixes are unverified drafts.")]
        return [ProbeResult(_SUBJECT, _SANDBOX, "failed", str(error))]
    sandbox_names = dict.fromkeys(runner.sandbox_name for runner in runners)
    results = [ProbeResult(_SUBJECT, _SANDBOX, "ok", " and ".join(sandbox_names))]
    for runner in runners:
        project = runner.installation.requested_project
        name = f"{project.name} project in {'the repository root' if project.directory == '.' else project.directory}"
        if not run_commands:
            results.append(ProbeResult(_SUBJECT, name, "untried", _describe_plan(project, runner)))
            continue
        try:
            for stage, status, detail in _probe_project(runner):
                results.append(ProbeResult(_SUBJECT, f"{name}, {stage}", status, detail))
        except TriageError as error:
            results.append(ProbeResult(_SUBJECT, name, "failed", str(error)))
    return results


def _describe_plan(project: Project, runner: TestRunner) -> str:
    tools = project.image if runner.sandbox_name == "container" else "this machine's toolchains"
    environment = " and ".join([tools, *(service.image for service in project.services)])
    suite = f"the suite is `{project.suite}`" if project.suite else "no suite was found (set `test-command`)"
    return f"from {project.origin}, with {environment}; {suite}"


def _probe_project(runner: TestRunner) -> Iterator[tuple[str, Status, str]]:
    problem = runner.get_setup_error()
    project = runner.project
    if problem:
        hint = "" if runner.setup_result.exit_code == 0 else _format_config_hint(project, "setup-command")
        yield "setup", "failed", problem + hint
    else:
        yield "setup", "ok", f"{runner.installation.elapsed_seconds:.0f} s, {_describe_plan(project, runner)}"
    if not project.suite:
        yield "suite", "failed", f"No suite was found.{_format_config_hint(project, 'test-command')}"
    elif runner.setup_result.exit_code == 0:
        started = time.monotonic()
        suite = run_tests(runner, project.suite, {})
        yield "suite", *_evaluate_suite(runner, suite, time.monotonic() - started)


def _evaluate_suite(runner: TestRunner, suite: TestRun, seconds: float) -> tuple[Status, str]:
    project = runner.project
    if suite.timed_out:
        return "warning", f"`{project.suite}` did not finish in {runner.timeout_seconds:.0f} s: raise `test-timeout`."
    passed = f"`{project.suite}`: {pluralize(suite.passed_count, 'test')} passed in {seconds:.0f} s"
    if suite.is_green and suite.passed_count:
        return "ok", passed
    if suite.is_green and not suite.has_results:
        return "warning", f"`{project.suite}` passed in {seconds:.0f} s, but no per-test result could be parsed."
    hint = ""
    if _CONNECTION_ERROR.search(suite.output):
        hint = _format_config_hint(project, "test-services", "test-env")
    if suite.passed_count and suite.tests.failed:
        names = to_single_line(runner.redact(", ".join(sorted(suite.tests.failed_names))), _MAX_NAMES_CHARACTERS)
        return "warning", f"{passed}. These fail on the base branch, so they cannot guard a fix: {names}{hint}"
    last_lines = "\n".join(runner.redact(suite.result.output).strip().splitlines()[-_MAX_OUTPUT_LINES:])
    output = runner.format_result(replace(suite.result, output=last_lines), _MAX_OUTPUT_CHARACTERS)
    heading = f"`{project.suite}` does not pass on the base branch:"
    return "failed", f"{heading}\n{output}{hint or _format_config_hint(project, 'test-command')}"


def _format_config_hint(project: Project, *options: str) -> str:
    lines = [f"{option}: {_EXAMPLE_VALUES[option]}" for option in options]
    if project.directory == ".":
        return "\n  ".join(["\nAdd to the Action's inputs, or to .sweny.yml for the command:", *lines])
    service_lines = [f"{project.directory.rpartition('/')[2]}:", f"paths: [{project.directory}/]", *lines]
    return "\nAdd under `services` in the service map (commands run in the repository root):\n  " + "\n    ".join(
        service_lines
    )
