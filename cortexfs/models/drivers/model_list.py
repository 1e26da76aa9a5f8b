"""Parse a list of models in OpenAI's format, including the fields that compatible servers add."""

import re
from typing import Any
from urllib.parse import quote

from cortexfs.models.drivers.base import Json, Payload
from cortexfs.models.drivers.reply_builder import token_count
from cortexfs.models.protocol import ListedModel

# OpenAI's list does not say what a model is for, so guess that from its id.
_NO_CHAT = re.compile(
    r"embed|rerank|moderation|whisper|transcribe|dall-e|realtime|gpt-(image|audio)|-audio-preview"
    r"|(^|[/_-])(tts|sora|imagen|veo|bge)($|[:_-])|^(babbage|davinci)-|turbo-instruct|all-minilm",
    re.IGNORECASE,
)
_CHAT_TYPES = ("chat", "llm", "vlm")
_OTHER_TYPES = ("embedding", "embeddings", "image", "audio", "video", "rerank", "moderation")
_WINDOWS = ("context_length", "context_window", "max_model_len", "max_context_length", "n_ctx")
_PRICES = {
    "prompt": "input",
    "completion": "output",
    "input_cache_read": "cached",
    "input_cache_write": "cache_write",
}


def sounds_like_chat(model_id: str) -> bool:
    return not _NO_CHAT.search(model_id)


def _object_at(entry: Json, key: str) -> Json:
    value = entry.get(key)
    return value if isinstance(value, dict) else {}


def _chats(entry: Json, model_id: str) -> bool:
    if entry.get("type") in _CHAT_TYPES + _OTHER_TYPES:
        return entry["type"] in _CHAT_TYPES
    if outputs := _object_at(entry, "architecture").get("output_modalities"):
        return "text" in outputs
    capabilities = _object_at(entry, "capabilities")
    return bool(capabilities.get("completion_chat", sounds_like_chat(model_id)))


def _price(pricing: Json) -> dict[str, float]:
    """Convert OpenRouter's prices, which are strings per token. A negative one means it varies."""
    try:
        price = {ours: float(pricing[k]) * 1e6 for k, ours in _PRICES.items() if pricing.get(k)}
    except (TypeError, ValueError):
        return {}
    known = {"input", "output"} <= price.keys() and all(0 <= n < 1e9 for n in price.values())
    return price if known else {}


def input_types(*, image: bool, pdf: bool = False) -> list[str]:
    return [name for name, is_taken in (("text", True), ("image", image), ("pdf", pdf)) if is_taken]


def _inputs(entry: Json) -> list[str]:
    """Read OpenRouter's modalities, or Anthropic's or Mistral's capabilities."""
    named = _object_at(entry, "architecture").get("input_modalities")
    if named and isinstance(named, list):
        return input_types(image="image" in named, pdf="file" in named)
    capabilities = _object_at(entry, "capabilities")
    image = _object_at(capabilities, "image_input").get("supported", capabilities.get("vision"))
    pdf = _object_at(capabilities, "pdf_input").get("supported")
    return input_types(image=image, pdf=pdf is True) if isinstance(image, bool) else []


def _parse_entry(entry: Json | str) -> ListedModel:
    if isinstance(entry, str):
        entry = {"id": entry}
    model_id = str(entry.get("id") or entry.get("model") or entry["name"])
    fields = _object_at(entry, "meta") | entry
    window = next(filter(None, (token_count(fields.get(key)) for key in _WINDOWS)), None)
    price = _price(_object_at(entry, "pricing"))
    model = ListedModel(model_id, window, price=price, chats=_chats(entry, model_id))
    limit = (entry | _object_at(entry, "top_provider")).get("max_completion_tokens")
    model.max_output, model.inputs = token_count(limit) or None, _inputs(entry)
    return model


def list_request(settings: Json, cursor: str) -> Payload:
    return Payload(f"/models?after={quote(cursor, safe='')}" if cursor else "/models")


def parse_list(page: Any) -> tuple[list[ListedModel], str]:
    if isinstance(page, list):
        page = {"data": page}
    models = [_parse_entry(entry) for entry in page["data" if "data" in page else "models"] or ()]
    more = models and page.get("has_more")
    return models, str(page.get("last_id") or models[-1].id) if more else ""
