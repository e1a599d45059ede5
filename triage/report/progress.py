"""Shows the progress of a run: in a terminal, in a pipe, or grouped by node in a job's log."""

import os
from typing import TextIO

import click
lazy from rich.console import Console
lazy from rich.status import Status
lazy from rich.text import Text

from triage.domain.text import sanitize_for_terminal, to_single_line
from triage.domain.tools import Json
from triage.report.annotations import format_command


class Progress:
    def __init__(self, stream: TextIO, *, verbose: bool, in_job: bool) -> None:
        self._stream = stream
        self._verbose = verbose
        self._in_job = in_job
        self._is_interactive = stream.isatty() and os.environ.get("TERM") != "dumb"
        self._spinner: Status | None = None
        self._in_group = False
        self._workflow_count = 0
        # a node name that is printed only when the node first has output
        self._buffered_node: str | None = None

    def __call__(self, kind: str, event: Json) -> None:
        if self._buffered_node and kind in ("node:progress", "node:retry", "tool:call"):
            self._enter_node(self._buffered_node)
            self._buffered_node = None
        match kind:
            case "skills:resolved":
                self._print_skills(event)
            case "workflow:start":
                self._workflow_count += 1
            case "node:enter" if self._workflow_count > 1:  # a follow-up mostly has nothing to do
                self._buffered_node = _format_node_name(event)
            case "node:enter":
                self._enter_node(_format_node_name(event))
            case "node:progress":
                self._print_styled(f"  {event['message']}", "dim")
            case "node:retry":
                self._print_styled(f"  Trying again: {event['reason']}", "yellow")
            case "node:warning" if event.get("level") != "error":  # errors are listed at the end
                self.show_alert("warning", event["message"])
            case "tool:call":
                self._show_tool_call(
                    to_single_line(f"{event['tool']} {' '.join(map(str, event['input'].values()))}", 160)
                )
            case "node:exit" | "workflow:end":
                self.close()

    def show_alert(self, level: str, message: str) -> None:
        if self._in_job:
            self._write_line(format_command(level, message))
        else:
            self._print_styled(f"{level.capitalize()}: {message}", "red" if level == "error" else "yellow")

    def close(self) -> None:
        if self._spinner:
            self._spinner.stop()
        if self._in_group:
            self._write_line(format_command("endgroup"))
        self._spinner, self._in_group = None, False

    def _print_skills(self, event: Json) -> None:
        for skill in event["skills"]:
            roles = ", ".join(role.replace("_", " ") for role in skill["roles"])
            self._print_styled(f"{skill['title']}: {roles} ({skill['why']})", "dim")
        self._print_styled(
            f"Model: {event['model'] or 'none, so errors are judged by rules and no fix is written'}", "dim"
        )

    def _enter_node(self, name: str) -> None:
        if self._in_job:
            self._write_line(format_command("group", name))
            self._in_group = True
            return
        self._print_styled(f"▸ {name}", "bold")
        if self._is_interactive:
            self._spinner = Console(file=self._stream).status("")
            self._spinner.start()

    def _show_tool_call(self, call: str) -> None:
        if self._verbose:
            self._print_styled(f"  → {call}", "dim")
        elif self._spinner:
            self._spinner.update(Text(call, "dim", no_wrap=True, overflow="ellipsis"))

    def _print_styled(self, text: str, style: str) -> None:
        text = sanitize_for_terminal(text)
        if self._spinner:
            self._spinner.console.print(text, style=style, markup=False, highlight=False, emoji=False)
        elif self._is_interactive and not os.environ.get("NO_COLOR"):
            colour = None if style in ("dim", "bold") else style
            self._write_line(click.style(text, fg=colour, dim=style == "dim", bold=style == "bold"))
        else:
            self._write_line(text)

    def _write_line(self, line: str) -> None:
        print(line, file=self._stream, flush=True)


def _format_node_name(event: Json) -> str:
    if event["iteration"] > 1:
        return f"{event['name']} ({event['iteration']})"
    return str(event["name"])
