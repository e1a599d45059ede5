"""Saves a run's conversations as Markdown incrementally, so that a killed run leaves a partial transcript."""

import json
import secrets
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from triage.agent.conversation import ConversationSetup, ModelReply, ToolResult
from triage.domain.clock import now
from triage.domain.run_log import RunLog
from triage.domain.text import make_code_fence, strip_control_characters, to_single_line
from triage.files import make_output_dir

TRANSCRIPT_DIRECTORY = "transcripts"
MAX_TRANSCRIPTS = 20  # the newest files are kept
_FILE_NAME_GLOB = "????-??-??T??????Z-????.md"


class TranscriptFile:
    """One file per run, created on the first model reply, so that a run that cannot start leaves no file."""

    def __init__(self, output_dir: Path, run_log: RunLog, redact: Callable[[str], str]) -> None:
        self._output_dir = output_dir
        self._run_log = run_log
        self._redact = redact
        self._path: Path | None = None
        self._buffer: list[str] = []
        self._has_reply = False
        self._has_failed = False

    def record_setup(self, setup: ConversationSetup) -> None:
        tools = ", ".join(tool["name"] for tool in setup.tools)
        self._write(f"# {to_single_line(self._run_log.node, 80)}: {setup.model}\n\nTools: {tools}\n")
        self._write_section("Instructions", setup.system)

    def record_request(self, results: Sequence[ToolResult], text: str) -> None:
        for result in results:
            outcome = "Result" if result.ok else "Failure"
            self._write_section(f"{outcome} of {_format_tool_name(result.call.name)}", result.text)
        self._write_section("Prompt", text)

    def record_reply(self, reply: ModelReply) -> None:
        self._has_reply = True
        self._write(f"## Model reply\n\n{reply.tokens.input:,} tokens in, {reply.tokens.output:,} out.\n")
        self._write_section("Text", reply.text, level=3)
        for call in reply.calls:
            self._write_section(
                f"Call to {_format_tool_name(call.name)}",
                _format_arguments(call.arguments) or "(no arguments)",
                level=3,
            )

    def _write_section(self, title: str, text: str, level: int = 2) -> None:
        if text.strip():
            fence = make_code_fence(strip_control_characters(text))
            self._write(f"{'#' * level} {title}\n\n{fence}text\n{text.strip()}\n{fence}\n")

    def _write(self, text: str) -> None:
        """Append `text` to the file. On a write error, log a warning and do not fail the run."""
        self._buffer.append(self._redact(strip_control_characters(text)) + "\n")
        if self._has_failed or not self._has_reply:
            return
        try:
            self._path = self._path or self._prepare_new_path()
            with self._path.open("a") as file:
                file.writelines(self._buffer)
            self._buffer.clear()
        except OSError as error:
            self._has_failed = True
            self._run_log.log_warning(
                f"The transcript cannot be saved in {self._output_dir}: {error.strerror or error}."
            )

    def _prepare_new_path(self) -> Path:
        directory = make_output_dir(self._output_dir) / TRANSCRIPT_DIRECTORY
        if directory.is_symlink():  # the checkout may be untrusted
            raise OSError(f"{TRANSCRIPT_DIRECTORY} is a symbolic link")
        directory.mkdir(exist_ok=True)
        newest_first = sorted(directory.glob(_FILE_NAME_GLOB), reverse=True)
        for old_path in newest_first[MAX_TRANSCRIPTS - 1 :]:
            old_path.unlink(missing_ok=True)
        return directory / f"{now():%Y-%m-%dT%H%M%SZ}-{secrets.token_hex(2)}.md"


def _format_tool_name(name: str) -> str:
    """Format `name` as inline code, since it comes from the model."""
    return f"`{to_single_line(name, 80).replace('`', '')}`"


def _format_arguments(arguments: Any) -> str:
    """Format each argument on its own lines, with strings unescaped so that code is readable."""
    if not isinstance(arguments, dict):
        return str(arguments)
    lines = []
    for name, value in arguments.items():
        value_text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)
        lines.append(f"{name}:\n{value_text}" if "\n" in value_text else f"{name}: {value_text}")
    return "\n".join(lines)
