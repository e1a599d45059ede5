"""Expected errors. Each message is one sentence that states the cause and, if possible, how to fix it."""

import importlib
from collections.abc import Iterable
from difflib import get_close_matches
from types import ModuleType


class TriageError(Exception):
    """The base class of errors that are shown without a traceback."""

    exit_code = 1


class ConfigError(TriageError):
    """Invalid usage or configuration, detected before any write."""

    exit_code = 2


class DeadlineError(TriageError):
    """The run's `timeout` expired, or a service requested a delay that exceeds it."""


class ServiceError(TriageError):
    """A service rejected a request, or was unreachable (then `status` is None)."""

    def __init__(self, message: str, status: int | None = None, detail: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.detail = detail


class IndeterminateWriteError(ServiceError):
    """A write may or may not have been applied. Look it up before sending it again."""


class WriteRejectedError(TriageError):
    """A guard rejected a write. This is an expected result, not a failure."""


class ToolError(TriageError):
    """A tool call that the model can correct. The message is returned to the model."""


def suggest_close_match(word: str, candidates: Iterable[str]) -> str:
    """Return " Did you mean ...?" with the closest of `candidates` to `word`, or "" if none is close."""
    matches = get_close_matches(word, list(candidates), n=1)
    return f" Did you mean {matches[0]!r}?" if matches else ""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or raise `ConfigError` with the install command."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ConfigError(
            f"This needs the {extra!r} extra: in a clone of sweny-triage, run pip install '.[{extra}]'."
        ) from error
