"""What a model call costs, and what it may cost at most.

`cached` and `cache_write` default to `input`, and `cache_write_hour` to twice that. Without a
factor for the tiers `fast`, `priority`, `flex` and `batch`, the factors 2, 1, 0.5 and 0.5 give a
lower bound.
"""

import math

from msgspec.structs import replace

from cortexfs.abi.controls import ModelFile
from cortexfs.abi.events import Usage
from cortexfs.abi.messages import Request
from cortexfs.client.model_catalog import ModelObject

Price = dict[str, float]

# The least that vendors charge for a tier, as a factor, where the `price` file has none.
_LEAST_FACTORS = {"fast": 2, "flex": 0.5, "batch": 0.5}
# The longest answer that a model gives to a request that sets no limit.
_LONGEST_ANSWER = 128_000


def _token_cost(usage: Usage, price: Price) -> float:
    total, cached = usage.input_tokens or 0, usage.cached_tokens or 0
    written = usage.cache_write_tokens or 0
    for_an_hour = min(written, usage.hour_cache_write_tokens or 0)
    inputs = (
        max(0, total - cached - written) * price["input"]
        + cached * price.get("cached", price["input"])
        + (written - for_an_hour) * price.get("cache_write", price["input"])
        + for_an_hour * price.get("cache_write_hour", 2 * price["input"])
    )
    output = price["output"]
    if total > price.get("long_after", math.inf):
        inputs *= price.get("long_input", price["input"]) / (price["input"] or 1)
        output = price.get("long_output", output)
    return (inputs + (usage.output_tokens or 0) * output) / 1e6


def cost_of(usage: Usage, price: Price) -> float | None:
    """Return the cost of all that a call has reported, or None if there is no price or no count."""
    if usage.input_tokens is None or "input" not in price or "output" not in price:
        return None
    factor = price.get(usage.tier, _LEAST_FACTORS.get(usage.tier, 1))
    return _token_cost(usage, price) * factor + (usage.searches or 0) * price.get("search", 0) / 1e3


def priced(usage: Usage, price: Price, *, prefers_reported: bool = True) -> Usage:
    """Return the usage with its cost. One that the provider has reported is exact."""
    if usage.cost is not None and prefers_reported:
        return replace(usage, is_lower_bound=False)
    if (cost := cost_of(usage, price)) is None:
        return replace(usage, cost=None, is_lower_bound=False)
    lacks_price = (usage.searches and "search" not in price) or (
        usage.tier and usage.tier not in price
    )
    is_lower_bound = bool(usage.is_lower_bound or lacks_price or usage.output_tokens is None)
    return replace(usage, cost=cost, is_lower_bound=is_lower_bound)


def with_estimate(usage: Usage, price: Price, request: Request, output_tokens: int) -> Usage:
    """Fill in what limits count for a call that lacks a count, or nobody could be held to them."""
    if usage.input_tokens is not None and usage.output_tokens is not None:
        return usage
    guess = replace(
        usage,
        input_tokens=usage.input_tokens or request.tokens(),
        output_tokens=usage.output_tokens or output_tokens,
    )
    tokens = (guess.input_tokens or 0) + (guess.output_tokens or 0)
    return replace(usage, estimated_tokens=tokens, estimated_cost=cost_of(guess, price))


def counted_tokens(usage: Usage) -> int:
    """Return a call's tokens: the provider's counts, or the estimate where it gave none."""
    return usage.estimated_tokens or (usage.input_tokens or 0) + (usage.output_tokens or 0)


def worst_case(model: ModelObject, request: Request) -> dict[str, float]:
    """Return the most `tokens` and `cost` that a request can use, with nothing from the cache."""
    settings = model.read(ModelFile.default) | request.options
    inputs, outputs = request.tokens(), settings.get("max_tokens") or _LONGEST_ANSWER
    usage = Usage(inputs, outputs, cache_write_tokens=inputs)
    return {"tokens": inputs + outputs, "cost": cost_of(usage, model.read(ModelFile.price)) or 0}
