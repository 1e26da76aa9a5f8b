"""What a coding agent's module is given at a start, and what it returns.

Each NAME_launch.py has `bring(setup)`, which reads the user's set-up in a thread while the sandbox
is planned, and then `launch(context)`. Settings travel in flags, variables and files that end with
the sandbox, so those in the agent's home stay the user's. Each program's nested sandbox and its
approvals are off, since ours is the boundary.
"""

import shlex
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

if TYPE_CHECKING:
    from cortexfs.agents.programs.user_setup import UserSetup

BRIEF_FILE = "/tmp/cortexfs/memory.md"
# For a model whose own figures are not known.
WINDOW, MAX_TOKENS = 128_000, 16_000
# How long a call of our MCP server or of a hook may take. One may wait for the user's answer.
ANSWER_SECONDS = 7 * 86400
OWN_SERVER = "cortexfs"


class FrontModel(NamedTuple):
    """A model behind our HTTP front."""

    name: str
    """The provider's id where that finds it, since a program knows models by their ids."""
    is_native: bool
    """Whether the provider speaks the program's own API format, so that nothing is translated."""
    window: int | None = None
    max_tokens: int | None = None
    """The limit that the user has chosen for its answers."""
    max_output: int | None = None
    inputs: tuple[str, ...] = ()

    @property
    def takes_images(self) -> bool:
        """Where that is unknown, the gateway puts a note in place of an image that is refused."""
        return not self.inputs or "image" in self.inputs

    def output_limit(self, if_unknown: int = MAX_TOKENS) -> int:
        """Programs keep this much of the window free, and some models list all of it as a limit."""
        limit = self.max_output or if_unknown
        return self.max_tokens or min(limit, max(1, (self.window or WINDOW) // 2))


class FrontSettings(NamedTuple):
    """The models that a program starts with."""

    model: FrontModel
    small_model: FrontModel
    aliases: dict[str, str]
    """The id for each of its own names for a model."""


class LaunchContext(NamedTuple):
    """What a program's module may use."""

    arguments: list[str]
    """The user's own."""
    setup: "UserSetup"
    conversation: str
    """The id of the session's conversation, if it has one."""
    has_copy: bool
    url: str
    token: str
    front: FrontSettings | None
    """None if the program signs in by itself. `url` then takes its reports of what it has used."""
    has_network: bool
    folders: list[str]
    """The workspace and the starting directory."""
    brief: str
    servers: dict[str, list[str]]
    """The command of each MCP server that we offer."""
    hook: list[str]
    """The command of our hooks, which takes the arguments of `ctx hook`."""
    has_memory: bool
    has_approval: bool
    """Whether the project wants to be asked about some commands."""


class Launch(msgspec.Struct):
    """What to add to the user's command. `flags` come before the user's own arguments."""

    arguments: list[str]
    flags: list[str] = []
    variables: dict[str, str | None] = {}
    default_variables: dict[str, str] = {}
    """Those that the agent's `env` file overrides."""
    files: dict[str, str] = {}
    json_defaults: dict[str, dict[str, Any]] = {}
    last_step: str = ""
    """See `CommandSpec`."""


def hook_kinds(context: LaunchContext) -> list[str]:
    """Return the hooks that this start needs. Each costs a process whenever it fires.

    The run itself gives the brief and records failed calls, and the front sees the answers.
    """
    kinds = ["start", "edit", "prompt"] if context.has_memory else ["prompt"]
    if context.has_approval:
        kinds.append("command")
    if not context.front:
        kinds.append("answer")
    return kinds


def hook_settings(context: LaunchContext, name: str) -> dict[str, list[dict[str, Any]]]:
    """Return the settings for a program's hooks, by its own names for the events."""
    from cortexfs.adapters.coding_agents import CODING_AGENTS

    settings, found = CODING_AGENTS[name].hooks, dict[str, list[dict[str, Any]]]()
    assert settings
    events = settings.events | {"command": settings.events["edit"]}
    matchers = {"start": "compact", "edit": settings.editing_tools, "command": "Bash|Monitor"}
    for kind in hook_kinds(context):
        entry = settings.entry(shlex.join([*context.hook, name, kind]))
        if matcher := matchers.get(kind):
            entry["matcher"] = matcher
        if kind == "command":  # If its hook times out, the program runs the command.
            entry["hooks"][0]["timeout"] = ANSWER_SECONDS
        found.setdefault(events[kind], []).append(entry)
    return found


def pinned(context: LaunchContext, flag: str) -> list[str]:
    """Return the arguments, with `flag` naming the session's conversation for `--continue`."""
    if not context.conversation:
        return context.arguments
    found: list[str] = []
    for index, word in enumerate(context.arguments):
        if word == "--":
            return found + context.arguments[index:]
        if word in ("-pc", "-cp"):
            found.append("-p")
        is_latest = word in ("-c", "--continue", "-pc", "-cp")
        found.append(f"{flag}={context.conversation}" if is_latest else word)
    return found


def model_argument(arguments: list[str], flags: tuple[str, ...]) -> str:
    """Return the model that the arguments name with one of these flags, or ""."""
    for word, following in zip(arguments, [*arguments[1:], ""], strict=False):
        if word == "--":
            break
        flag, has_value, value = word.partition("=")
        if flag in flags:
            return value if has_value else following
    return ""
