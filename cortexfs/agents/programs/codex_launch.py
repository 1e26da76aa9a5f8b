"""How Codex starts in a sandbox."""

import hashlib
import json
import os
import re
from typing import Any

from cortexfs.agents.programs.program_launch import (
    ANSWER_SECONDS,
    OWN_SERVER,
    Launch,
    LaunchContext,
    hook_settings,
)
from cortexfs.agents.programs.user_setup import UserSetup, table
from cortexfs.host import files
from cortexfs.sandbox.spec import HOME, File

_CONFIG = ".codex/config.toml"
# The lowest of its layers of settings, so that the project's and the user's flags rank above.
_SYSTEM_CONFIG = "/etc/codex/config.toml"
_REFUSED = (
    *("model_providers", "otel", "profile", "profiles", "plugins", "marketplaces"),
    *("permissions", "default_permissions"),
)
# These describe the user's own machine, account or model.
_UNUSED = (
    *("projects", "model_provider", "openai_base_url", "chatgpt_base_url", "model_context_window"),
    *("model_auto_compact_token_limit", "sqlite_home", "log_dir", "cli_auth_credentials_store"),
    *("mcp_oauth_credentials_store", "forced_login_method", "forced_chatgpt_workspace_id"),
)
# It compacts its vendor's models at this size, above which input costs double.
_OWN_MODELS, _OWN_WINDOW = re.compile(r"gpt-[5-9]|.*codex"), 272_000


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_toml(key)}={_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(_toml, value))}]"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _codex_trust(hooks: dict[str, list[dict[str, Any]]]) -> dict[str, Any]:
    """Return the digests by which Codex trusts these hooks, and none of the project's."""
    state = {}
    for event, groups in hooks.items():
        name = re.sub("(?<=.)(?=[A-Z])", "_", event).lower()
        for index, group in enumerate(groups):
            with_defaults = [{"timeout": 600, "async": False} | hook for hook in group["hooks"]]
            identity = group | {"event_name": name, "hooks": with_defaults}
            text = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
            digest = f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"
            state[f"/<session-flags>/config.toml:{name}:{index}:0"] = {"trusted_hash": digest}
    return state


def bring(setup: UserSetup) -> None:
    def with_file(key: str, text: str) -> str | None:
        """It does not start if a file that a setting names is missing."""
        if not key.endswith(("_file", "_json")):
            return text
        path = os.path.join(setup.home, ".codex", re.sub("^~/", "../", text))
        return setup.show_text(os.path.normpath(path)) or None

    # It ignores a file of rules that is a link.
    if not setup.spec.policy.root and (rules := "".join(setup.texts(".codex/rules/*.rules"))):
        setup.spec.steps.append(File(rules, "/etc/codex/rules/user.rules"))
    settings = setup.read(_CONFIG)
    setup.model = str(settings.pop("model", ""))
    setup.servers = dict.fromkeys(table(settings.pop("mcp_servers", None)), _CONFIG)
    hooks = settings["hooks"] = table(settings.get("hooks"))
    hooks.pop("state", None)
    for event, groups in table(setup.read(".codex/hooks.json").get("hooks")).items():
        if isinstance(groups, list) and isinstance(hooks.setdefault(event, []), list):
            hooks[event] += groups
    setup.keep(
        {k: v for k, v in settings.items() if v != {} and k not in _UNUSED}, _REFUSED, with_file
    )
    if not setup.settings:
        return
    if setup.spec.policy.root or files.read_text(_SYSTEM_CONFIG):
        setup.left_out.append(f"~/{_CONFIG} (the machine's {_SYSTEM_CONFIG} has its place)")
        return
    lines = (f"{_toml(key)}={_toml(value)}\n" for key, value in setup.settings.items())
    setup.spec.steps.append(File("".join(lines), _SYSTEM_CONFIG))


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
    for name, words in context.servers.items():
        server = {"command": words[0], "args": words[1:], "startup_timeout_sec": 60}
        server |= {"tool_timeout_sec": ANSWER_SECONDS, "required": name == OWN_SERVER}
        settings[f"mcp_servers.{name}"] = server
    if hooks := hook_settings(context, "codex"):
        settings["hooks"] = hooks | {"state": _codex_trust(hooks)}
    if context.has_approval:  # The user's or the project's settings may have turned hooks off.
        settings["features.hooks"] = True
    if context.brief:
        users = str(context.setup.settings.get("developer_instructions", ""))
        settings["developer_instructions"] = f"{users}\n\n{context.brief}".lstrip()
    if context.front:
        model = context.front.model
        provider = {
            "name": "CortexFS",
            "base_url": f"{context.url}/v1",
            "env_key": "OPENAI_API_KEY",
        }
        settings |= {"model": model.name, "model_provider": "ctx", "model_providers.ctx": provider}
        if model.window and (model.window < _OWN_WINDOW or not _OWN_MODELS.match(model.name)):
            settings["model_context_window"] = model.window
        # Its only other setting for input types is a whole catalog, with each model's prompts.
        if not model.takes_images:
            settings["features.view_image"] = False
        if not (context.has_network and model.is_native):
            settings["web_search"] = "disabled"
    else:
        endpoint = {"endpoint": f"{context.url}/v1/logs", "protocol": "json"}
        settings["otel.exporter"] = {
            "otlp-http": endpoint | {"headers": {"x-api-key": context.token}}
        }
        if context.setup.model:
            settings["model"] = context.setup.model
    flags = [f"--config={key}={_toml(value)}" for key, value in settings.items()]
    result = Launch(_arguments(context), flags)
    if not context.front:
        result.variables["OTEL_BLRP_SCHEDULE_DELAY"] = "100"
    if context.has_copy:
        result.variables["CODEX_SQLITE_HOME"] = f"{HOME}/.codex/databases"
    return result
