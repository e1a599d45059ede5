"""The events, warnings, errors, usage and notifications of a run."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from triage.domain.agent import Usage
from triage.domain.messages import Message
from triage.domain.tools import Json

Listener = Callable[[str, Json], None]


@dataclass
class RunLog:
    listeners: list[Listener] = field(default_factory=list)
    node: str = ""  # the running node
    errors: list[str] = field(default_factory=list)  # the run continues, but ends as failed
    warnings: list[str] = field(default_factory=list)
    usage: defaultdict[str, Usage] = field(default_factory=lambda: defaultdict(Usage))  # by node
    messages: list[Message] = field(default_factory=list)  # notifications that were sent or previewed

    @property
    def total_usage(self) -> Usage:
        total = Usage()
        for node_usage in self.usage.values():
            total.add(node_usage)
        return total

    def emit(self, kind: str, details: Json) -> None:
        if kind == "node:enter":
            self.node = details["node"]
        if self.node and kind.startswith(("node", "tool")):
            details = {"node": self.node} | details
        for listener in self.listeners:
            listener(kind, details)

    def log_progress(self, message: str) -> None:
        self.emit("node:progress", {"message": message})

    def log_warning(self, message: str) -> None:
        self._record(self.warnings, message, "warning")

    def log_error(self, message: str) -> None:
        self._record(self.errors, message, "error")

    def _record(self, messages: list[str], message: str, level: str) -> None:
        if message not in messages:
            messages.append(message)
            self.emit("node:warning", {"message": message, "level": level})
