"""The interface between workflow steps and model providers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from triage.domain.tools import Json, Tool, ToolCall
from triage.errors import TriageError


@dataclass
class Usage:
    requests: int = 0
    input_tokens: int = 0  # includes cached tokens
    cached_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float = 0.0

    def add(self, other: Usage) -> None:
        for name, value in vars(other).items():
            setattr(self, name, getattr(self, name) + value)


@dataclass(frozen=True)
class Prompt:
    system: str
    user: str


@dataclass(frozen=True)
class Limits:
    max_turns: int
    model: str | None = None  # overrides the run's model
    use_small_model: bool = False  # if `model` is None, use the provider's small model: for judging and routing
    effort: str = "medium"


@dataclass
class Transcript:
    """The tool calls and usage of an agent run. Updated incrementally, so it is complete even if the agent fails."""

    calls: list[ToolCall] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    # receives "tool:call" and "tool:result"
    listener: Callable[[str, Json], None] = lambda kind, details: None


class AgentError(TriageError):
    """The model returned no usable response."""


class CredentialError(AgentError):
    """The provider rejected the credential or is unusable. The task did not cause the failure."""


class BudgetError(AgentError):
    """A cost or token cap was reached."""


class DailyBudgetError(BudgetError):
    """The daily cap was reached, so later runs will stop too."""


class Agent(Protocol):
    @property
    def name(self) -> str:
        """The display name of the provider and model."""

    @property
    def read_only_shell(self) -> bool:
        """True if read-only nodes also get a sandboxed shell."""

    def probe(self) -> str:
        """Check the credential and model with one minimal request. Return a summary, or raise an error with a hint."""

    def run(
        self,
        prompt: Prompt,
        tools: Sequence[Tool],
        schema: Json,
        limits: Limits,
        transcript: Transcript,
        review: Callable[[Json], None] | None = None,
    ) -> Json:
        """Run until the model calls `submit_result` with arguments that match `schema`, and return them.

        `review` receives each valid submission, after the other calls of its turn. If it raises `ToolError`, the
        submission is returned to the model.
        """
