"""A tool call and its result, as they pass between the runtime, the sandbox and its workers."""

import os
from contextvars import ContextVar
from typing import Any, Literal

from msgspec import Struct

from cortexfs.abi.errors import CtxError
from cortexfs.abi.limits import FRAME_BYTES
from cortexfs.abi.messages import Image

# An input may reach the public limit, and grow when it is escaped as JSON.
CHANNEL_FRAME_BYTES = 4 * FRAME_BYTES
# In a sandbox: the socket on which its programs reach the runtime, and where our code lies.
CHANNEL = "/run/cortexfs/channel"
LIBRARY = "/run/cortexfs/lib"
# The variable by which tsh knows that it is the prompt of the terminal.
AT_TERMINAL = "CTX_TERMINAL"


# The tools whose input is a command line, and whose output reaches the terminal as it comes.
SHELLS = ("bash", "shell.exec")

# Who makes a call: the model, a person at the terminal's prompt, or a program in the sandbox.
# It shapes what the terminal shows and who waits for whom, never rights.
Origin = Literal["model", "person", "program"]
# Of the call that this process is running.
ORIGIN = ContextVar[Origin]("origin", default="person")


class Invocation(Struct, omit_defaults=True):
    tool: str
    kind: str
    code: str
    """The module's name for a core tool; else the file's path as the worker sees it."""
    input: dict[str, Any]
    cwd: str
    schema: dict[str, Any] | None = None
    """Given for an executable, which has no type hints to check its input by."""
    timeout: float | None = None
    version: str = ""
    """It changes with the tool's code."""
    origin: Origin = "person"


class LargeFileRead(Struct):
    """A model's read of a file that is large enough to be answered by its outline."""

    path: str
    withheld: int = 0
    """The tokens of the text that an outline stands in for; 0 if the text itself was given."""


class Result(Struct, omit_defaults=True):
    content: str
    error: str = ""
    """The errno name, if the call failed."""
    images: list[Image] = []
    cwd: str = ""
    """Where the lasting shell stands after the call."""
    reading: LargeFileRead | None = None
    structured: Any = None
    """An MCP server's structured content. The text holds it too."""

    @classmethod
    def of(cls, error: CtxError) -> "Result":
        return cls(str(error).encode("utf-8", "backslashreplace").decode(), error.code)

    @classmethod
    def ended(cls, output: str, ending: str, error: str = "EIO") -> "Result":
        """What a program printed, and then how it ended."""
        return cls(f"{output.removesuffix(chr(10))}\n[{ending}]".lstrip("\n"), error)


class WorkerInfo(Struct):
    tool: str
    bytes: int
    apart: bool = False
    """It is an MCP server, which runs in another sandbox. `tool` was called last."""


class Frame(Struct, tag_field="op", tag=str.lower):
    pass


class Invoke(Frame):
    id: int
    invocation: Invocation
    origin: Origin = "model"

    def __post_init__(self) -> None:
        self.invocation.origin = self.origin  # A worker is sent the invocation alone.


class Abort(Frame):
    id: int


class Flush(Frame):
    """Answered by `Finished`, after all output so far and the list of resident workers."""

    id: int


class Tune(Frame):
    capacity: int
    window_percent: int
    pinned: list[str]


class Evict(Frame):
    tool: str


class OpenTerminal(Frame):
    """A person may come: run tsh on the terminal, and give the terminal this size."""

    cwd: str
    rows: int
    columns: int


class Keystrokes(Frame):
    text: str


class Ready(Frame):
    pass


class Finished(Frame):
    id: int
    result: Result


class Printed(Frame):
    text: str
    source: Literal["shell", "worker", "tsh"] = "shell"
    """A worker's comes through a pipe, so its lines end in a bare newline."""


class WorkerList(Frame):
    workers: list[WorkerInfo]


ToCtxterm = Invoke | Abort | Flush | Tune | Evict | OpenTerminal | Keystrokes
FromCtxterm = Ready | Finished | Printed | WorkerList


class SandboxToolRequest(Frame):
    """From a program in the sandbox, over the channel. It is judged as the agent's own call."""

    tool: str
    input: dict[str, Any]
    cwd: str = ""
    words: list[str] = []
    """Plain arguments, in place of `input`."""
    typed: bool = False
    """It was typed at the terminal's prompt, so the terminal shows its result."""


def in_sandbox() -> bool:
    """Whether a call here is an agent's, and not a person's own. It shapes output, never rights."""
    return os.path.exists(CHANNEL)
