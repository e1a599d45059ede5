"""Builds the prompt context for the author and the reviewer of a fix."""

from contextlib import suppress

from triage.domain.events import Frame, Stack
from triage.domain.text import shorten
from triage.errors import ToolError
from triage.fix.nearby_tests import extract_test_example, find_nearby_tests
from triage.fix.working_copy import WorkingCopy
from triage.runtime.model_call import wrap_in_tag
from triage.runtime.step import StepData

MAX_LISTED_TESTS = 8
MAX_EXAMPLE_CHARS = 3_000
MAX_ERROR_CHARS = 5_000
MAX_FRAMES = 12


class FixTask(StepData):
    """The bug to fix."""

    ticket: str
    title: str
    root_cause: str
    fix_approach: str
    stack: Stack | None = None
    place: Frame | None = None  # where the error is thrown in the source: `file` is a path in the repository
    suspects: list[str] = []  # possible bug-introducing commits, most likely first
    material: str = ""
    observed: str = ""  # the production data in `material`: events and their fields, without source code
    closes: list[str] = []
    risky: bool = False


def build_author_context(
    task: FixTask, working_copy: WorkingCopy, suspect_path: str | None, setup_error: str | None
) -> str:
    """Build the author's prompt context. `suspect_path` is the file that most likely contains the bug."""
    diagnosis = f"{task.title}\nRoot cause: {task.root_cause}\nApproach: {task.fix_approach}"
    parts = [wrap_in_tag("diagnosis", diagnosis), task.material]
    if runner := working_copy.test_runner:
        project = runner.project
        parts.append(f"Project: {project.name}. Suite: `{project.suite or 'unknown'}`. Commands run in the repo root.")
    else:
        parts.append("There is no shell, so nothing can be run: take care that the fix and its test are right.")
    if setup_error:
        parts.append(f"Setup failed, which you cannot fix, so tests may not run.\n{wrap_in_tag('setup', setup_error)}")
    parts.append(_describe_existing_tests(working_copy, suspect_path))
    if not task.stack:
        parts.append("There is no stack trace to match, so without your fix the test must fail on an assertion.")
    return "\n".join(parts)


def build_reviewer_context(task: FixTask) -> str:
    """Format the production error, without the diagnosis."""
    parts = [task.title]
    stack = task.stack
    if stack and stack.exception_type not in task.observed:
        parts.append(f"{stack.exception_type}: {stack.message}")
        for frame in stack.frames[:MAX_FRAMES]:
            parts.append(f"  at {frame.function or '?'} ({frame.file}:{frame.line})")
    parts.append(task.observed)
    return shorten("\n".join(parts).strip(), MAX_ERROR_CHARS)


def _describe_existing_tests(working_copy: WorkingCopy, suspect_path: str | None) -> str:
    tests = find_nearby_tests([suspect_path or ""], working_copy.tree.list_files())[:MAX_LISTED_TESTS]
    if not tests:
        return "The repository has no tests yet."
    summary = f"The nearest existing tests: {', '.join(tests)}"
    for path in tests:
        with suppress(ToolError):
            if example := extract_test_example(path, working_copy.tree):
                return f"{summary}\nFrom {path}:\n{wrap_in_tag('example', shorten(example, MAX_EXAMPLE_CHARS))}"
    return summary
