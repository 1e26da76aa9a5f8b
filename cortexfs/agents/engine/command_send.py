"""What `ctx run` submits to a runtime in place of a task."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

from cortexfs.abi.requests import Send
from cortexfs.agents.programs.known_programs import PROGRAMS, KnownProgram

if TYPE_CHECKING:
    from cortexfs.agents.execution.command_sandbox import CommandProcess, CommandReport
    from cortexfs.terminal.command_host import CommandSpec

# Takes a piece of a command's output, for those who watch it.
OutputSink = Callable[[str], None]


class CommandCaller(Protocol):
    """The client of `ctx run`, as its run sees it."""

    spec: "CommandSpec"
    has_own_login: bool

    async def attend(self, process: "CommandProcess", show: OutputSink) -> "CommandReport":
        """Hand the command's streams to the client, and return once the command has ended."""


class CommandSend(Send, tag="command", kw_only=True):
    """The `send` of a command's run. Its input is the command line. It is never a frame."""

    caller: CommandCaller

    @property
    def is_interactive(self) -> bool:
        return self.caller.spec["streams"][:2] == ["terminal", "terminal"]

    @property
    def task(self) -> str:
        """The argument that is most like a message for a coding agent, or "" if none is."""
        sentences = (
            word for word in map(os.fsdecode, self.caller.spec["words"][1:]) if " " in word
        )
        return max((text for text in sentences if text[0] not in "-{"), key=len, default="")

    @property
    def program(self) -> KnownProgram | None:
        return known_program(self.caller.spec["words"][0])


def known_program(word: bytes) -> KnownProgram | None:
    return PROGRAMS.get(os.fsdecode(os.path.basename(word)))
