"""Runs a test command so that its runner reports on each test.

Reporting is enabled through environment variables and the files in `hooks/`, which work through any script or wrapper.
"""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files
from pathlib import PurePosixPath

from triage.fix.installation import strip_control_codes
from triage.fix.scripts import REPORT_DIRECTORY
from triage.fix.testing.results.console_output import parse_console_output
from triage.fix.testing.results.go import parse_go_output
from triage.fix.testing.results.outcomes import FailedTest, TestResults
from triage.fix.testing.results.reports import parse_report
from triage.fix.testing.results.tap import parse_tap
from triage.fix.testing.runner import TestRunner
from triage.sandbox.base import CommandResult, Edits

MAX_SELECTED_TESTS = 50  # with more failures than this, the whole command is run again

_ENABLE_REPORTS = """\
export PYTEST_ADDOPTS="$PYTEST_ADDOPTS --junitxml=$SWENY_REPORTS/pytest.xml"
export PYTEST_ADDOPTS="$PYTEST_ADDOPTS -o junit_logging=all -o junit_log_passing_tests=false"
export TOX_OVERRIDE="${TOX_OVERRIDE:+$TOX_OVERRIDE;}testenv.pass_env+=PYTEST_ADDOPTS"
export NODE_OPTIONS="$NODE_OPTIONS --require $SWENY_HOOKS/add_reporter.cjs" TAP_REPORTER=tap
export PYTHONPATH="$SWENY_HOOKS${PYTHONPATH:+:$PYTHONPATH}"
export SPEC_OPTS="$SPEC_OPTS --format progress --format json --out $SWENY_REPORTS/rspec.json"
export GOFLAGS="$GOFLAGS -v"
"""
# A failed test stops neither its runner nor the calling script. Exit code 0 then shows that every test was reached.
_KEEP_GOING = """\
export SWENY_KEEP_GOING=1 MAVEN_OPTS="$MAVEN_OPTS -Dmaven.test.failure.ignore=true"
export SPEC_OPTS="$SPEC_OPTS --no-fail-fast --failure-exit-code 0"
mkdir -p "$SWENY_HOOKS/bin" && chmod +x "$SWENY_HOOKS/keep_going.sh"
for program in go cargo; do
    ! command -v $program >/dev/null || ln -sf ../keep_going.sh "$SWENY_HOOKS/bin/$program"
done
export PATH="$SWENY_HOOKS/bin:$PATH"
"""
# A sandbox returns only the end of a long output, and the comparison needs each test's result.
_SAVE_OUTPUT = """\
( {command}
) >"$SWENY_REPORTS/whole-output" 2>&1
exit_code=$?; cat "$SWENY_REPORTS/whole-output"; exit $exit_code
"""
_HOOK_FILES = ("add_reporter.cjs", "sitecustomize.py", "keep_going.sh")
_SETS_PYTHONPATH = re.compile(r"(?:^|(?<=[\s(;&]))PYTHONPATH=")
# These have no hook, so their exit code is not masked. Run alone and without a fail-fast option, they run every test.
_UNHOOKED_RUNNER = re.compile(
    r"(cd \S+ && )?(bundle exec )?((bin/)?(rake|rails) test|(\./)?gradlew?)(?!.* (-f|--fail-fast)\b)[^;&|\n]*"
)
# Maven and Gradle write reports by default.
_REPORT_FILES = ("*surefire-reports/TEST-*.xml", "*failsafe-reports/TEST-*.xml", "*test-results/*TEST-*.xml")
_ENDS_WITH_UNITTEST = re.compile(r"(-m unittest|manage\.py test)[^;&|\n]*\Z")
_LOW_COVERAGE = re.compile(r"(?i)required test coverage|coverage failure|coverage.*threshold|incomplete coverage")


@dataclass(frozen=True)
class TestRun:
    command: str
    result: CommandResult
    tests: TestResults
    has_results: bool  # False: no runner's results were found, so there is only the exit code

    @classmethod
    def from_result(cls, command: str, result: CommandResult) -> TestRun:
        tests = _read_results(result)
        masked_codes = _get_hook_lines(result.reports, "masked-exit-code")
        # no failed test explains the masked code
        if masked_codes and result.exit_code == 0 and not (tests and tests.failed):
            result = replace(result, exit_code=int(masked_codes[0]) if masked_codes[0].isdecimal() else 1)
        return cls(command, result, tests or TestResults(), has_results=tests is not None)

    @property
    def timed_out(self) -> bool:
        return self.result.exit_code is None

    @property
    def passed_count(self) -> int:
        return self.tests.passed.total()

    @property
    def is_green(self) -> bool:
        """True if nothing failed. A subset of the tests need not reach the project's coverage threshold."""
        if self.timed_out or self.tests.failed:
            return False
        return self.result.exit_code == 0 or bool(self.passed_count and _LOW_COVERAGE.search(self.result.output))

    @property
    def completed(self) -> bool:
        """True if a run with `keep_going` is known to have reached its last test, regardless of the results."""
        if self.timed_out or self.tests.aborted:
            return False
        if self.tests.failed and _UNHOOKED_RUNNER.fullmatch(self.command):
            return True
        return self.result.exit_code == 0 or self.is_green

    @property
    def output(self) -> str:
        """The console output, followed by the reported output of each failed test."""
        return "\n".join([self.result.output, *(test.output for test in self.tests.failed)])


def run_tests(
    runner: TestRunner,
    command: str,
    edits: Edits,
    *,
    only: Sequence[FailedTest] = (),
    timeout_seconds: float | None = None,
    keep_going: bool = False,
) -> TestRun:
    """Run `command` on the base with `edits` applied.

    `only` selects those tests, if their runner supports it. `keep_going` continues after a failed test.
    """
    hooked_command = _SETS_PYTHONPATH.sub('PYTHONPATH="$SWENY_HOOKS":', _filter_command(command, only))
    if keep_going:
        hooked_command = _KEEP_GOING + _SAVE_OUTPUT.format(command=hooked_command)
    script = _build_hook_script() + _ENABLE_REPORTS + hooked_command
    return TestRun.from_result(
        command, runner.run(script, edits, reports=_REPORT_FILES, timeout_seconds=timeout_seconds)
    )


@cache
def _build_hook_script() -> str:
    """Return the shell lines that write the hook files into the sandbox's home directory."""
    script = 'export SWENY_HOOKS="$HOME/.sweny-hooks"; mkdir -p "$SWENY_HOOKS"\n'
    for name in _HOOK_FILES:
        content = files(__package__).joinpath("hooks", name).read_text()
        script += f'printf %s {shlex.quote(content)} >"$SWENY_HOOKS/{name}"\n'
    return script


def _filter_command(command: str, tests: Sequence[FailedTest]) -> str:
    runners = {test.runner for test in tests}
    titles = sorted({test.title for test in tests})
    if len(runners) != 1 or "" in titles or len(titles) > MAX_SELECTED_TESTS:
        return command
    functions = [title.partition("[")[0] for title in titles]  # test_total[empty] is a case of test_total
    are_functions = all(name.isidentifier() for name in functions)
    match runners.pop():
        case "pytest" if are_functions:
            return _build_append_export("PYTEST_ADDOPTS", shlex.join(["-k", " or ".join(functions)])) + command
        case "unittest" if are_functions and _ENDS_WITH_UNITTEST.search(command):
            return command + "".join(f" -k {name}" for name in functions)
        case "go":
            return _build_append_export("GOFLAGS", f"-run=^({'|'.join(titles)})$") + command
        case "rspec":
            return _build_append_export("SPEC_OPTS", " ".join(f"-e {shlex.quote(title)}" for title in titles)) + command
        case "jest" | "vitest" | "mocha":
            pattern = "|".join(re.sub(r"[^\w ]", ".", title) for title in titles)
            return f"export SWENY_ONLY_TESTS={shlex.quote(pattern)}\n{command}"
    return command


def _build_append_export(variable: str, flags: str) -> str:
    return f'export {variable}="${variable} "{shlex.quote(flags)}\n'


def _read_results(result: CommandResult) -> TestResults | None:
    """Merge the results of all runners that the command called. A runner's report replaces its console output."""
    reports = {path: parse_report(path, content) for path, content in sorted(result.reports.items())}
    reporting_runners = {PurePosixPath(path).stem.partition("-")[0] for path, report in reports.items() if report}
    saved_output = strip_control_codes("\n".join(_get_hook_lines(result.reports, "whole-output")))
    output = saved_output or result.output
    console_results = parse_console_output(
        output, reporting_runners, _get_hook_lines(result.reports, "unittest-passed")
    )
    return _merge_results([*reports.values(), parse_tap(output), parse_go_output(output), console_results])


def _get_hook_lines(reports: Mapping[str, bytes], file_name: str) -> list[str]:
    return reports.get(f"{REPORT_DIRECTORY}/{file_name}", b"").decode(errors="replace").splitlines()


def _merge_results(parts: Sequence[TestResults | None]) -> TestResults | None:
    present_parts = [part for part in parts if part is not None]
    if not present_parts:
        return None
    merged = TestResults()
    for part in present_parts:
        merged.add(part)
    return merged
