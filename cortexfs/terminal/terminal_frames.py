"""The requests about a terminal that an agent's socket takes, and their answers."""

from typing import Annotated, Any

from msgspec import Meta, Struct, field

from cortexfs.abi.errors import CtxError
from cortexfs.abi.requests import Op, RunOptions, SessionOp
from cortexfs.terminal.command_spec import StreamKind
from cortexfs.terminal.styles import ScreenContents
from cortexfs.tools.protocol import Result

Extent = Annotated[int, Meta(ge=1, le=9999)]


class TerminalOp(SessionOp, kw_only=True, frozen=True):
    """A request about the terminal of one session."""

    session: str = ""
    directory: str = ""
    """The caller's directory on the host. It chooses the session if none is named."""


class StartTerminal(TerminalOp, tag="start", frozen=True):
    """Start a session's sandbox, and keep it running until `stop`."""

    workspace: str = ""
    mounts: tuple[tuple[str, str, str], ...] = ()
    env: dict[str, str] = field(default_factory=dict)


class HostTools(StartTerminal, tag="host", frozen=True):
    """Hold a terminal for as long as this connection lasts, and take `call` on it."""


class Forward(StartTerminal, tag="forward", kw_only=True, frozen=True):
    """Forward a port of the host's loopback into the sandbox, while this connection lasts."""

    port: Annotated[int, Meta(ge=1, le=65535)]
    host_port: Annotated[int, Meta(ge=0, le=65535)] = 0


class CallTool(Op, tag="call", frozen=True):
    """A tool call on a hosted terminal. It is checked and shown as a model's call is."""

    id: int
    tool: str
    input: dict[str, Any] = field(default_factory=dict)


class AbortCall(Op, tag="abort", frozen=True):
    """Cancel the `call` with this id."""

    id: int


class StopTerminal(TerminalOp, tag="stop", frozen=True):
    """Stop a session's terminal or, with no session, every terminal of the agent."""


class Watch(TerminalOp, tag="watch", frozen=True):
    """Follow a terminal without typing into it."""


class Attach(TerminalOp, tag="attach", frozen=True):
    """Follow a terminal, and take `input` and `resize` for it."""

    rows: Extent = 24
    columns: Extent = 80


class ReadScreen(TerminalOp, tag="screen", frozen=True):
    """Ask what a terminal shows now. The size applies unless a program has one of its own."""

    rows: Extent = 24
    columns: Extent = 80


class Input(Op, tag="input", frozen=True):
    """Keys from an attached viewer."""

    text: str


class Resize(Op, tag="resize", frozen=True):
    """The new size of an attached viewer's terminal."""

    rows: Extent
    columns: Extent


class RunCommand(RunOptions, tag="run", kw_only=True, frozen=True):
    """Run a command in a new sandbox. `ctx run` is its client, and the frames are not public."""

    command: list[bytes]
    session: str = ""
    directory: str = ""
    workspace: str = ""
    env: dict[str, str] = field(default_factory=dict)
    streams: tuple[StreamKind, StreamKind, StreamKind] = ("pipe", "pipe", "pipe")
    modes: bytes = b""
    size: bytes = b""
    is_foreground: bool = False
    umask: Annotated[int, Meta(ge=0, le=0o777)] = 0o022
    variables: dict[str, str] = field(default_factory=dict)
    own_login: bool = False
    detach: bool = False
    """Start it on a terminal that nobody is attached to."""
    is_shell: bool = False
    """Run it beside the session's runs, and not as one of them."""


class CommandSignal(Op, tag="signal", frozen=True):
    """Send a signal to the command."""

    number: Annotated[int, Meta(ge=1, le=64)]


class ToForeground(Op, tag="foreground", frozen=True):
    """Make the command the foreground job of its terminal, or else a background one."""

    is_on: bool


class CommandOutput(Op, tag="output", frozen=True):
    """A copy of the command's output, for those who watch it."""

    text: str
    is_last: bool = False


class TerminalReply(Struct, tag_field="type", tag=str.lower):
    """An answer of the runtime. Its tag is public, and is the class's name unless one is given."""


class Started(TerminalReply):
    """The answer to `start` and `host`."""

    session: str
    workspace: str


class Forwarding(TerminalReply):
    """The answer to `forward`."""

    session: str
    url: str


class Unreachable(TerminalReply):
    """A forwarded connection found no server. It is sent once, until one succeeds again."""

    reason: str


class Returned(TerminalReply):
    """The answer to `call`."""

    id: int
    result: Result


class Stopped(TerminalReply):
    """The answer to `stop`."""

    sessions: list[str]


class Viewing(TerminalReply, omit_defaults=True):
    """The output that follows is this session's."""

    session: str
    workspace: str
    program: bool = False
    """Whether it is the screen of an interactive program, which starts with a drawing of it."""


class ScreenReply(TerminalReply, tag="screen"):
    """The answer to `screen`."""

    screen: ScreenContents


class TerminalOutput(TerminalReply, tag="output"):
    """A piece of the terminal's output."""

    text: str


class Closed(TerminalReply, omit_defaults=True):
    """There is no more to show. The reason is STOPPED, ASLEEP or EXITED."""

    reason: str
    status: int | None = None
    """After EXITED, the status that `ctx run` would have had."""
    notices: list[str] = []
    """After EXITED, what `ctx run` would have printed at its end."""


class Began(TerminalReply):
    """The command has started. The outer ends of its streams came just before this frame."""

    task: str = ""
    """The name under which to attach to it, if it goes on without its caller."""


class Detached(TerminalReply):
    """The command has started, or waits for its turn, with nobody attached."""

    task: str


class CommandSuspended(TerminalReply, tag="suspended"):
    """A signal has stopped the command."""

    signal: int


class Exited(TerminalReply):
    """The command has exited with `status`, or `signal` has killed it."""

    status: int
    signal: int


class Spent(TerminalReply):
    """What the command's model calls have used, as a line for the user."""

    text: str


STOPPED, ASLEEP, EXITED = "stopped", "asleep", "exited"


def no_terminal(agent: str, op: TerminalOp, others: list[str]) -> CtxError:
    where = f"in the session {op.session}" if op.session else "for this directory"
    remedy = f"start one: ctx agent start {agent}" + (
        f" --session {op.session}" if op.session else ""
    )
    if others:
        remedy += f"; or give --session one of: {', '.join(others)}"
    return CtxError("ENXIO", f"{agent} has no terminal running {where}", remedy)
