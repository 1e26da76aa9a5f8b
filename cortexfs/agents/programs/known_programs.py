"""The coding agents that `ctx run` sets up by itself, and what each needs in a sandbox.

Settings travel in flags and variables, so the program's own files in the agent's home stay the
user's. Each program's nested sandbox and its approvals are off, since ours is the boundary. The
runtime imports this table, so it imports the adapters' descriptions only at a launch.
"""

import json
import os
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

_HOME = "/home/agent"
_BRIEF_FILE, _GIT_FILE = "/tmp/cortexfs/memory.md", "/tmp/cortexfs/gitconfig"
_PLUGIN_FILE = "/tmp/cortexfs/hooks.js"
# For a model whose own figures are not known.
_WINDOW, _MAX_TOKENS = 128_000, 16_000
# How long a call of our MCP server may take. One may wait for the user's answer.
_ANSWER_SECONDS = 7 * 86400


class FrontSettings(NamedTuple):
    """How a program reaches our HTTP front, and the model behind it."""

    url: str
    token: str
    model: str
    """The provider's id, from which a program knows what the model can do."""
    small_model: str
    is_native: bool
    """Whether the provider speaks the program's own API format, so that nothing is translated."""
    window: int | None
    max_tokens: int | None


class LaunchContext(NamedTuple):
    """What a row of the table may use."""

    front: FrontSettings | None
    """None if the program signs in by itself."""
    has_network: bool
    folders: list[str]
    """The workspace and the starting directory."""
    brief: str
    memory_server: list[str]
    """The command of our MCP server, or nothing if the agent may not use memory."""
    hook: list[str]
    """The same for the command of our hooks, which takes the arguments of `ctx hook`."""
    recalls: bool
    """Whether a hook recalls for each message. The task of an agent's file comes with recall."""


@dataclass
class Launch:
    """What to add to the user's command. `flags` come before the user's own arguments."""

    flags: list[str] = field(default_factory=list)
    variables: dict[str, str | None] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    json_defaults: dict[str, dict[str, Any]] = field(default_factory=dict)


def _hooks(context: LaunchContext, name: str) -> dict[str, list[dict[str, Any]]]:
    """Return the settings for a program's hooks, by its own names for the events.

    The run itself gives the brief, captures the turns and records failed calls.
    """
    from cortexfs.adapters.coding_agents import CODING_AGENTS

    settings, found = CODING_AGENTS[name].hooks, {}
    assert settings
    matchers = {"start": "compact", "edit": settings.editing_tools}
    kinds = ["start", "edit", "prompt"] if context.recalls else ["start", "edit"]
    if context.hook:
        for kind in kinds:
            entry = settings.entry(shlex.join([*context.hook, name, kind]))
            matcher = matchers.get(kind)
            found[settings.events[kind]] = [entry | ({"matcher": matcher} if matcher else {})]
    return found


def _claude(context: LaunchContext) -> Launch:
    # Its mode without permissions refuses to run as root, so the tools are allowed by name.
    tools = ["Bash", "Edit", "Write", "Read", "NotebookEdit", "Skill", "WebFetch", "mcp__cortexfs"]
    permissions = {"allow": [*tools, "WebSearch"] if context.has_network else tools}
    permissions["deny"] = [] if context.has_network else ["WebSearch"]
    settings: dict[str, Any] = {"permissions": permissions, "sandbox": {"enabled": False}}
    settings["hooks"] = _hooks(context, "claude-code")
    launch = Launch([f"--settings={json.dumps(settings | {'skipWebFetchPreflight': True})}"])
    if words := context.memory_server:
        servers = {"cortexfs": {"command": words[0], "args": words[1:], "alwaysLoad": True}}
        launch.flags.append(f"--mcp-config={json.dumps({'mcpServers': servers})}")
    if context.brief:
        launch.files[_BRIEF_FILE] = context.brief
        launch.flags.append(f"--append-system-prompt-file={_BRIEF_FILE}")
    trusted = {folder: {"hasTrustDialogAccepted": True} for folder in context.folders}
    defaults = {"projects": trusted} | ({"hasCompletedOnboarding": True} if context.front else {})
    launch.json_defaults[f"{_HOME}/.claude.json"] = defaults
    launch.variables = {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    if front := context.front:
        launch.variables |= {
            "ANTHROPIC_API_KEY": None,  # It would ask whether to use it.
            "ANTHROPIC_AUTH_TOKEN": front.token,
            "ANTHROPIC_MODEL": front.model,
            "ANTHROPIC_DEFAULT_HAIKU_MODEL": front.small_model,
        }
        if front.window or not front.is_native:
            launch.variables["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] = str(front.window or _WINDOW)
        if front.max_tokens or not front.is_native:
            launch.variables["CLAUDE_CODE_MAX_OUTPUT_TOKENS"] = str(front.max_tokens or _MAX_TOKENS)
    return launch


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_toml(key)}={_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(_toml, value))}]"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _codex_trust(hooks: dict[str, list[dict[str, Any]]]) -> dict[str, Any]:
    """Return the digests by which Codex trusts these hooks, and none of the project's."""
    import hashlib

    state = {}
    for event, (group,) in hooks.items():
        name = re.sub("(?<=.)(?=[A-Z])", "_", event).lower()
        with_defaults = [hook | {"timeout": 600, "async": False} for hook in group["hooks"]]
        identity = group | {"event_name": name, "hooks": with_defaults}
        text = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
        digest = f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"
        state[f"/<session-flags>/config.toml:{name}:0:0"] = {"trusted_hash": digest}
    return state


def _codex(context: LaunchContext) -> Launch:
    settings: dict[str, Any] = {
        "sandbox_mode": "danger-full-access",
        "approval_policy": "never",
        "analytics.enabled": False,
        "features.plugins": False,
        "check_for_update_on_startup": False,
        "projects": {folder: {"trust_level": "trusted"} for folder in context.folders},
    }
    if words := context.memory_server:
        server = {"command": words[0], "args": words[1:], "startup_timeout_sec": 60}
        server["tool_timeout_sec"] = _ANSWER_SECONDS
        settings["mcp_servers.cortexfs"] = server | {"required": True}
    if hooks := _hooks(context, "codex"):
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
    return Launch([f"--config={key}={_toml(value)}" for key, value in settings.items()])


def _opencode(context: LaunchContext) -> Launch:
    settings: dict[str, Any] = {"autoupdate": False, "permission": "allow"}
    launch = Launch(variables={"OPENCODE_DISABLE_LSP_DOWNLOAD": "1"})
    # Otherwise it tries at each start to download a library that only plugins need.
    folder, locked = f"{_HOME}/.config/opencode", {"dependencies": {"@opencode-ai/plugin": "*"}}
    launch.files[f"{folder}/node_modules/.keep"] = ""
    launch.json_defaults[f"{folder}/package-lock.json"] = {"packages": {"": locked}}
    if words := context.memory_server:
        timeout = _ANSWER_SECONDS * 1000
        settings["mcp"] = {"cortexfs": {"type": "local", "command": words, "timeout": timeout}}
    if context.hook:
        from cortexfs.adapters.instruction_files import plugin_code

        events = ["edit", "prompt"] if context.recalls else ["edit"]
        launch.files[_PLUGIN_FILE] = plugin_code("opencode", context.hook, events)
        settings["plugin"] = [f"file://{_PLUGIN_FILE}"]
    if context.brief:
        launch.files[_BRIEF_FILE], settings["instructions"] = context.brief, [_BRIEF_FILE]
    if front := context.front:
        limit = {"context": front.window or _WINDOW, "output": front.max_tokens or _MAX_TOKENS}
        provider = {
            "name": "CortexFS",
            "npm": f"@ai-sdk/{'anthropic' if front.is_native else 'openai-compatible'}",
            "options": {"baseURL": f"{front.url}/v1", "apiKey": front.token},
            "models": {name: {"limit": limit} for name in (front.model, front.small_model)},
        }
        settings |= {"provider": {"ctx": provider}, "enabled_providers": ["ctx"]}
        settings |= {"model": f"ctx/{front.model}", "small_model": f"ctx/{front.small_model}"}
        launch.variables["OPENCODE_DISABLE_MODELS_FETCH"] = "1"
    launch.variables["OPENCODE_CONFIG_CONTENT"] = json.dumps(settings)
    return launch


def _aider(context: LaunchContext) -> Launch:
    """Aider has neither an MCP client nor hooks, so it gets only the brief."""
    kept = f"{_HOME}/.aider{context.folders[0]}"
    launch = Launch(files={f"{kept}/.keep": ""})
    # Its cache has a fixed place in the project, and is not for the user to review.
    launch.files[f"{context.folders[0]}/.aider.tags.cache.v4/.gitignore"] = "*\n"
    # By default .git is read-only, and the user reviews the changes before any commit.
    off = ("check-update", "analytics", "show-release-notes", "show-model-warnings", "gitignore")
    launch.flags = [f"--no-{name}" for name in (*off, "auto-commits", "dirty-commits")]
    launch.flags += [f"--{name}-history-file={kept}/{name}.md" for name in ("chat", "input")]
    # Without an identity it would write one to .git/config. The user's own overrides this.
    identity = "[user]\nname = aider\nemail = aider@localhost\n"
    launch.files[_GIT_FILE] = f"{identity}[include]\npath = /run/cortexfs/git/config\n"
    launch.variables = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "GIT_CONFIG_SYSTEM": _GIT_FILE}
    if context.brief:
        launch.files[_BRIEF_FILE] = context.brief
        launch.flags.append(f"--read={_BRIEF_FILE}")
    if front := context.front:
        model, small = f"openai/{front.model}", f"openai/{front.small_model}"
        # Without these facts, it would download a list of models.
        facts = {"litellm_provider": "openai", "mode": "chat"}
        limits = {"max_input_tokens": front.window or _WINDOW}
        launch.files[path := "/tmp/cortexfs/models.json"] = json.dumps(
            dict.fromkeys((model, small), facts | limits)
        )
        launch.flags += [
            f"--model={model}",
            f"--weak-model={small}",
            f"--model-metadata-file={path}",
        ]
        launch.variables["OPENAI_API_BASE"] = f"{front.url}/v1"
    return launch


class KnownProgram(NamedTuple):
    """One coding agent."""

    launch: Callable[[LaunchContext], Launch]
    headless: tuple[str, ...]
    """The arguments with which it does the task on its standard input, and exits."""
    home_files: tuple[str, ...]
    """Patterns for the user's own instructions and skills, below their home."""
    home_variables: tuple[str, ...] = ()
    """Variables that would lead it to the user's own settings, which hold credentials."""
    api_format: str = "openai-chat"
    """The driver whose format it prefers."""
    has_tools: bool = True
    """Whether it changes files only in the tool calls that its model asks for."""


def _below(folder: str, *patterns: str) -> tuple[str, ...]:
    return tuple(f"{folder}/{pattern}" for pattern in patterns)


_SHARED_SKILLS = ".agents/skills/*"

PROGRAMS = {
    "claude": KnownProgram(
        _claude,
        ("--print",),
        _below(".claude", "*.md", "skills/*", "commands/*", "agents/*", "rules/*"),
        ("CLAUDE_CONFIG_DIR",),
        api_format="anthropic",
    ),
    "codex": KnownProgram(
        _codex,
        ("exec", "--skip-git-repo-check", "-"),
        (*_below(".codex", "AGENTS*.md", "skills/*", "prompts/*"), _SHARED_SKILLS),
        ("CODEX_HOME",),
        api_format="openai-responses",
    ),
    "opencode": KnownProgram(
        _opencode,
        ("run",),
        (
            *_below(".config/opencode", "AGENTS.md", "skill*/*", "command*/*", "agent*/*"),
            *_below(".claude", "CLAUDE.md", "skills/*"),
            _SHARED_SKILLS,
        ),
        ("OPENCODE_CONFIG_DIR",),
        api_format="anthropic",
    ),
    "aider": KnownProgram(
        _aider, ("--yes-always", "--no-pretty", "--message-file=/dev/stdin"), (), has_tools=False
    ),
}


def known_program(word: bytes) -> KnownProgram | None:
    """Return the coding agent that a command's first word names, if it names one."""
    return PROGRAMS.get(os.fsdecode(os.path.basename(word)))
