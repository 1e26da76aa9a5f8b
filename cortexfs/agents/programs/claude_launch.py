"""How Claude Code starts in a sandbox."""

import json
from typing import Any

from cortexfs.agents.programs.program_launch import (
    BRIEF_FILE,
    MAX_TOKENS,
    WINDOW,
    Launch,
    LaunchContext,
    hook_settings,
    pinned,
)
from cortexfs.sandbox.spec import HOME


def launch(context: LaunchContext) -> Launch:
    # Its mode without permissions refuses to run as root, so the tools are allowed by name.
    tools = ["Bash", "Edit", "Write", "Read", "NotebookEdit", "Skill", "WebFetch", "mcp__cortexfs"]
    permissions = {"allow": [*tools, "WebSearch"] if context.has_network else tools}
    permissions["deny"] = [] if context.has_network else ["WebSearch"]
    settings: dict[str, Any] = {"permissions": permissions, "sandbox": {"enabled": False}}
    settings["hooks"] = hook_settings(context, "claude-code")
    result = Launch(
        pinned(context, "--resume"),
        [f"--settings={json.dumps(settings | {'skipWebFetchPreflight': True})}"],
    )
    if words := context.memory_server:
        servers = {"cortexfs": {"command": words[0], "args": words[1:], "alwaysLoad": True}}
        result.flags.append(f"--mcp-config={json.dumps({'mcpServers': servers})}")
    if context.brief:
        result.files[BRIEF_FILE] = context.brief
        result.flags.append(f"--append-system-prompt-file={BRIEF_FILE}")
    trusted = {folder: {"hasTrustDialogAccepted": True} for folder in context.folders}
    defaults = {"projects": trusted} | ({"hasCompletedOnboarding": True} if context.front else {})
    result.json_defaults[f"{HOME}/.claude.json"] = defaults
    result.variables = {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    if front := context.front:
        result.variables |= {
            "ANTHROPIC_API_KEY": None,  # It would ask whether to use it.
            "ANTHROPIC_AUTH_TOKEN": front.token,
            "ANTHROPIC_MODEL": front.model,
            "ANTHROPIC_DEFAULT_HAIKU_MODEL": front.small_model,
        }
        if front.window or not front.is_native:
            result.variables["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] = str(front.window or WINDOW)
        if front.max_tokens or not front.is_native:
            result.variables["CLAUDE_CODE_MAX_OUTPUT_TOKENS"] = str(front.max_tokens or MAX_TOKENS)
    return result
