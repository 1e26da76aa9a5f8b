"""What the runtime tells the command host about the command that it is to start."""

from typing import Any, Literal, NotRequired, TypedDict

StreamKind = Literal["terminal", "pipe", "stdout"]


class CommandSpec(TypedDict):
    """What the monitor needs to start a command. It travels in `marshal`'s format."""

    words: list[bytes]
    cwd: str
    umask: int
    variables: dict[str, str | None]
    """Changes to the sandbox's environment. None removes a variable."""
    files: dict[str, str]
    json_defaults: dict[str, dict[str, Any]]
    """For each JSON file, the settings to add where it lacks them."""
    streams: list[StreamKind]
    modes: bytes
    size: bytes
    """This and `modes` are the terminal's settings, as its ioctls take them."""
    is_foreground: bool
    confirms_start: NotRequired[bool]
    """Hand the streams over only once the command is executing, or has failed to."""
    last_step: NotRequired[str]
    """A module whose `last_step(words)` runs just before the command, and returns new words."""
