"""How Claude Code starts in a sandbox."""

import json
from typing import Any

from cortexfs.adapters import claude_settings
from cortexfs.agents.programs.program_launch import (
    BRIEF_FILE,
    OWN_SERVER,
    WINDOW,
    FrontSettings,
    Launch,
    LaunchContext,
    hook_settings,
    pinned,
)
from cortexfs.agents.programs.user_setup import UserSetup, table
from cortexfs.sandbox.spec import HOME

_CREDENTIALS = (
    *("apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "gcpAuthRefresh"),
    *("otelHeadersHelper", "proxyAuthHelper", "pluginConfigs"),
)
# Its mode without permissions refuses to run as root, so the tools are allowed by name.
_TOOLS = ("Bash", "Edit", "Write", "Read", "NotebookEdit", "Skill", "WebFetch")
# Its vendor's models allow at least this, and it knows what to ask of each.
_OWN_MAX_TOKENS = 32_000


def _bring_plugins(setup: UserSetup, enabled: dict[str, Any]) -> None:
    if not (names := [name for name, is_on in enabled.items() if is_on]):
        return
    installed = table(setup.read(".claude/plugins/installed_plugins.json").get("plugins"))
    for name in names:
        found = installed.get(name)
        entry = table(found[-1] if isinstance(found, list) and found else found)
        path = str(entry.get("installPath", ""))
        if path.startswith("/") and (real := setup.show(path)):
            setup.plugins.append(real)
        else:
            setup.left_out.append(f"the plugin {name}")


def bring(setup: UserSetup) -> None:
    settings = setup.read(".claude/settings.json")
    _bring_plugins(setup, table(settings.pop("enabledPlugins", None)))
    setup.model = str(settings.pop("model", ""))
    if settings.pop("disableAllHooks", False):  # Ours must run.
        settings.pop("hooks", None)
    for key in ("sandbox", "extraKnownMarketplaces", "forceLoginMethod", "forceLoginOrgUUID"):
        settings.pop(key, None)
    setup.keep(settings, _CREDENTIALS)
    setup.show_scripts([".claude/hooks/*", ".claude/hooks/*/*"])
    state = setup.read(".claude.json")
    project = table(table(state.get("projects")).get(setup.spec.session.workspace))
    for place in (state, project):
        setup.servers |= dict.fromkeys(table(place.get("mcpServers")), ".claude.json")


def _users_settings(context: LaunchContext) -> dict[str, Any]:
    settings = dict(context.setup.settings)
    permissions = settings["permissions"] = dict(table(settings.get("permissions")))
    # Auto mode has a model of its vendor's judge each command, and the other one refuses root.
    if permissions.get("defaultMode", "auto") in ("auto", "bypassPermissions"):
        permissions["defaultMode"] = "acceptEdits"
    if context.setup.model and not context.front:
        settings["model"] = context.setup.model
    return settings


def _limits(front: FrontSettings) -> dict[str, str]:
    model, limits = front.model, {}
    if model.window or not model.is_native:
        limits["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] = str(model.window or WINDOW)
    is_lower = (model.max_output or _OWN_MAX_TOKENS) < _OWN_MAX_TOKENS
    if model.max_tokens or is_lower or not model.is_native:
        limits["CLAUDE_CODE_MAX_OUTPUT_TOKENS"] = str(model.output_limit())
    return limits


def _reporting(context: LaunchContext) -> dict[str, str]:
    return {
        "CLAUDE_CODE_ENABLE_TELEMETRY": "1",
        "OTEL_LOGS_EXPORTER": "otlp",
        "OTEL_LOGS_EXPORT_INTERVAL": "100",
        "OTEL_EXPORTER_OTLP_LOGS_PROTOCOL": "http/json",
        "OTEL_EXPORTER_OTLP_LOGS_ENDPOINT": f"{context.url}/v1/logs",
        "OTEL_EXPORTER_OTLP_LOGS_HEADERS": f"x-api-key={context.token}",
        "OTEL_LOG_TOOL_DETAILS": "1",
        "OTEL_LOG_ASSISTANT_RESPONSES": "1",
    }


def launch(context: LaunchContext) -> Launch:
    allowed = [*_TOOLS, *(f"mcp__{name}" for name in context.servers)]
    permissions = {"allow": allowed, "deny": []}
    permissions["allow" if context.has_network else "deny"].append("WebSearch")
    settings: dict[str, Any] = {
        "permissions": permissions,
        "sandbox": {"enabled": False},
        "hooks": hook_settings(context, "claude-code"),
        "skipWebFetchPreflight": True,
    }
    if context.has_approval:  # The project's own settings may have turned hooks off.
        settings["disableAllHooks"] = False
    result = Launch(pinned(context, "--resume"), [f"--settings={claude_settings.MERGED}"])
    result.flags += [f"--plugin-dir={folder}" for folder in context.setup.plugins]
    servers = {
        name: {"command": words[0], "args": words[1:], "alwaysLoad": name == OWN_SERVER}
        for name, words in context.servers.items()
    }
    if servers:
        result.flags.append(f"--mcp-config={json.dumps({'mcpServers': servers})}")
    if context.brief:
        result.files[BRIEF_FILE] = context.brief
        result.flags.append(f"--append-system-prompt-file={BRIEF_FILE}")
    trusted = {folder: {"hasTrustDialogAccepted": True} for folder in context.folders}
    defaults = {"projects": trusted} | ({"hasCompletedOnboarding": True} if context.front else {})
    result.json_defaults[f"{HOME}/.claude.json"] = defaults
    result.variables = {
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
    }
    if front := context.front:
        result.variables |= {
            "ANTHROPIC_API_KEY": None,  # It would ask whether to use it.
            "ANTHROPIC_AUTH_TOKEN": context.token,
            "ANTHROPIC_MODEL": front.model.name,
            "ANTHROPIC_DEFAULT_HAIKU_MODEL": front.small_model.name,
        }
        result.default_variables = _limits(front) | {
            f"ANTHROPIC_DEFAULT_{alias.upper()}_MODEL": model_id
            for alias, model_id in front.aliases.items()
        }
    else:
        # A project's settings override the environment, but not ours.
        settings["env"] = _reporting(context)
        result.variables |= settings["env"]
    result.files[claude_settings.MERGED] = json.dumps(settings)
    result.files[claude_settings.USERS] = json.dumps(_users_settings(context))
    result.last_step = claude_settings.__name__
    return result
