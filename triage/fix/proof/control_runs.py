"""Repeats the new test's two runs with comments added to the source.

Comments do not affect a test of behaviour. They do affect a test that reads the source, and they expose a fabricated
traceback, whose line numbers do not shift.
"""

import re
import secrets
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from triage.fix.change import Edit, is_test
from triage.fix.error_match import JS_EXTENSIONS
from triage.fix.proof.candidate import FixCandidate
from triage.fix.proof.result import CheckResult, make_environment_failure, make_inconclusive
from triage.fix.testing.results import TestRun
from triage.sandbox.base import FileContent

FLAKY = make_environment_failure("The new test is flaky: two runs on the same code gave different results.")
MAX_PADDING_LINES = 40  # the count is random, so that no test can compensate for it

_COMMENT_PREFIXES = dict.fromkeys((".py", ".rb"), "#") | dict.fromkeys(
    (*JS_EXTENSIONS, ".go", ".rs", ".java", ".kt"), "//"
)
# A byte order mark, a #! line, an encoding and Ruby's magic comments have to stay at the top.
_FILE_START = re.compile(rb"(\xef\xbb\xbf)?(#!.*\n)?(#.*(coding[:=]|frozen_string_literal).*\n)*")


def check_control_runs(candidate: FixCandidate, before: TestRun, after: TestRun) -> CheckResult | None:
    return _check_without_fix(candidate, before) or _check_with_fix(candidate, after)


def _check_without_fix(candidate: FixCandidate, before: TestRun) -> CheckResult | None:
    signature = candidate.signature
    throwing_paths = [
        path for path in candidate.tree.list_files() if signature.is_thrown_in(path) and not is_test(path)
    ]
    control_edits = {
        path: _prepend_comments(path, FileContent(candidate.tree.resolve_path(path).read_bytes()), [])
        for path in throwing_paths
    }
    for edit in candidate.fixes:
        control_edits[edit.path] = _prepend_comments(edit.path, edit.old, edit.added)
    control = candidate.run(before.command, [*candidate.tests, *control_edits.values()])
    if _is_invalid_control(control):
        return None

    # The function's name may be missing from the trace, and its line has moved.
    file_signature = replace(signature, frame=signature.frame and replace(signature.frame, function=None))
    if control.is_green or (
        file_signature.describe_mismatch(control.output) and signature.describe_mismatch(control.output)
    ):
        if candidate.run(before.command, candidate.tests).is_green:
            return FLAKY
        return make_inconclusive("The test reads the source, or is flaky: with only comments added, the error is gone.")
    if signature.frame and _has_unchanged_trace_lines(candidate, throwing_paths, before, control):
        return make_inconclusive(f"The traceback does not come from running {signature.frame.file}.")
    return None


def _has_unchanged_trace_lines(
    candidate: FixCandidate, throwing_paths: Sequence[str], before: TestRun, control: TestRun
) -> bool:
    signature = candidate.signature
    file = signature.frame.file if signature.frame else ""
    if PurePosixPath(file).suffix not in _COMMENT_PREFIXES:
        return False
    if file.endswith(JS_EXTENSIONS) and (candidate.runner.project.build or not throwing_paths):
        return False  # a build may drop the comments
    for path in throwing_paths or [file]:
        lines = signature.find_trace_lines(before.output, path)
        if lines and lines == signature.find_trace_lines(control.output, path):
            return True
    return False


def _check_with_fix(candidate: FixCandidate, after: TestRun) -> CheckResult | None:
    control_edits = [_prepend_comments(edit.path, edit.new, edit.removed) for edit in candidate.fixes]
    control = candidate.run(after.command, [*candidate.tests, *control_edits])
    if _is_invalid_control(control) or _has_no_new_failures(control, after):
        return None
    if not _has_no_new_failures(candidate.run(after.command, candidate.edits), after):
        return FLAKY
    return make_inconclusive("The test reads the source, or is flaky: with only comments added to the fix, it fails.")


def _is_invalid_control(control: TestRun) -> bool:
    """Return True if the comments stopped the command before any test ran, for example in a lint step."""
    return control.result.build_failed or (not control.has_results and bool(re.search(r"(?i)lint", control.output)))


def _has_no_new_failures(run: TestRun, after: TestRun) -> bool:
    return run.is_green or (bool(run.tests.failed) and run.tests.failed_names <= after.tests.failed_names)


def _prepend_comments(path: str, file: FileContent | None, lines: Sequence[str]) -> Edit:
    """Return an edit that prepends random padding and `lines` to `file` as comments."""
    prefix = _COMMENT_PREFIXES.get(PurePosixPath(path).suffix)
    if file is None or file.kind == "link" or prefix is None:
        return Edit(path, file, file)
    padding = ["|"] * (1 + secrets.randbelow(MAX_PADDING_LINES))
    comments = "".join(f"{prefix} | {line}\n" for line in [*padding, *lines])
    start = _FILE_START.match(file.content)
    offset = start.end() if start else 0
    return Edit(path, file, replace(file, content=file.content[:offset] + comments.encode() + file.content[offset:]))
