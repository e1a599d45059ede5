"""Computes token costs. List prices come from genai-prices, which covers dates, cache writes and long-context tiers."""

from dataclasses import dataclass
from typing import Any

lazy import genai_prices

from triage.agent.model_names import has_regional_premium, is_regional_bedrock_id, normalize_model_name
from triage.domain.clock import now
from triage.domain.options import parse_dollars

# Multiples of a user-supplied input price. These are the highest that any vendor charges.
CACHE_READ_FACTOR = 0.1
CACHE_WRITE_FACTOR = 1.25
# genai-prices has no regional prices for Vertex AI, and lacks some of Bedrock's inference profiles.
REGIONAL_PRICE_FACTOR = 1.1


@dataclass
class TokenCounts:
    input: int = 0  # includes `cache_read` and `cache_write`
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0

    def __post_init__(self) -> None:
        # A gateway may report a negative count, or exclude cached tokens from the input count.
        self.cache_read = max(0, self.cache_read)
        self.cache_write = max(0, self.cache_write)
        self.input = max(self.input, self.cache_read + self.cache_write)
        self.output = max(0, self.output)


@dataclass(frozen=True)
class Price:
    """A user-supplied price, in dollars per million tokens."""

    input: float
    output: float

    def compute_cost(self, tokens: TokenCounts) -> float:
        uncached = tokens.input - tokens.cache_read - tokens.cache_write
        weighted_input = uncached + tokens.cache_read * CACHE_READ_FACTOR + tokens.cache_write * CACHE_WRITE_FACTOR
        return (weighted_input * self.input + tokens.output * self.output) / 1e6


def compute_list_cost(model: str, tokens: TokenCounts, is_regional_endpoint: bool = False) -> float | None:
    """Return today's cost of `tokens` at the list price of `model`, or None if it has none."""
    usage = genai_prices.Usage(
        input_tokens=tokens.input,
        cache_read_tokens=tokens.cache_read,
        cache_write_tokens=tokens.cache_write,
        output_tokens=tokens.output,
    )
    try:
        cost = float(
            genai_prices.calc_price(usage, normalize_model_name(model), genai_request_timestamp=now()).total_price
        )
    except LookupError:
        return None
    if has_regional_premium(model) and (is_regional_endpoint or is_regional_bedrock_id(model)):
        return cost * REGIONAL_PRICE_FACTOR
    return cost


def parse_price(value: Any) -> Price:
    try:
        input_price, output_price = map(parse_dollars, str(value).split("/"))
    except ValueError as error:
        raise ValueError("expected two amounts above zero, such as 2/10") from error
    return Price(input_price, output_price)
