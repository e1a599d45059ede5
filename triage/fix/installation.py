"""Runs a project's setup in a sandbox, once, and records which steps and services fail."""

import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from triage.domain.clock import Deadline
from triage.domain.text import strip_control_characters, to_single_line, truncate_middle
from triage.fix import scripts
from triage.fix.projects.project import Project
from triage.redact import Redactor
from triage.sandbox.base import ROOT, CommandResult, Sandbox, SandboxCopy, SandboxError, ServiceStartError

_MAX_ERROR_LINES = 8
_MAX_ERROR_LENGTH = 700
_ANSI_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_WORK_DIRECTORY = re.compile(rf"(file://)?({ROOT}|(?<![\w.-])(/[\w.-]+){{0,20}}/sweny-work-\w+/live)/work/")
# A run of Python frames in libraries, all but its last, in the interpreter's form or pytest's.
_LIBRARY_FRAME = r'(?:  File ")?\S{0,200}/lib/python3\S{0,200}(?:", line |:)\d.*\n(?:    .*\n)*+'
_LIBRARY_FRAMES = re.compile(rf"(?m)^(?:{_LIBRARY_FRAME}){{2,}}(?={_LIBRARY_FRAME})")
_NOISE_LINE = re.compile(r"(?i)\s*$|\W*(npm )?(warn|notice|hint|note)|npm (error|ERR!)\s*(A complete log|$)")


@dataclass
class PreparedSandbox:
    """A sandbox whose template contains what setup installed."""

    project: Project  # without the services that cannot start
    sandbox: Sandbox
    errors: list[str]  # a few lines each, for the user and the model
    result: CommandResult = field(default_factory=lambda: CommandResult(0, ""))


@dataclass
class Installation:
    requested_project: Project
    # also returns an error for each missing submodule
    open_sandbox: Callable[[Project], tuple[Sandbox, list[str]]]
    env: Mapping[str, str]
    timeout_seconds: float
    deadline: Deadline
    redact: Redactor
    elapsed_seconds: float = 0

    @cached_property
    def prepared(self) -> PreparedSandbox:
        """The sandbox after setup, which runs on first use on the unmodified base. Only setup has network access."""
        start_time = time.monotonic()
        fallback = self.requested_project.fallback
        try:
            prepared = self._install(self.requested_project)
        except SandboxError:  # the CI job's image may be private
            if fallback is None or fallback.image == self.requested_project.image:
                raise
            prepared = self._install(fallback)
        else:
            if fallback and prepared.result.exit_code != 0:
                prepared.sandbox.close()
                prepared = self._install(fallback)
        self._check_services(prepared)
        self.elapsed_seconds = time.monotonic() - start_time
        return prepared

    @cached_property
    def builds_offline(self) -> bool:
        """True if the build and the migrations succeed on the unmodified base without network access."""
        project = self.prepared.project
        with self.prepared.sandbox.create_copy({}, services=project.services) as copy:
            return (
                self.execute(copy, scripts.build_offline_script(project, ":", "must_pass", edited=True)).exit_code == 0
            )

    def execute(self, copy: SandboxCopy, script: str, timeout_seconds: float | None = None) -> CommandResult:
        result = copy.run(script, self.deadline.get_remaining_seconds(timeout_seconds or self.timeout_seconds))
        self.deadline.get_remaining_seconds()
        return CommandResult(result.exit_code, strip_control_codes(result.output))

    def format_result(self, result: CommandResult, limit: int) -> str:
        """Format `result` in about `limit` characters. Redact before truncating, which could split a secret."""
        text = _LIBRARY_FRAMES.sub("  [frames in libraries]\n", _WORK_DIRECTORY.sub("", result.output))
        text = truncate_middle(self.redact(text).strip(), limit)
        status_line = (
            f"[stopped after {self.timeout_seconds:.0f} seconds]"
            if result.exit_code is None
            else f"[exit {result.exit_code}]"
        )
        return f"{text}\n{status_line}".lstrip()

    def _install(self, project: Project) -> PreparedSandbox:
        sandbox, missing_file_errors = self.open_sandbox(project)
        prepared = PreparedSandbox(project, sandbox, missing_file_errors)
        steps = [(step, "setup-command") for step in project.setup]
        if project.build:
            steps.append((project.build, "build-command"))
        install_commands = dict.fromkeys(tool.install for tool in project.style if tool.install)
        steps += [(f"({install}) || true", "setup-command") for install in install_commands]
        if not steps and project.fallback is None:
            return prepared
        with sandbox.create_copy({}, network=True) as copy:
            for step, option in steps:
                result = self.execute(copy, scripts.build_setup_script(project, step, self.env, self.redact))
                # later failures mostly follow from the first
                if result.exit_code != 0 and prepared.result.exit_code == 0:
                    prepared.result = result
                    prepared.errors.append(self._format_error(step, option, result))
                if result.exit_code is None or (result.exit_code != 0 and project.fallback):
                    return prepared
            copy.save_as_seed()
        return prepared

    def _check_services(self, prepared: PreparedSandbox) -> None:
        """Start the services and run the migrations once. Drop those that fail, since many tests do not need them."""
        while prepared.project.services or prepared.project.migrate:
            project = prepared.project
            try:
                with prepared.sandbox.create_copy({}, services=project.services) as copy:
                    result = self.execute(
                        copy, scripts.build_offline_script(project, project.migrate or ":", "skip", edited=False)
                    )
            except ServiceStartError as error:
                prepared.errors.append(self.redact(str(error)))
                remaining_services = tuple(service for service in project.services if service is not error.service)
                prepared.project = replace(project, services=remaining_services)
                if error.service.server and error.service.server.database:
                    prepared.project = replace(prepared.project, migrate="")
                continue
            if result.exit_code != 0:
                prepared.errors.append(self._format_error(project.migrate, "build-command", result))
            return

    def _format_error(self, command: str, option: str, result: CommandResult) -> str:
        lines = [line for line in self.redact(result.output).splitlines() if not _NOISE_LINE.match(line)]
        tail = replace(result, output="\n".join(lines[-_MAX_ERROR_LINES:]))
        heading = f"Setup failed (see `{option}`) at `{to_single_line(self.redact(command), 150)}`:"
        return f"{heading}\n{self.format_result(tail, _MAX_ERROR_LENGTH)}"


def strip_control_codes(output: str) -> str:
    return strip_control_characters(_ANSI_ESCAPE.sub("", output))
