"""A workflow's or a node's `budget`, which applies on top of the run's caps."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from triage.agent.options import PRICE
from triage.agent.prices import TokenCounts
from triage.domain.agent import BudgetError, Usage


@dataclass
class SpendingLimit:
    owner: str  # such as "the node review"
    max_tokens: int | None
    max_cost_usd: float | None
    usage: Usage = field(default_factory=Usage)  # since the limit started to apply

    def find_violation(self, requests: Sequence[TokenCounts], costs: Sequence[float | None]) -> BudgetError | None:
        """Return the error for `requests` if they would exceed the limit. A cost is None if the price is unknown."""
        used_tokens = self.usage.input_tokens - self.usage.cached_tokens + self.usage.output_tokens
        requested_tokens = sum(request.input + request.output for request in requests)
        if self.max_tokens and used_tokens + requested_tokens > self.max_tokens:
            return BudgetError(
                f"budget.tokens of {self.owner} is {self.max_tokens:,}, which does not cover another model request "
                f"({used_tokens:,} are used): raise it."
            )
        if not self.max_cost_usd:
            return None
        if None in costs:
            return BudgetError(
                f"budget.cost_usd of {self.owner} cannot be enforced, because the model's price is unknown: "
                f"set `{PRICE.name}`, or use budget.tokens."
            )
        if self.usage.cost_usd + sum(filter(None, costs)) > self.max_cost_usd:
            return BudgetError(
                f"budget.cost_usd of {self.owner} is ${self.max_cost_usd:g}, which does not cover another model "
                f"request (${self.usage.cost_usd:.2f} is spent): raise it."
            )
        return None
