"""Enforces a run's spending caps. A request is sent only if its maximum cost fits under all of them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from triage.agent.daily_cap import WithinDailyCap
from triage.agent.options import MAX_COST, MAX_TOKENS, PRICE, VERTEX, VERTEX_REGION
from triage.agent.prices import TokenCounts, compute_list_cost
from triage.agent.spending_limit import SpendingLimit
from triage.domain.agent import BudgetError, DailyBudgetError, Usage
from triage.domain.claims import InsufficientEvidence
from triage.domain.options import Settings

FINAL_TURN_TOKENS = 4000  # enough for thinking and submitting a result
OUTPUT_REDUCTION_FACTOR = 0.95  # applied to a request's output limit until it fits under the caps


class Ledger(Protocol):
    """The day's spending, which all runs share. Costs are in dollars."""

    def refresh(self) -> None:
        """Read the other runs' spending again."""

    def check_cost(self, max_cost: float) -> WithinDailyCap | InsufficientEvidence:
        """Check `max_cost` against the spending that was last read."""

    def reserve_cost(self, max_cost: float) -> bool:
        """Reserve `max_cost` atomically. After a result of False, `check_cost` gives the reason."""

    def record_cost(self, cost: float) -> None:
        """Record the actual cost of the request that was last reserved."""


class RunBudget:
    """A run's spending, shared by its conversations, which run sequentially."""

    def __init__(self, settings: Settings, ledger: Ledger) -> None:
        self.usage = Usage()
        self._settings = settings
        self._ledger = ledger
        self._unpriced_tokens = 0
        self._limits: list[SpendingLimit] = []

    @contextmanager
    def apply_limit(self, limit: SpendingLimit) -> Iterator[None]:
        """Also enforce `limit` on the requests that are sent within the context."""
        self._limits.append(limit)
        try:
            yield
        finally:
            self._limits.pop()

    def compute_cost(self, model: str, tokens: TokenCounts) -> float | None:
        """Return the cost of `tokens` in dollars, or None if the price of `model` is unknown."""
        if custom_price := self._settings.get(PRICE):
            return custom_price.compute_cost(tokens)
        is_regional_endpoint = self._settings[VERTEX] and self._settings[VERTEX_REGION] != "global"
        return compute_list_cost(model, tokens, is_regional_endpoint)

    def is_nearly_spent(self, model: str, input_tokens: int, min_output: int) -> bool:
        """Return whether a request of `input_tokens` might leave too little budget for one more, twice as large."""
        output_tokens = max(min_output, FINAL_TURN_TOKENS)
        return (
            self._find_violation(
                model, _build_max_usage(input_tokens, output_tokens), _build_max_usage(2 * input_tokens, output_tokens)
            )
            is not None
        )

    def get_output_limit(self, model: str, input_tokens: int, min_output: int, max_output: int) -> int:
        """Return the next request's output token limit, up to `max_output`. Raise if `min_output` exceeds a cap."""
        output_tokens = max_output
        while budget_error := self._find_violation(model, _build_max_usage(input_tokens, output_tokens)):
            if output_tokens <= min_output:
                raise budget_error
            output_tokens = max(min_output, int(output_tokens * OUTPUT_REDUCTION_FACTOR))
        return output_tokens

    def reserve_request(self, model: str, input_tokens: int, min_output: int, max_output: int) -> int:
        """Reserve the next request's maximum cost and return its output limit. Raise if `min_output` exceeds a cap."""
        if isinstance(self._find_violation(model, _build_max_usage(input_tokens, max_output)), DailyBudgetError):
            self._ledger.refresh()  # other runs may have released their reservations
        while True:
            output_tokens = self.get_output_limit(model, input_tokens, min_output, max_output)
            if self._ledger.reserve_cost(
                self.compute_cost(model, _build_max_usage(input_tokens, output_tokens)) or 0.0
            ):
                return output_tokens

    def record_usage(self, model: str, tokens: TokenCounts) -> Usage:
        """Record the `tokens` of one request, and return its usage."""
        request_cost = self.compute_cost(model, tokens)
        if request_cost is None:
            self._unpriced_tokens += tokens.input + tokens.output
        usage = Usage(1, tokens.input, tokens.cache_read, tokens.output, request_cost or 0.0)
        self.usage.add(usage)
        self._ledger.record_cost(usage.cost_usd)
        for limit in self._limits:
            limit.usage.add(usage)
        return usage

    def _find_violation(self, model: str, *requests: TokenCounts) -> BudgetError | None:
        """Return the error for the first cap that `requests` would exceed, or None."""
        total_cost, unpriced_tokens = self.usage.cost_usd, self._unpriced_tokens
        costs = [self.compute_cost(model, request) for request in requests]
        for request, request_cost in zip(requests, costs, strict=True):
            if request_cost is None:
                unpriced_tokens += request.input + request.output
            else:
                total_cost += request_cost
        daily_cap_result = self._ledger.check_cost(sum(request_cost or 0.0 for request_cost in costs))
        if isinstance(daily_cap_result, InsufficientEvidence):
            return DailyBudgetError(daily_cap_result.reason[0].upper() + daily_cap_result.reason[1:])
        if total_cost > self._settings[MAX_COST]:
            return BudgetError(
                f"This run's ${self._settings[MAX_COST]:g} cannot pay for another model request "
                f"(${self.usage.cost_usd:.2f} is spent): raise `{MAX_COST.name}`."
            )
        if unpriced_tokens > self._settings[MAX_TOKENS]:
            return BudgetError(
                f"This run's {self._settings[MAX_TOKENS]:,} tokens do not cover another model request "
                f"({self._unpriced_tokens:,} are used): raise `{MAX_TOKENS.name}`, or set `{PRICE.name}`."
            )
        return next(filter(None, (limit.find_violation(requests, costs) for limit in self._limits)), None)


def _build_max_usage(input_tokens: int, output_tokens: int) -> TokenCounts:
    """Return the most expensive usage of a request, in which all input is written to the cache."""
    return TokenCounts(input_tokens, cache_write=input_tokens, output=output_tokens)
