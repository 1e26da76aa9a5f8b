"""The drivers that speak HTTP, by the name that a `driver` file gives."""

import importlib
from typing import cast

from cortexfs.models.drivers.base import Driver

HTTP_DRIVERS = {
    "openai-chat": "openai_chat",
    "openai-responses": "openai_responses",
    "anthropic": "anthropic",
    "gemini": "gemini",
}
"""The module for each API format. `base.Driver` lists what it must define.

Drivers do no I/O: they turn a request into a payload, and response bytes into events.
"""

LLAMA_CPP_DRIVERS = ("openai-chat", "openai-responses", "anthropic")
"""The API formats that llama.cpp's server speaks."""


def driver_named(name: str) -> Driver:
    """Return a driver. It is imported at its first use, since most gateways need only one."""
    return cast(Driver, importlib.import_module(f"{__package__}.{HTTP_DRIVERS[name]}"))


def needs_server(name: str) -> bool:
    """Whether a driver speaks HTTP. Otherwise `debug.py` answers for it, in this process."""
    return name in HTTP_DRIVERS
