"""One driver for each API format. `base.Driver` lists what a driver module must define.

Drivers do no I/O: they turn a request into a payload, and response bytes into events.
"""

from cortexfs.models.drivers import anthropic, gemini, openai_chat, openai_responses
from cortexfs.models.drivers.base import Driver

HTTP_DRIVERS: dict[str, Driver] = {
    "openai-chat": openai_chat,
    "openai-responses": openai_responses,
    "anthropic": anthropic,
    "gemini": gemini,
}
