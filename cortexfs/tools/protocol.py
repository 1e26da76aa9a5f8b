"""A tool call and its result, as they pass between the runtime, the sandbox and its workers."""

import os
from contextvars import ContextVar
from typing import Any, Literal

from msgspec import Struct

from cortexfs.abi.errors import CtxError
from cortexfs.abi.limits import FRAME_BYTES
from cortexfs.abi.messages import Image
from cortexfs.abi.runtime_status import WorkerStatus

# An input may reach the public limit, and grow when it is escaped as JSON.
CHANNEL_FRAME_BYTES = 4 * FRAME_BYTES
# In a sandbox: the folder that the runtime fills for it, which is one mount since each slows a
# start. In that, the socket on which programs reach the runtime, and the user's own tools.
LIVE_FILES = "/run/cortexfs/live"
CHANNEL = f"{LIVE_FILES}/channel"
TOOL_CODE = f"{LIVE_FILES}/tools"
# In a sandbox: the folder of our code.
LIBRARY = "/run/cortexfs/lib"
# The variable by which tsh knows that it is the prompt of the terminal.
AT_TERMINAL = "CTX_TERMINAL"


# The tools whose input is a command line, and whose output reaches the terminal as it comes.
SHELLS = ("bash", "shell.exec")
# The core tools that write exactly one file.
EDITORS = ("fs.write", "fs.replace")
# The hosted tools that another coding agent gets from us, if its agent's policy allows them.
MEMORY_TOOLS = (
    *("memory.search", "memory.read", "memory.add", "handoff.read", "handoff.write"),
    *("lesson.propose", "msg.send", "msg.read", "skill.read"),
)

# Who makes a call: the model, the user at the terminal's prompt, or a program in the sandbox.
# It shapes what the terminal shows and who waits for whom, never rights.
Origin = Literal["model", "user", "program"]
# The origin of the call that this process is running.
ORIGIN = ContextVar[Origin]("origin", default="user")


class Invocation(Struct, omit_defaults=True):
    """Everything that a worker needs to run one call."""

    tool: str
    kind: str
    code: str
    """A core tool's module name, or the path of the file as the worker sees it."""
    input: dict[str, Any]
    cwd: str
    schema: dict[str, Any] | None = None
    """Given for an executable, which has no type hints to check its input by."""
    timeout: float | None = None
    version: str = ""
    """A hash that changes with the tool's code."""
    origin: Origin = "user"
    seen: dict[str, str] = {}
    """For a call that overwrites: the stamp of each file as the model last saw it."""


class FileStamp(Struct):
    """The real path of the file that a call read or wrote. No stamp means: keep the last one."""

    path: str
    stamp: str


class LargeFileRead(Struct):
    """A model's read of a file that is large enough to be answered by its outline."""

    path: str
    withheld: int = 0
    """The tokens of the text that an outline replaced; 0 if the text itself was given."""


class Result(Struct, omit_defaults=True):
    """What a call returns, whether it succeeded or failed."""

    content: str
    error: str = ""
    """The errno name, if the call failed."""
    images: list[Image] = []
    cwd: str = ""
    """The directory of the persistent shell after the call."""
    reading: LargeFileRead | None = None
    file: FileStamp | None = None
    structured: Any = None
    """An MCP server's structured content. The text holds it too."""

    @classmethod
    def of(cls, error: CtxError) -> "Result":
        return cls(str(error).encode("utf-8", "backslashreplace").decode(), error.code)

    @classmethod
    def ended(cls, output: str, ending: str, error: str = "EIO") -> "Result":
        """Return what a program printed, followed by how it ended."""
        return cls(f"{output.removesuffix(chr(10))}\n[{ending}]".lstrip("\n"), error)


class Frame(Struct, tag_field="op", tag=str.lower):
    """A message between the runtime and a sandbox's first process. Both ends are private."""


class Invoke(Frame):
    """Run a call. `Finished` with the same id answers it."""

    id: int
    invocation: Invocation
    origin: Origin = "model"

    def __post_init__(self) -> None:
        self.invocation.origin = self.origin  # A worker is sent only the invocation.


class Abort(Frame):
    """Cancel a call, and end all that it started."""

    id: int


class Flush(Frame):
    """Answered by `Finished`, after all output so far and the list of resident workers."""

    id: int


class Evict(Frame):
    """Stop the resident worker of a tool. An MCP bridge closes its connection, and exits."""

    tool: str


class OpenTerminal(Frame):
    """Run tsh on the terminal for a user who may attach, and give the terminal this size."""

    cwd: str
    rows: int
    columns: int


class Keystrokes(Frame):
    """What an attached user has typed."""

    text: str


class Ready(Frame):
    """The sandbox has started."""


class Finished(Frame):
    """The result of an `Invoke` or a `Flush`."""

    id: int
    result: Result


class Printed(Frame):
    """Output for the terminal."""

    text: str
    source: Literal["shell", "worker", "tsh"] = "shell"
    """A worker's output comes through a pipe, so its lines end in a bare newline."""


class WorkerList(Frame):
    """The resident workers, sent whenever they change."""

    workers: list[WorkerStatus]


ToCtxterm = Invoke | Abort | Flush | Evict | OpenTerminal | Keystrokes
FromCtxterm = Ready | Finished | Printed | WorkerList


class SandboxToolRequest(Frame):
    """A call from a program in the sandbox, over the channel. Policy treats it as the agent's."""

    tool: str
    input: dict[str, Any]
    cwd: str = ""
    words: list[str] = []
    """Plain arguments, in place of `input`."""
    typed: bool = False
    """It was typed at the terminal's prompt, so the terminal shows its result."""
    hook: Literal["", "start", "prompt", "edit", "command", "answer"] = ""
    """If set, this is no tool call but a hook of a coding agent, and `input` is a `HookEvent`."""


class HookEvent(Frame):
    """What a sandboxed coding agent was told, has answered or is about to do, in a session."""

    session: str
    prompt: str = ""
    paths: list[str] = []
    command: str = ""
    answer: str = ""


def in_sandbox() -> bool:
    """Whether a call here is an agent's, and not the user's own. It only shapes output."""
    return os.path.exists(CHANNEL)
