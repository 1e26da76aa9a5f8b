"""The drivers that speak HTTP, by the name that a `driver` file gives."""

from cortexfs.models.drivers import anthropic, gemini, openai_chat, openai_responses
from cortexfs.models.drivers.base import Driver

HTTP_DRIVERS: dict[str, Driver] = {
    "openai-chat": openai_chat,
    "openai-responses": openai_responses,
    "anthropic": anthropic,
    "gemini": gemini,
}
