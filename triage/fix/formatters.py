"""Runs the project's formatters and linters on a change, so that it passes CI's style checks."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from triage.errors import ToolError
from triage.fix.change import Edit, to_sandbox_edits
from triage.fix.testing.runner import TestRunner
from triage.fix.working_copy import WorkingCopy
from triage.sandbox.base import CommandResult, Edits, FileContent, SandboxError

MAX_LINT_OUTPUT_LENGTH = 3_000  # characters


@dataclass(frozen=True)
class _StyleToolResult:
    result: CommandResult
    rewritten: dict[str, FileContent]

    @property
    def is_clean(self) -> bool:
        return self.result.exit_code == 0 and not self.rewritten


def run_style_tools(working_copy: WorkingCopy) -> str:
    """Apply the style tools' fixes to the edited files, and return the lint errors that remain."""
    runner = working_copy.test_runner
    if runner is None:
        return ""
    lint_outputs = []
    with suppress(SandboxError, ToolError):  # the proof hits the same error and reports it
        for tool in runner.project.style:
            edits = working_copy.list_edits()
            written_edits = [edit for edit in working_copy.list_run_edits() if edit.new]
            outcome = _run_style_tool(runner, tool.command, to_sandbox_edits(edits), written_edits, on_base=False)
            # Ignore a tool that is not installed or that fails on the base too: the change is not the cause.
            if outcome.is_clean or not _run_style_tool(runner, tool.command, {}, written_edits, on_base=True).is_clean:
                continue
            for path, file in outcome.rewritten.items():
                working_copy.put_file(path, file)
            if outcome.result.exit_code:
                lint_outputs.append(f"$ {tool.command}\n{runner.format_result(outcome.result, MAX_LINT_OUTPUT_LENGTH)}")
    return "\n".join(lint_outputs)


def _run_style_tool(
    runner: TestRunner, command: str, edits: Edits, watched_edits: Sequence[Edit], *, on_base: bool
) -> _StyleToolResult:
    """Run `command` on a fresh copy, and collect the files in `watched_edits` that it rewrote."""
    rewritten = {}
    with runner.open_shell_run(command, edits) as (result, copy):
        for edit in watched_edits if result.exit_code is not None else ():
            file = copy.read(edit.path)
            if file and file != (edit.old if on_base else edit.new):
                rewritten[edit.path] = file
    return _StyleToolResult(result, rewritten)
