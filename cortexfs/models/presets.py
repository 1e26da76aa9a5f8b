"""Settings for well-known providers, so that `ctx provider add NAME` needs nothing else."""

import re
from typing import NamedTuple


class Preset(NamedTuple):
    """The default settings of one provider."""

    driver: str = "openai-chat"
    url: str = ""
    key_variables: tuple[str, ...] = ()
    """The environment variables in which the vendor's own tools look for the key."""
    needs_key: bool = False
    options: str = ""
    main_pattern: str = ""
    """Matches the ids of its general-purpose models. The newest of them becomes `main`."""

    def pick(self, ids: list[str]) -> str:
        """Return the model to use as `main`: the newest that matches, or else the first."""

        def version(model_id: str) -> list[int]:
            return [int(number) for number in re.findall(r"\b\d{1,3}\b", model_id)]

        matches = filter(re.compile(self.main_pattern).fullmatch, ids) if self.main_pattern else ()
        return max(matches, key=version, default=ids[0])


PRESETS = {
    "openai": Preset(
        "openai-responses",
        "https://api.openai.com/v1",
        ("OPENAI_API_KEY",),
        needs_key=True,
        options="token_field=max_completion_tokens",
        main_pattern=r"gpt-[\d.]+",
    ),
    "anthropic": Preset(
        "anthropic",
        "https://api.anthropic.com/v1",
        ("ANTHROPIC_API_KEY",),
        needs_key=True,
        main_pattern=r"claude-sonnet-.*",
    ),
    "google": Preset(
        "gemini",
        "https://generativelanguage.googleapis.com/v1beta",
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        needs_key=True,
        main_pattern=r"gemini-[\d.]+-flash",
    ),
    "openrouter": Preset(
        url="https://openrouter.ai/api/v1",
        key_variables=("OPENROUTER_API_KEY",),
        needs_key=True,
        options="cache=on",
        main_pattern="openrouter/auto",
    ),
    "ollama": Preset(url="http://127.0.0.1:11434/v1", key_variables=("OLLAMA_API_KEY",)),
    "llama.cpp": Preset(url="http://127.0.0.1:8080/v1", key_variables=("LLAMA_API_KEY",)),
    "vllm": Preset(url="http://127.0.0.1:8000/v1", key_variables=("VLLM_API_KEY",)),
}
