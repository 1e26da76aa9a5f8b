"""How opencode starts in a sandbox."""

import json
from typing import Any

from cortexfs.adapters.instruction_files import plugin_code
from cortexfs.agents.programs.program_launch import (
    ANSWER_SECONDS,
    BRIEF_FILE,
    MAX_TOKENS,
    WINDOW,
    Launch,
    LaunchContext,
    pinned,
)
from cortexfs.sandbox.spec import HOME

_PLUGIN_FILE = "/tmp/cortexfs/hooks.js"


def launch(context: LaunchContext) -> Launch:
    settings: dict[str, Any] = {"autoupdate": False, "permission": "allow"}
    result = Launch(pinned(context, "--session"), variables={"OPENCODE_DISABLE_LSP_DOWNLOAD": "1"})
    if context.has_copy:
        result.variables["OPENCODE_DB"] = f"{HOME}/.local/share/opencode/databases/opencode.db"
    # Otherwise it tries at each start to download a library that only plugins need.
    folder, locked = f"{HOME}/.config/opencode", {"dependencies": {"@opencode-ai/plugin": "*"}}
    result.files[f"{folder}/node_modules/.keep"] = ""
    result.json_defaults[f"{folder}/package-lock.json"] = {"packages": {"": locked}}
    if words := context.memory_server:
        timeout = ANSWER_SECONDS * 1000
        settings["mcp"] = {"cortexfs": {"type": "local", "command": words, "timeout": timeout}}
    events = ["edit", "prompt"] if context.has_memory else ["prompt"]
    result.files[_PLUGIN_FILE] = plugin_code("opencode", context.hook, events)
    settings["plugin"] = [f"file://{_PLUGIN_FILE}"]
    if context.brief:
        result.files[BRIEF_FILE], settings["instructions"] = context.brief, [BRIEF_FILE]
    if front := context.front:
        limit = {"context": front.window or WINDOW, "output": front.max_tokens or MAX_TOKENS}
        provider = {
            "name": "CortexFS",
            "npm": f"@ai-sdk/{'anthropic' if front.is_native else 'openai-compatible'}",
            "options": {"baseURL": f"{front.url}/v1", "apiKey": front.token},
            "models": {name: {"limit": limit} for name in (front.model, front.small_model)},
        }
        settings |= {"provider": {"ctx": provider}, "enabled_providers": ["ctx"]}
        settings |= {"model": f"ctx/{front.model}", "small_model": f"ctx/{front.small_model}"}
        result.variables["OPENCODE_DISABLE_MODELS_FETCH"] = "1"
    result.variables["OPENCODE_CONFIG_CONTENT"] = json.dumps(settings)
    return result
