"""Prices and windows from the genai-prices package, and the choice of a provider's main model.

The package is slow to import, so only commands that set a provider up use this module. It reads
the data that was installed, and never the network. `add` and `refresh` name the models for which
they found no price or window.

A user's first provider also gives `model/main`. That is the newest general-purpose model whose
output costs 3 to 12 dollars for a million tokens, or else the newest. Listed models that cannot
chat are left out and reported.
"""

import re
from datetime import UTC, datetime
from functools import cache
from typing import Any

from cortexfs.abi.controls import Control, ModelFile
from cortexfs.models import listed_values
from cortexfs.models.presets import Preset
from cortexfs.models.protocol import ListedModel

_PRICE_KEYS = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cached": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "cache_write_hour": "cache_write_1h_mtok",
    "search": "web_searches_kcount",
}
# The output price, in dollars for a million tokens, of the vendors' middle tiers.
_MIDDLE_TIER = (3, 12)
_ANY_INPUT = "text image pdf"
# The package has neither output limits nor input types, and these vendors' lists lack one or both.
# The first row whose pattern starts a model's id holds.
_FAMILIES = (
    (r"gpt-[5-9].*-chat|gpt-4o(?!-2024-05)", 16_384, _ANY_INPUT),
    (r"gpt-[5-9](?!.*-spark)", 128_000, _ANY_INPUT),
    (r"gpt-4\.1", 32_768, _ANY_INPUT),
    (r"o3-mini", 100_000, "text"),
    (r"o[13](?!-mini|-preview)|o4-mini", 100_000, _ANY_INPUT),
    (r"gemini-|(anthropic\.)?claude-[a-z]", None, _ANY_INPUT),
    (r"deepseek-v4-", 384_000, ""),
)


@cache
def _vendors() -> dict[str, Any]:
    from genai_prices.data import providers

    return {provider.id: provider for provider in providers}


def _price(info: Any) -> dict[str, float]:
    """Return a model's prices today. Where they vary by the hour, return the highest."""
    now = datetime.now(UTC)
    hourly = (info.get_prices(now.replace(hour=hour)) for hour in range(24))
    price: dict[str, float] = {}
    for prices in hourly:
        for ours, theirs in _PRICE_KEYS.items():
            if (value := getattr(prices, theirs, None)) is None:
                continue
            price[ours] = max(price.get(ours, 0), float(getattr(value, "base", value)))
            if (tiers := getattr(value, "tiers", None)) and ours in ("input", "output"):
                price |= {"long_after": tiers[0].start, f"long_{ours}": float(tiers[-1].price)}
    return {"input": 0.0, "output": 0.0} | price if "input" in price else {}


def _look_up(preset: Preset, model_id: str) -> ListedModel:
    vendor = preset.prices and _vendors().get(preset.prices)
    if info := vendor and vendor.find_model(model_id, all_providers=list(_vendors().values())):
        return ListedModel(model_id, info.context_window, price=_price(info))
    return ListedModel(model_id)


def _add_family_facts(entry: ListedModel) -> None:
    for pattern, max_output, inputs in _FAMILIES:
        if re.match(pattern, entry.id):
            entry.max_output = entry.max_output or max_output
            entry.inputs = entry.inputs or inputs.split()
            return


def complete(preset: Preset, listed: list[ListedModel]) -> None:
    """Fill in the prices, limits and input types that the provider's own list left out."""
    for entry in listed:
        if preset.prices:  # A local server may give any model a vendor's name.
            _add_family_facts(entry)
        # OpenRouter lists every fixed price. A model without one is a router, whose price varies.
        if not (entry.window and entry.price) and preset.prices != "openrouter":
            known = _look_up(preset, entry.id)
            entry.window, entry.price = entry.window or known.window, entry.price or known.price


def pick(preset: Preset, listed: list[ListedModel]) -> ListedModel:
    """Return the model for `main`: the newest general-purpose one, of the middle tier if possible.

    Names of tiers change, and so the price decides. A model that is newer than the price data is
    taken to cost what the newest one of its name does.
    """

    def version(entry: ListedModel) -> list[int]:
        return [int(number) for number in re.findall(r"(?<!\d)\d{1,3}(?!\d)", entry.id)]

    def tier(entry: ListedModel) -> str:
        return re.sub("[^a-z]", "", entry.id)

    matches = [e for e in listed if preset.main_pattern and re.fullmatch(preset.main_pattern, e.id)]
    priced = sorted((entry for entry in matches if entry.price), key=version)
    newest = {tier(entry): entry.price for entry in priced}
    low, high = _MIDDLE_TIER

    def rank(entry: ListedModel) -> tuple[bool, list[int], float, int]:
        price = (entry.price or newest.get(tier(entry), {})).get("output", 0)
        return low <= price <= high, version(entry), price, -len(entry.id)

    return max(matches, key=rank, default=listed[0])


def default_models(preset: Preset) -> list[ListedModel]:
    """Return the main model of a provider that lists none, if the price data knows of one."""
    if not (vendor := _vendors().get(preset.prices)):
        return []
    current = (info.id for info in vendor.models if not info.deprecated)
    # The data has the ids of Bedrock's other endpoint, with a region and a revision.
    ids = (re.sub(r"^global\.|-v1:0$", "", model_id) for model_id in current)
    found = [_look_up(preset, name) for name in ids if re.fullmatch(preset.main_pattern, name)]
    return [pick(preset, found)] if found else []


def refreshed_lines(entry: ListedModel) -> dict[Control[Any], list[str]]:
    """Return the lines of the files that are kept up to date until the user edits them."""
    return {
        ModelFile.price: [f"{key}={value:.10g}" for key, value in entry.price.items()],
        ModelFile.max_output: [str(entry.max_output)] if entry.max_output else [],
        ModelFile.input: entry.inputs,
    }


def control_files(entry: ListedModel, driver: str) -> dict[Control[Any], str]:
    """Return the control files of a new model."""
    return {
        ModelFile.id: entry.id,
        ModelFile.cap: "chat",
        ModelFile.driver: driver,
        ModelFile.window: str(entry.window or ""),
        ModelFile.default: f"max_tokens={entry.max_tokens}" if entry.max_tokens else "",
        **{file: listed_values.marked(lines) for file, lines in refreshed_lines(entry).items()},
    }
