"""How opencode starts in a sandbox.

In a project with an `.opencode` folder, opencode tries npm's registry, and works when that is
refused.
"""

import json
import os
import re
from typing import Any

from cortexfs.adapters.instruction_files import plugin_code, template
from cortexfs.agents.programs.program_launch import (
    ANSWER_SECONDS,
    BRIEF_FILE,
    MAX_TOKENS,
    WINDOW,
    FrontModel,
    Launch,
    LaunchContext,
    hook_kinds,
    model_argument,
    pinned,
)
from cortexfs.agents.programs.user_setup import UserSetup, table
from cortexfs.sandbox.spec import HOME

_PLUGIN_FILE = "/tmp/cortexfs/hooks.js"
_REPORTS_FILE = "/tmp/cortexfs/reports.js"
_USERS_FILE = "/tmp/cortexfs/user-settings.json"
_FOLDER = ".config/opencode"
# Its plugins from npm would have to be downloaded.
_REFUSED = ("provider", "plugin", "enterprise")
_UNUSED = ("$schema", "small_model", "enabled_providers", "disabled_providers")
_OWN_MAX_TOKENS = 32_000
_INCLUDED = re.compile(r"\{file:([^}]+)\}")


def bring(setup: UserSetup) -> None:
    def shown(name: str) -> str:
        path = os.path.normpath(os.path.join(setup.home, _FOLDER, re.sub("^~/", "../../", name)))
        return setup.show_text(path) if path.endswith((".md", ".txt")) else ""

    def for_sandbox(key: str, text: str) -> str | None:
        """It does not start if a file that a setting includes is missing."""
        if key == "instructions" and text.startswith(("~/", "/")):
            return shown(text) or None
        included = {name: shown(name) for name in _INCLUDED.findall(text)}
        if key == "model" or not all(included.values()):
            return None
        return _INCLUDED.sub(lambda found: f"{{file:{included[found[1]]}}}", text)

    for name in ("config.json", "opencode.json", "opencode.jsonc"):
        settings = setup.read(file := f"{_FOLDER}/{name}")
        setup.model = str(settings.pop("model", setup.model))
        setup.servers |= dict.fromkeys(table(settings.pop("mcp", None)), file)
        setup.keep({k: v for k, v in settings.items() if k not in _UNUSED}, _REFUSED, for_sandbox)
    setup.show_scripts(f"{_FOLDER}/{name}" for name in ("tui.json*", "plugin*/*", "tool*/*"))


def _users_settings(context: LaunchContext) -> dict[str, Any]:
    """Return what ranks below the project's settings. Of its permissions, the last match holds."""
    settings = dict(context.setup.settings)
    rules = settings.get("permission", {})
    settings["permission"] = {"*": "allow"} | (rules if isinstance(rules, dict) else {"*": rules})
    if context.setup.model and not context.front:
        settings["model"] = context.setup.model
    return settings


def _described(model: FrontModel) -> dict[str, Any]:
    output = model.output_limit(_OWN_MAX_TOKENS if model.is_native else MAX_TOKENS)
    # The gateway gives any model a PDF's text, where opencode would give it only an error.
    inputs = ["text", "image", "pdf"] if model.takes_images else ["text", "pdf"]
    return {
        "limit": {"context": model.window or WINDOW, "output": output},
        "attachment": True,
        "modalities": {"input": inputs, "output": ["text"]},
    }


def launch(context: LaunchContext) -> Launch:
    settings: dict[str, Any] = {}
    result = Launch(pinned(context, "--session"), variables={"OPENCODE_DISABLE_LSP_DOWNLOAD": "1"})
    result.files[_USERS_FILE] = json.dumps(_users_settings(context))
    result.variables["OPENCODE_DISABLE_AUTOUPDATE"] = "1"
    result.variables["OPENCODE_CONFIG"] = _USERS_FILE
    if context.has_copy:
        result.variables["OPENCODE_DB"] = f"{HOME}/.local/share/opencode/databases/opencode.db"
    # Otherwise it tries at each start to download a library that only plugins need.
    folder, locked = f"{HOME}/{_FOLDER}", {"dependencies": {"@opencode-ai/plugin": "*"}}
    result.files[f"{folder}/node_modules/.keep"] = ""
    result.json_defaults[f"{folder}/package-lock.json"] = {"packages": {"": locked}}
    settings["mcp"] = {
        name: {"type": "local", "command": words, "timeout": ANSWER_SECONDS * 1000}
        for name, words in context.servers.items()
    }
    events = [kind for kind in hook_kinds(context) if kind != "start"]
    result.files[_PLUGIN_FILE] = plugin_code("opencode", context.hook, events)
    settings["plugin"] = [f"file://{_PLUGIN_FILE}"]
    if context.brief:
        result.files[BRIEF_FILE], settings["instructions"] = context.brief, [BRIEF_FILE]
    if front := context.front:
        model, small = front.model, front.small_model
        models = {small.name: _described(small), model.name: _described(model)}
        # Ours is its only provider, and decides what answers for the name that the user gave.
        if asked := model_argument(result.arguments, ("--model", "-m")):
            name = model.name if asked.endswith(f"/{model.name}") else asked.removeprefix("ctx/")
            models.setdefault(name, _described(model))
            renamed = {f"{flag}{asked}": f"{flag}ctx/{name}" for flag in ("", "--model=", "-m=")}
            result.arguments = [renamed.get(word, word) for word in result.arguments]
        provider = {
            "name": "CortexFS",
            "npm": f"@ai-sdk/{'anthropic' if model.is_native else 'openai-compatible'}",
            "options": {"baseURL": f"{context.url}/v1", "apiKey": context.token},
            "models": models,
        }
        settings |= {"provider": {"ctx": provider}, "enabled_providers": ["ctx"]}
        settings |= {"model": f"ctx/{model.name}", "small_model": f"ctx/{small.name}"}
        if model.max_tokens:  # Otherwise it asks for no more than its own limit.
            result.default_variables["OPENCODE_EXPERIMENTAL_OUTPUT_TOKEN_MAX"] = str(
                model.max_tokens
            )
        result.variables["OPENCODE_DISABLE_MODELS_FETCH"] = "1"
    else:
        receiver = json.dumps({"url": f"{context.url}/v1/logs", "token": context.token})
        result.files[_REPORTS_FILE] = template("opencode_reports.js").replace("RECEIVER", receiver)
        settings["plugin"].append(f"file://{_REPORTS_FILE}")
    result.variables["OPENCODE_CONFIG_CONTENT"] = json.dumps(settings)
    return result
