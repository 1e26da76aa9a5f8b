"""The coding agents that `ctx run` sets up by itself.

This table is only data, since commands that start none of them import it too. Each row has a
module, NAME_launch.py, which is imported when its program starts.
"""

import os
from typing import NamedTuple


class KnownProgram(NamedTuple):
    """One coding agent."""

    name: str
    headless: tuple[str, ...]
    """The arguments with which it does the task on its standard input, and exits."""
    continuing: tuple[str, ...] = ()
    """The same, to go on with its latest conversation. It has none if it cannot."""
    conversation_folders: tuple[str, ...] = ()
    """The folders of the agent's home in which it keeps conversations."""
    home_files: tuple[str, ...] = ()
    """Patterns for the user's own instructions and skills, below their home."""
    home_variables: tuple[str, ...] = ()
    """Variables that would lead it to the user's own settings, which hold credentials."""
    api_format: str = "openai-chat"
    """The driver whose format it prefers."""
    has_tools: bool = True
    """Whether it changes files only in the tool calls that its model asks for."""
    asks_for_hooks: bool = False
    """Whether a hook can make it ask its user about a command."""
    hookless_flags: tuple[str, ...] = ()
    """With one of these it runs no hook of ours."""
    model_flags: tuple[str, ...] = ("--model", "-m")
    model_aliases: dict[str, str] = {}  # noqa: RUF012
    """Its own names for its vendor's models, with how their ids start."""
    small_alias: str = ""
    """The one that we point at the model for small tasks."""
    start_hosts: tuple[str, ...] = ()
    """Hosts that it tries at its start whatever its settings say, and does well without."""
    vendors: tuple[str, ...] = ()
    """The presets of those whose models it signs in for, if it can report what it uses."""
    vendor_hosts: tuple[str, ...] = ()
    """The hosts that it needs for that."""


def _below(folder: str, *patterns: str) -> tuple[str, ...]:
    return tuple(f"{folder}/{pattern}" for pattern in patterns)


_SHARED_SKILLS = ".agents/skills/*"

_CLAUDE = KnownProgram(
    "claude",
    headless=("--print",),
    continuing=("--print", "--continue"),
    conversation_folders=_below(
        ".claude", "projects", "sessions", "file-history", "plans", "tasks"
    ),
    home_files=_below(
        ".claude",
        "*.md",
        "skills/*",
        "commands/*",
        "agents/*",
        "rules/*",
        "output-styles/*",
        "themes/*",
        "keybindings.json",
    ),
    home_variables=("CLAUDE_CONFIG_DIR",),
    api_format="anthropic",
    asks_for_hooks=True,
    hookless_flags=("--bare", "--safe-mode"),
    model_flags=("--model",),
    model_aliases=dict.fromkeys(("default", "best", "opusplan"), "")
    | {name: f"claude-{name}" for name in ("fable", "opus", "sonnet", "haiku")},
    small_alias="haiku",
    vendors=("anthropic",),
    vendor_hosts=("api.anthropic.com", "platform.claude.com", "claude.ai"),
)
_CODEX = KnownProgram(
    "codex",
    headless=("exec", "--skip-git-repo-check", "-"),
    continuing=("exec", "--skip-git-repo-check", "resume", "--last", "-"),
    conversation_folders=_below(".codex", "sessions", "archived_sessions", "databases"),
    home_files=(
        *_below(".codex", "AGENTS*.md", "skills/*", "prompts/*", "themes/*"),
        _SHARED_SKILLS,
    ),
    home_variables=("CODEX_HOME",),
    api_format="openai-responses",
    start_hosts=("raw.githubusercontent.com",),
    vendors=("openai",),
    vendor_hosts=("chatgpt.com", "auth.openai.com"),
)
_OPENCODE = KnownProgram(
    "opencode",
    headless=("run",),
    continuing=("run", "--continue"),
    # Its snapshots are kept by the project's path, which all copies have in common.
    conversation_folders=_below(
        ".local/share/opencode", "databases", "snapshot", "storage", "tool-output", "log"
    ),
    home_files=(
        *_below(".config/opencode", "AGENTS.md", "skill*/*", "command*/*", "agent*/*", "themes/*"),
        *_below(".claude", "CLAUDE.md", "skills/*"),
        _SHARED_SKILLS,
    ),
    home_variables=("OPENCODE_CONFIG_DIR",),
    api_format="anthropic",
    hookless_flags=("--pure",),
    start_hosts=("models.opencode.ai",),
    vendors=("openai", "anthropic", "google", "xai", "deepseek", "mistral"),
    # Its own plans and ChatGPT's. It knows many more providers, each asked for when it is refused.
    vendor_hosts=("opencode.ai", "models.opencode.ai", "chatgpt.com", "auth.openai.com"),
)
_AIDER = KnownProgram(
    "aider",
    headless=("--yes-always", "--no-pretty", "--message-file=/dev/stdin"),
    conversation_folders=(".aider",),
    has_tools=False,
    model_flags=(),
)

PROGRAMS = {program.name: program for program in (_CLAUDE, _CODEX, _OPENCODE, _AIDER)}


def known_program(word: bytes) -> KnownProgram | None:
    """Return the coding agent that a command's first word names, if it names one."""
    return PROGRAMS.get(os.fsdecode(os.path.basename(word)))
