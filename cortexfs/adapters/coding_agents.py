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


def _hook_specific_reply(event: str, text: str) -> dict[str, Any]:
    return {"hookSpecificOutput": {"hookEventName": event, "additionalContext": text}}


def _context_reply(event: str, text: str) -> dict[str, Any]:
    return {"context": text}


def permission_reply(reason: str, answer: str = "deny") -> dict[str, Any]:
    decision = {"permissionDecision": answer, "permissionDecisionReason": reason}
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse"} | decision}


def _blocking_refusal(reason: str) -> dict[str, Any]:
    return {"decision": "block", "reason": reason}


def _events(start: str, prompt: str, edit: str, tool: str, answer: str) -> dict[str, str]:
    return {"start": start, "prompt": prompt, "edit": edit, "tool": tool, "answer": answer}


class McpSettings(NamedTuple):
    """Where and in what form a coding agent lists its MCP servers."""

    file: str
    keys: tuple[str, ...] = ("mcpServers",)
    entry: Callable[[list[str]], dict[str, Any]] = _command_and_args
    others: tuple[str, ...] = ()
    """Files that the coding agent reads instead of `file`, if they exist."""
    launcher: tuple[str, ...] = ()
    """Words to put before the server's command."""


class HookSettings(NamedTuple):
    """Where a coding agent lists its hooks, and its names for the events that we use."""

    file: str
    events: dict[str, str]
    """Its name for each event of `ctx hook`."""
    editing_tools: str = ""
    """The pattern that limits the `edit` hook to the tools that need it."""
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
    """The file that we create, if the project has none of those in `reads`."""
    reads: tuple[str, ...] = ("AGENTS.md",)
    """The project's instruction files, of which it reads only the first that exists."""
    retired: tuple[str, ...] = ()
    """Instruction files that an earlier release wrote."""
    skills: str = ".agents/skills"
    front_matter: str = ""
    hooks: HookSettings | None = None
    plugin: str = ""
    """The file for our hooks, if it takes them as code and not as settings."""
    reply: Callable[[str, str], dict[str, Any]] = _hook_specific_reply
    """Wraps text for its model in the reply that it expects from the hook of that event."""
    refusal: Callable[[str], dict[str, Any]] = _blocking_refusal
    """Makes the reply that holds a tool call back, and tells the model why."""
    takes_recall: bool = True
    """Whether its `prompt` hook can add to the context."""
    note: str = ""


_ABOUT = "description: Memory that is shared among coding agents"

CODING_AGENTS = {
    "claude-code": CodingAgent(
        signs=("claude", "~/.claude", "./.claude"),
        instructions="CLAUDE.md",
        reads=("CLAUDE.md", ".claude/CLAUDE.md", "AGENTS.md"),
        refusal=permission_reply,
        servers=McpSettings(".mcp.json"),
        skills=".claude/skills",
        hooks=HookSettings(
            ".claude/settings.json",
            _events("SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUseFailure", "Stop"),
            "Edit|Write|MultiEdit|NotebookEdit",
        ),
        note="Claude Code asks you to approve the server at its next start",
    ),
    "codex": CodingAgent(
        signs=("codex", "~/.codex", "./.codex"),
        servers=McpSettings(".codex/config.toml", ("mcp_servers",)),
        hooks=HookSettings(
            ".codex/hooks.json",
            _events("SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse", "Stop"),
        ),
        reads=("AGENTS.override.md", "AGENTS.md"),
        refusal=permission_reply,
        note="Codex reads these once you trust the project, and its hooks",
    ),
    "gemini": CodingAgent(
        signs=("gemini", "~/.gemini/settings.json", "./.gemini"),
        instructions="GEMINI.md",
        reads=(),
        servers=McpSettings(".gemini/settings.json"),
        hooks=HookSettings(
            ".gemini/settings.json",
            _events("SessionStart", "BeforeAgent", "BeforeTool", "AfterTool", "AfterAgent"),
            "write_file|replace",
        ),
        note="Gemini CLI reads these once you trust the folder",
    ),
    "cursor": CodingAgent(
        signs=("cursor", "cursor-agent", "~/.cursor", "./.cursor"),
        instructions=".cursor/rules/cortexfs.mdc",
        reads=(),
        # Cursor may start a server in the home directory.
        servers=McpSettings(".cursor/mcp.json", launcher=("env", "-C", "${workspaceFolder}")),
        front_matter=f"---\n{_ABOUT}\nalwaysApply: true\n---\n",
        hooks=HookSettings(
            ".cursor/hooks.json",
            _events(
                "sessionStart",
                "beforeSubmitPrompt",
                "preToolUse",
                "postToolUseFailure",
                "afterAgentResponse",
            ),
            editing_tools="Write",
            entry=_flat_hook,
            seed='{\n  "version": 1\n}\n',
        ),
        reply=lambda event, text: {"additional_context": text},
        refusal=lambda reason: {"permission": "deny", "agent_message": reason},
        takes_recall=False,
    ),
    "windsurf": CodingAgent(
        signs=("windsurf", "~/.codeium/windsurf", "./.windsurf"),
        instructions=".windsurf/rules/cortexfs.md",
        reads=(),
        servers=McpSettings("~/.codeium/windsurf/mcp_config.json"),
        skills=".windsurf/skills",
        front_matter="---\ntrigger: always_on\n---\n",
    ),
    "opencode": CodingAgent(
        signs=("opencode", "~/.config/opencode", "./opencode.json", "./opencode.jsonc"),
        servers=McpSettings("opencode.json", ("mcp",), _local_command, others=("opencode.jsonc",)),
        reads=("AGENTS.md", "CLAUDE.md", "CONTEXT.md"),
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
        hooks=HookSettings(
            "~/.hermes/config.yaml",
            _events(
                "pre_llm_call", "pre_llm_call", "pre_tool_call", "post_tool_call", "post_llm_call"
            ),
            "write_file|patch",
            _flat_hook,
        ),
        reads=(
            *(".hermes.md", "HERMES.md", "AGENTS.md", "agents.md"),
            *("CLAUDE.md", "claude.md", ".cursorrules", ".cursor/rules"),
        ),
        reply=_context_reply,
        note="Hermes asks you to approve each hook once",
    ),
    "pi": CodingAgent(
        signs=("~/.pi", "./.pi"),
        servers=McpSettings(".pi/mcp.json"),
        reads=("AGENTS.md", "AGENTS.MD", "CLAUDE.md", "CLAUDE.MD"),
        skills=".pi/skills",
        plugin=".pi/extensions/cortexfs.js",
        reply=_context_reply,
        note="a pi without MCP of its own needs an extension to read .pi/mcp.json",
    ),
    "antigravity": CodingAgent(
        signs=("antigravity", "agy", "~/.gemini/antigravity"),
        instructions=".agents/rules/cortexfs.md",
        reads=(),
        retired=("ANTIGRAVITY.md",),
        front_matter="---\ntrigger: always_on\n---\n",
        servers=McpSettings(
            ".agents/mcp_config.json",
            others=("~/.gemini/config/mcp_config.json", "~/.gemini/antigravity/mcp_config.json"),
        ),
    ),
}
