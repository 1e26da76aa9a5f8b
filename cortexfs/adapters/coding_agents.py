"""The table of supported coding agents, and where each keeps its settings.

A path is relative to the project, or to the user's home if it starts with ~/.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple


def _command_and_args(words: list[str]) -> dict[str, Any]:
    return {"command": words[0], "args": words[1:]}


def _local_command(words: list[str]) -> dict[str, Any]:
    return {"type": "local", "command": words}


def _grouped_hook(line: str) -> dict[str, Any]:
    return {"hooks": [{"type": "command", "command": line}]}


def _flat_hook(line: str) -> dict[str, Any]:
    return {"command": line}


def _hook_specific_reply(brief: str) -> dict[str, Any]:
    return {"hookSpecificOutput": {"hookEventName": "SessionStart", "additionalContext": brief}}


def _context_reply(brief: str) -> dict[str, Any]:
    return {"context": brief}


class McpSettings(NamedTuple):
    """Where and in what form a coding agent lists its MCP servers."""

    file: str
    keys: tuple[str, ...] = ("mcpServers",)
    entry: Callable[[list[str]], dict[str, Any]] = _command_and_args
    others: tuple[str, ...] = ()
    """Files that the coding agent reads instead of `file`, if they exist."""


class HookSettings(NamedTuple):
    """Where a coding agent lists its hooks, and its names for the two events that we use."""

    file: str
    start: str
    failure: str
    entry: Callable[[str], dict[str, Any]] = _grouped_hook
    seed: str = ""
    """The text that a new file starts with."""


@dataclass(frozen=True)
class CodingAgent:
    """Everything that an adapter needs to know about one coding agent."""

    signs: tuple[str, ...]
    """Programs on PATH, and paths, any of which shows that the user uses it."""
    servers: McpSettings
    instructions: str = "AGENTS.md"
    skills: str = ".agents/skills"
    front_matter: str = ""
    hooks: HookSettings | None = None
    plugin: str = ""
    """The file for our hooks, if it takes them as code and not as settings."""
    reply: Callable[[str], dict[str, Any]] = _hook_specific_reply
    """Wraps the memory brief in the reply that it expects from a start hook."""
    note: str = ""


_ABOUT = "description: Memory that is shared among coding agents"

CODING_AGENTS = {
    "claude-code": CodingAgent(
        signs=("claude", "~/.claude", "./.claude"),
        instructions="CLAUDE.md",
        servers=McpSettings(".mcp.json"),
        skills=".claude/skills",
        hooks=HookSettings(".claude/settings.json", "SessionStart", "PostToolUseFailure"),
        note="Claude Code asks you to approve the server at its next start",
    ),
    "codex": CodingAgent(
        signs=("codex", "~/.codex", "./.codex"),
        servers=McpSettings(".codex/config.toml", ("mcp_servers",)),
        hooks=HookSettings(".codex/hooks.json", "SessionStart", "PostToolUse"),
        note="Codex reads these once you trust the project, and its hooks",
    ),
    "gemini": CodingAgent(
        signs=("gemini", "~/.gemini/settings.json", "./.gemini"),
        instructions="GEMINI.md",
        servers=McpSettings(".gemini/settings.json"),
        hooks=HookSettings(".gemini/settings.json", "SessionStart", "AfterTool"),
        note="Gemini CLI reads these once you trust the folder",
    ),
    "cursor": CodingAgent(
        signs=("cursor", "cursor-agent", "~/.cursor", "./.cursor"),
        instructions=".cursor/rules/cortexfs.mdc",
        servers=McpSettings(".cursor/mcp.json"),
        front_matter=f"---\n{_ABOUT}\nalwaysApply: true\n---\n",
        hooks=HookSettings(
            ".cursor/hooks.json",
            start="sessionStart",
            failure="postToolUseFailure",
            entry=_flat_hook,
            seed='{\n  "version": 1\n}\n',
        ),
        reply=lambda brief: {"additional_context": brief},
    ),
    "windsurf": CodingAgent(
        signs=("windsurf", "~/.codeium/windsurf", "./.windsurf"),
        instructions=".windsurf/rules/cortexfs.md",
        servers=McpSettings("~/.codeium/windsurf/mcp_config.json"),
        skills=".windsurf/skills",
        front_matter="---\ntrigger: always_on\n---\n",
    ),
    "opencode": CodingAgent(
        signs=("opencode", "~/.config/opencode", "./opencode.json", "./opencode.jsonc"),
        servers=McpSettings("opencode.json", ("mcp",), _local_command, others=("opencode.jsonc",)),
        plugin=".opencode/plugins/cortexfs.js",
        reply=_context_reply,
    ),
    "openclaw": CodingAgent(
        signs=("openclaw", "~/.openclaw"),
        servers=McpSettings("~/.openclaw/openclaw.json", ("mcp", "servers")),
    ),
    "hermes": CodingAgent(
        signs=("hermes", "~/.hermes"),
        servers=McpSettings("~/.hermes/config.yaml", ("mcp_servers",)),
        skills="~/.hermes/skills",
        hooks=HookSettings("~/.hermes/config.yaml", "pre_llm_call", "post_tool_call", _flat_hook),
        reply=_context_reply,
        note="Hermes asks you to approve each hook once",
    ),
    "pi": CodingAgent(
        signs=("~/.pi", "./.pi"),
        servers=McpSettings(".pi/mcp.json"),
        skills=".pi/skills",
        plugin=".pi/extensions/cortexfs.js",
        reply=_context_reply,
        note="a pi without MCP of its own needs an extension to read .pi/mcp.json",
    ),
    "antigravity": CodingAgent(
        signs=("antigravity", "agy", "~/.gemini/antigravity"),
        instructions="ANTIGRAVITY.md",
        servers=McpSettings(
            "~/.gemini/antigravity/mcp_config.json", others=("~/.gemini/config/mcp_config.json",)
        ),
    ),
}
