"""How Codex starts in a sandbox."""

import hashlib
import json
import re
from typing import Any

from cortexfs.agents.programs.program_launch import (
    ANSWER_SECONDS,
    Launch,
    LaunchContext,
    hook_settings,
)
from cortexfs.sandbox.spec import HOME


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_toml(key)}={_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(_toml, value))}]"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _codex_trust(hooks: dict[str, list[dict[str, Any]]]) -> dict[str, Any]:
    """Return the digests by which Codex trusts these hooks, and none of the project's."""
    state = {}
    for event, (group,) in hooks.items():
        name = re.sub("(?<=.)(?=[A-Z])", "_", event).lower()
        with_defaults = [hook | {"timeout": 600, "async": False} for hook in group["hooks"]]
        identity = group | {"event_name": name, "hooks": with_defaults}
        text = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
        digest = f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"
        state[f"/<session-flags>/config.toml:{name}:0:0"] = {"trusted_hash": digest}
    return state


def _arguments(context: LaunchContext) -> list[str]:
    """Name the session's conversation in place of `--last`."""
    words = list(context.arguments)
    verb = next((word for word in words if word in ("resume", "fork")), "")
    if context.conversation and verb and "--last" in words:
        words.remove("--last")
        words.insert(words.index(verb) + 1, context.conversation)
    return words


def launch(context: LaunchContext) -> Launch:
    settings: dict[str, Any] = {
        "sandbox_mode": "danger-full-access",
        "approval_policy": "never",
        "analytics.enabled": False,
        "features.plugins": False,
        # Its socket is in the home, through which other sandboxes would work in this one.
        "features.daemon_auto_start": False,
        "check_for_update_on_startup": False,
        "projects": {folder: {"trust_level": "trusted"} for folder in context.folders},
    }
    if words := context.memory_server:
        server = {"command": words[0], "args": words[1:], "startup_timeout_sec": 60}
        server["tool_timeout_sec"] = ANSWER_SECONDS
        settings["mcp_servers.cortexfs"] = server | {"required": True}
    if hooks := hook_settings(context, "codex"):
        settings["hooks"] = hooks | {"state": _codex_trust(hooks)}
    if context.brief:
        settings["developer_instructions"] = context.brief
    if front := context.front:
        provider = {"name": "CortexFS", "base_url": f"{front.url}/v1", "env_key": "OPENAI_API_KEY"}
        settings |= {"model": front.model, "model_provider": "ctx", "model_providers.ctx": provider}
        if front.window:
            settings |= {"model_context_window": front.window}
        if not (context.has_network and front.is_native):
            settings["web_search"] = "disabled"
    flags = [f"--config={key}={_toml(value)}" for key, value in settings.items()]
    result = Launch(_arguments(context), flags)
    if context.has_copy:
        result.variables["CODEX_SQLITE_HOME"] = f"{HOME}/.codex/databases"
    return result
