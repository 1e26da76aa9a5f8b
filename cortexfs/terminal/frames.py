"""The requests about a terminal that an agent's socket takes, and their answers."""

from typing import Annotated, Any

from msgspec import Meta, Struct, field

from cortexfs.abi.errors import CtxError
from cortexfs.abi.requests import Op, SessionOp
from cortexfs.tools.protocol import Result

Extent = Annotated[int, Meta(ge=1, le=9999)]


class TerminalOp(SessionOp, kw_only=True):
    session: str = ""
    directory: str = ""
    """Where the caller stands on the host. It chooses the session if none is named."""


class StartTerminal(TerminalOp, tag="start"):
    workspace: str = ""
    mounts: tuple[tuple[str, str, str], ...] = ()
    env: dict[str, str] = field(default_factory=dict)


class HostTools(StartTerminal, tag="host"):
    """Hold a terminal for as long as this connection lasts, and take `call` on it."""


class CallTool(Op, tag="call"):
    """Judged and shown as a model's call."""

    id: int
    tool: str
    input: dict[str, Any] = field(default_factory=dict)


class AbortCall(Op, tag="abort"):
    id: int


class StopTerminal(TerminalOp, tag="stop"):
    """With no session, every terminal of the agent."""


class Watch(TerminalOp, tag="watch"):
    pass


class Attach(TerminalOp, tag="attach"):
    rows: Extent = 24
    columns: Extent = 80


class Input(Op, tag="input"):
    text: str


class Resize(Op, tag="resize"):
    rows: Extent
    columns: Extent


class TerminalReply(Struct, tag_field="type", tag=str.lower):
    pass


class Started(TerminalReply):
    session: str
    workspace: str


class Returned(TerminalReply):
    id: int
    result: Result


class Stopped(TerminalReply):
    sessions: list[str]


class Viewing(TerminalReply):
    """The output that follows is this session's."""

    session: str
    workspace: str


class TerminalOutput(TerminalReply, tag="output"):
    text: str


class Closed(TerminalReply):
    reason: str


STOPPED, ASLEEP = "stopped", "asleep"


def no_terminal(agent: str, op: TerminalOp, others: list[str]) -> CtxError:
    where = f"in the session {op.session}" if op.session else "for this directory"
    remedy = f"start one: ctx agent start {agent}" + f" --session {op.session}" * bool(op.session)
    if others:
        remedy += f"; or give --session one of: {', '.join(others)}"
    return CtxError("ENXIO", f"{agent} has no terminal running {where}", remedy)
