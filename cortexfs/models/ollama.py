"""Learn the context size of a model on Ollama, which drops what does not fit without an error.

The size is a setting of the server, and only its list of loaded models shows it. Nor does its list
of models say which take images.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from cortexfs.abi.errors import CtxError
from cortexfs.models.drivers.base import Payload
from cortexfs.models.drivers.model_list import input_types
from cortexfs.models.drivers.reply_builder import token_count

Fetch = Callable[[Payload], Awaitable[Any]]

_LOADED = Payload("/api/ps", is_outside_api=True)


async def _size_if_loaded(fetch: Fetch, model_id: str) -> int | None:
    names = (model_id.lower(), f"{model_id.lower()}:latest")
    for entry in (await fetch(_LOADED))["models"] or ():
        if entry["name"].lower() in names:
            return token_count(entry.get("context_length")) or 0
    return None


async def window(fetch: Fetch, model_id: str) -> int | None:
    """Return the context size, or None if the server does not say. This loads the model."""
    with suppress(CtxError, LookupError, TypeError, AttributeError):
        if (size := await _size_if_loaded(fetch, model_id)) is None:
            # A request with no prompt only loads the model, which the call would do anyway.
            body = {"model": model_id, "stream": False}
            await fetch(Payload("/api/generate", body, is_outside_api=True))
            size = await _size_if_loaded(fetch, model_id)
        return size or None
    return None


async def inputs(fetch: Fetch, model_id: str) -> list[str]:
    """Return the model's input types, or none if the server does not say."""
    with suppress(CtxError, LookupError, TypeError):
        shown = await fetch(Payload("/api/show", {"model": model_id}, is_outside_api=True))
        if capabilities := shown["capabilities"]:
            return input_types(image="vision" in capabilities)
    return []


def overflow(ref: str, needed: int, size: int) -> CtxError:
    return CtxError(
        "E2BIG",
        f"the input is about {needed} tokens, and Ollama runs {ref} with a context of {size}",
        f"restart Ollama with OLLAMA_CONTEXT_LENGTH={1 << needed.bit_length()}, or send less",
    )
