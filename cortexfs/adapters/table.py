"""Every harness, as data. A path is below the project, or with ~/ below the home."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple


def _program(words: list[str]) -> dict[str, Any]:
    return {"command": words[0], "args": words[1:]}


def _local(words: list[str]) -> dict[str, Any]:
    return {"type": "local", "command": words}


def _grouped(line: str) -> dict[str, Any]:
    return {"hooks": [{"type": "command", "command": line}]}


def _flat(line: str) -> dict[str, Any]:
    return {"command": line}


def _specific(brief: str) -> dict[str, Any]:
    return {"hookSpecificOutput": {"hookEventName": "SessionStart", "additionalContext": brief}}


def _context(brief: str) -> dict[str, Any]:
    return {"context": brief}


class McpSettings(NamedTuple):
    file: str
    keys: tuple[str, ...] = ("mcpServers",)
    entry: Callable[[list[str]], dict[str, Any]] = _program
    others: tuple[str, ...] = ()
    """Files that the harness reads in its place, if they exist."""


class HookSettings(NamedTuple):
    file: str
    start: str
    failure: str
    entry: Callable[[str], dict[str, Any]] = _grouped
    seed: str = ""
    """What a new file starts as."""


@dataclass(frozen=True)
class CodingAgent:
    signs: tuple[str, ...]
    """Any of these shows that it is used: a program on PATH, or a path."""
    instructions: str
    servers: McpSettings
    skills: str
    front_matter: str = ""
    hooks: HookSettings | None = None
    plugin: str = ""
    """Where its hooks go, if they are code."""
    reply: Callable[[str], dict[str, Any]] = _specific
    """The brief, as its start hook answers."""
    note: str = ""


_SHARED_SKILLS = ".agents/skills"
_ABOUT = "description: Memory that is shared among coding agents"

CODING_AGENTS = {
    "claude-code": CodingAgent(
        ("claude", "~/.claude", "./.claude"),
        "CLAUDE.md",
        McpSettings(".mcp.json"),
        ".claude/skills",
        hooks=HookSettings(".claude/settings.json", "SessionStart", "PostToolUseFailure"),
        note="Claude Code asks you to approve the server at its next start",
    ),
    "codex": CodingAgent(
        ("codex", "~/.codex", "./.codex"),
        "AGENTS.md",
        McpSettings(".codex/config.toml", ("mcp_servers",)),
        _SHARED_SKILLS,
        hooks=HookSettings(".codex/hooks.json", "SessionStart", "PostToolUse"),
        note="Codex reads these once you trust the project, and its hooks",
    ),
    "gemini": CodingAgent(
        ("gemini", "~/.gemini/settings.json", "./.gemini"),
        "GEMINI.md",
        McpSettings(".gemini/settings.json"),
        _SHARED_SKILLS,
        hooks=HookSettings(".gemini/settings.json", "SessionStart", "AfterTool"),
        note="Gemini CLI reads these once you trust the folder",
    ),
    "cursor": CodingAgent(
        ("cursor", "cursor-agent", "~/.cursor", "./.cursor"),
        ".cursor/rules/cortexfs.mdc",
        McpSettings(".cursor/mcp.json"),
        _SHARED_SKILLS,
        f"---\n{_ABOUT}\nalwaysApply: true\n---\n",
        HookSettings(
            ".cursor/hooks.json",
            "sessionStart",
            "postToolUseFailure",
            _flat,
            '{\n  "version": 1\n}\n',
        ),
        reply=lambda brief: {"additional_context": brief},
    ),
    "windsurf": CodingAgent(
        ("windsurf", "~/.codeium/windsurf", "./.windsurf"),
        ".windsurf/rules/cortexfs.md",
        McpSettings("~/.codeium/windsurf/mcp_config.json"),
        ".windsurf/skills",
        "---\ntrigger: always_on\n---\n",
    ),
    "opencode": CodingAgent(
        ("opencode", "~/.config/opencode", "./opencode.json", "./opencode.jsonc"),
        "AGENTS.md",
        McpSettings("opencode.json", ("mcp",), _local, ("opencode.jsonc",)),
        _SHARED_SKILLS,
        plugin=".opencode/plugins/cortexfs.js",
        reply=_context,
    ),
    "openclaw": CodingAgent(
        ("openclaw", "~/.openclaw"),
        "AGENTS.md",
        McpSettings("~/.openclaw/openclaw.json", ("mcp", "servers")),
        _SHARED_SKILLS,
    ),
    "hermes": CodingAgent(
        ("hermes", "~/.hermes"),
        "AGENTS.md",
        McpSettings("~/.hermes/config.yaml", ("mcp_servers",)),
        "~/.hermes/skills",
        hooks=HookSettings("~/.hermes/config.yaml", "pre_llm_call", "post_tool_call", _flat),
        reply=_context,
        note="Hermes asks you to approve each hook once",
    ),
    "pi": CodingAgent(
        ("~/.pi", "./.pi"),
        "AGENTS.md",
        McpSettings(".pi/mcp.json"),
        ".pi/skills",
        plugin=".pi/extensions/cortexfs.js",
        reply=_context,
        note="a pi without MCP of its own needs an extension to read .pi/mcp.json",
    ),
    "antigravity": CodingAgent(
        ("antigravity", "agy", "~/.gemini/antigravity"),
        "ANTIGRAVITY.md",
        McpSettings(
            "~/.gemini/antigravity/mcp_config.json", others=("~/.gemini/config/mcp_config.json",)
        ),
        _SHARED_SKILLS,
    ),
}
