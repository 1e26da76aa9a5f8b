"""Settings for well-known providers, so that `ctx provider add NAME` needs nothing else."""

import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

from cortexfs.abi.controls import ModelFile, ProviderFile
from cortexfs.client.model_catalog import ModelObject
from cortexfs.client.objects import Object


class Preset(NamedTuple):
    """The default settings of one provider."""

    driver: str = "openai-chat"
    url: str = ""
    """It may hold one {VARIABLE}, such as the account's region."""
    key_variables: tuple[str, ...] = ()
    """The environment variables in which the vendor's own tools look for the key."""
    prices: str = ""
    """The vendor's id in the price data. A local server has none."""
    main_pattern: str = ""
    """Matches the ids of its general-purpose models, of which one becomes `main`."""
    options: str = ""
    lists: bool = True
    """Whether a key is enough to list the models that it may call."""

    @property
    def needs_key(self) -> bool:
        return bool(self.prices)

    @property
    def url_variable(self) -> str:
        return "".join(re.findall(r"\{(\w+)\}", self.url))

    def address(self, variables: Mapping[str, str]) -> str:
        """Return the base URL, or "" if it needs a variable that is not set."""
        if not (name := self.url_variable):
            return self.url
        value = variables.get(name) or variables.get(name.replace("AWS_", "AWS_DEFAULT_"), "")
        value = re.sub(r"(/openai(/v1)?)?/*$", "", value.strip())
        return value and self.url.format_map({name: value})


_OPENAI = "token_field=max_completion_tokens\npdf=file"
# A tier's name, such as sol or flash, changes with the generation. These are not tiers.
_TIER = r"(-(?!(mini|nano|lite|pro|codex|cyber|live|chat|preview|exp|image|search)$)[a-z]+)?"
_GPT, _GEMINI = rf"gpt-[\d.]+{_TIER}", rf"gemini-[\d.]+{_TIER}"
_BEDROCK, _BEDROCK_KEY = "https://bedrock-mantle.{AWS_REGION}.api.aws", "AWS_BEARER_TOKEN_BEDROCK"

# fmt: off
PRESETS = {
    "anthropic": Preset("anthropic", "https://api.anthropic.com/v1", ("ANTHROPIC_API_KEY",),
        "anthropic", r"claude-sonnet-.*"),
    "openai": Preset("openai-responses", "https://api.openai.com/v1", ("OPENAI_API_KEY",),
        "openai", _GPT, _OPENAI),
    "google": Preset("gemini", "https://generativelanguage.googleapis.com/v1beta",
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"), "google", _GEMINI),
    "openrouter": Preset("openai-chat", "https://openrouter.ai/api/v1", ("OPENROUTER_API_KEY",),
        "openrouter", "openrouter/auto", "cache=on\npdf=file"),
    "deepseek": Preset("openai-chat", "https://api.deepseek.com/v1", ("DEEPSEEK_API_KEY",),
        "deepseek", r"deepseek-(v[\d.]+-)?(chat|flash)", "json=object"),
    "groq": Preset("openai-chat", "https://api.groq.com/openai/v1", ("GROQ_API_KEY",),
        "groq", r"openai/gpt-oss-\d{3}b", "token_field=max_completion_tokens"),
    "mistral": Preset("openai-chat", "https://api.mistral.ai/v1", ("MISTRAL_API_KEY",),
        "mistral", "mistral-medium-latest", "seed_field=random_seed\nstream_usage=off"),
    "xai": Preset("openai-chat", "https://api.x.ai/v1", ("XAI_API_KEY",),
        "x-ai", r"grok-\d+(\.\d)?"),
    "azure": Preset("openai-responses", "{AZURE_OPENAI_ENDPOINT}/openai/v1",
        ("AZURE_OPENAI_API_KEY",), "azure", "", f"{_OPENAI}\nkey_header=api-key", lists=False),
    "bedrock": Preset("openai-chat", f"{_BEDROCK}/v1", (_BEDROCK_KEY,),
        "aws", r"openai\.gpt-oss-\d{3}b"),
    "bedrock-claude": Preset("anthropic", f"{_BEDROCK}/anthropic/v1", (_BEDROCK_KEY,),
        "aws", r"anthropic\.claude-sonnet-[\d-]+", "key_header=authorization", lists=False),
    "vertex": Preset("gemini", "https://aiplatform.googleapis.com/v1/publishers/google",
        ("GOOGLE_API_KEY",), "google", _GEMINI, lists=False),
    "ollama": Preset("openai-chat", "http://127.0.0.1:11434/v1", ("OLLAMA_API_KEY",)),
    "lmstudio": Preset("openai-chat", "http://127.0.0.1:1234/v1", ("LM_API_TOKEN",)),
    "llama.cpp": Preset("openai-chat", "http://127.0.0.1:8080/v1", ("LLAMA_API_KEY",)),
    "vllm": Preset("openai-chat", "http://127.0.0.1:8000/v1", ("VLLM_API_KEY",)),
}
# fmt: on


def preset_name(provider: Object) -> str:
    """Return the name of the preset that a provider follows, or ""."""
    named = provider.read(ProviderFile.options).get("preset", provider.name)
    if named in PRESETS:
        return str(named)
    address = provider.read(ProviderFile.url).replace("//localhost:", "//127.0.0.1:")
    return next((name for name, preset in PRESETS.items() if preset.url == address), "")


def preset_of(provider: Object) -> Preset:
    return PRESETS.get(preset_name(provider), Preset())


def is_local(model: ModelObject) -> bool:
    """Whether the model runs on this machine, so that its calls cost nothing."""
    provider = model.provider
    host = urlsplit(provider.read(ProviderFile.url)).hostname or "localhost"
    is_loopback = host in ("localhost", "::1") or host.startswith("127.")
    preset = PRESETS.get(preset_name(provider))
    return is_loopback and not (preset and preset.prices)


def is_costed(model: ModelObject) -> bool:
    """Whether a call's cost will be known: from the model's price, or from its provider."""
    has_price = {"input", "output"} <= model.read(ModelFile.price).keys()
    return has_price or preset_name(model.provider) == "openrouter"
