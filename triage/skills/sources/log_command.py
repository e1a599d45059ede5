"""The source that parses the output of the user's command like a log file. No model can run the command."""

import os
import signal
import subprocess
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path
from typing import IO

from triage.domain.activity import Activity
from triage.domain.clock import to_iso
from triage.domain.error_details import ErrorDetails
from triage.domain.events import Group, Query, SourceResult
from triage.domain.options import Option, parse_text
from triage.errors import DeadlineError, ServiceError
from triage.skills.base import Connection, Probe, Skill, SkillContext
from triage.skills.sources.activity import build_activity_query, summarize_activity
from triage.skills.sources.log_file_reader import LogFileReader
from triage.skills.sources.queries import build_request_check, drop_default_time_range, get_time_range
lazy from triage.logs import scan_stream

COMMAND = Option(
    "log-command",
    "A shell command that prints logs and ends, such as kubectl logs deploy/shop --since=1h.",
    parse_text,
    trust="guarded",
)

# Limits for a failed command's output. More is redacted than is shown, so that truncation cannot split a secret.
REDACTED_BYTES, MAX_OUTPUT_CHARACTERS = 5000, 300


class LogCommandSource:
    can_count_activity = True

    def __init__(self, context: SkillContext) -> None:
        self.context = context
        self.reader = LogFileReader([], context.redact)  # the latest output, deleted with this object

    def fetch(self, query: Query) -> SourceResult:

        descriptor, path = tempfile.mkstemp(prefix="sweny-log-")
        weakref.finalize(self, Path(path).unlink, missing_ok=True)
        with os.fdopen(descriptor, "w+b") as output:
            if status := self._run_command(output, query):
                raise ServiceError(f"log-command exited with status {status}: {self._read_output_tail(output)}")
            self.reader.paths = [path]
            output.seek(0)
            return scan_stream(
                output, "log-command", drop_default_time_range(query, self.context.settings), self.context.redact
            )

    def count_activity(self, query: Query, service: str | None) -> Activity:
        return summarize_activity(self.fetch(build_activity_query(query, service)), service)

    def fetch_details(self, group: Group, query: Query) -> ErrorDetails:
        return self.reader.fetch_details(group, drop_default_time_range(query, self.context.settings))

    def _read_output_tail(self, output: IO[bytes]) -> str:
        output.seek(max(0, output.seek(0, os.SEEK_END) - REDACTED_BYTES))
        tokens = self.context.redact(output.read().decode(errors="replace")).split()
        return " ".join(tokens)[-MAX_OUTPUT_CHARACTERS:] or "no output"

    def _run_command(self, output: IO[bytes], query: Query) -> int:
        start, end = map(to_iso, get_time_range(query))
        timeout = self.context.deadline.get_remaining_seconds()
        with subprocess.Popen(
            self.context.settings[COMMAND],
            shell=True,
            cwd=self.context.root,
            env={**os.environ, **self.context.env, "SWENY_START": start, "SWENY_END": end},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,  # `docker logs` writes most traces to stderr
            start_new_session=True,
        ) as process:
            try:
                return process.wait(timeout)
            except subprocess.TimeoutExpired as error:
                raise DeadlineError("log-command did not exit within `timeout`: it must not follow the log.") from error
            finally:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)


def connect(context: SkillContext) -> Connection:
    command = LogCommandSource(context)
    probe = Probe("log-command", build_request_check(lambda: command.fetch(Query())))
    tool = command.reader.build_search_tool("log_command_search", "the log command's output")
    return Connection(source=command, tools=(tool,), probes=(probe,))


SKILL = Skill("log-command", "Log command", (COMMAND,), {"source": ((COMMAND,),)}, connect, is_local=True)
