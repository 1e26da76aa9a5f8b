"""The requests that the socket of an agent or a model accepts."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from cortexfs.abi import frames
from cortexfs.abi.errors import invalid
from cortexfs.abi.messages import Image

Scope = Literal["private", "shared", "temp"]
Decision = Literal[
    "allow_once", "allow_prefix", "allow_session", "allow_project", "allow_always", "deny"
]
RunId = Annotated[str, Meta(max_length=256)] | int


class Op(Struct, tag_field="op", kw_only=True, omit_defaults=True, frozen=True):
    """The base of all requests. The `op` field selects the subclass."""


class SessionOp(Op, kw_only=True, frozen=True):
    """A request about one session."""

    session: str = "default"
    scope: Scope = "private"
    space: str = ""


class Approve(Op, tag="approve", frozen=True):
    """Answer an approval request."""

    run: RunId
    id: str
    decision: Decision
    text: str = ""
    """The user's own words for the model: the reason for a no, or the answer to a question."""


class RunOptions(SessionOp, kw_only=True, frozen=True):
    """What a user can choose for a run, in every front end. `run_flags` has a flag for each."""

    model: str = ""
    """The model for this run alone."""
    check: str = ""
    """A command that must pass in the sandbox before the run counts as done."""
    allow: list[str] = []
    """Rights for this run alone, each as `CLASS:NAME PERMISSION`."""
    mounts: list[str] = []
    """Further folders for the session from now on, each as `DIR` or `DIR:ro`."""
    limits: dict[str, float] = {}
    """Limits for this run. They can only lower the agent's own."""
    isolate: bool | None = None
    """Whether a new session works in a private copy. By default, the agent's `isolate` decides."""
    from_ref: str = ""
    """The commit or branch at which a new private copy starts. It implies `isolate`."""
    read_only: bool = False
    """Let this run write no mount, whatever the policy allows."""
    group: str = ""
    """A name that the run shares with others, such as the attempts at one task."""

    def chosen(self) -> dict[str, Any]:
        """Return the options as keyword arguments for another request."""
        return {name: getattr(self, name) for name in RUN_OPTIONS}


RUN_OPTIONS = RunOptions.__struct_fields__[len(SessionOp.__struct_fields__) :]


class Send(RunOptions, tag="send", kw_only=True, frozen=True):
    """Start a run with this input."""

    input: str
    id: RunId = ""
    program: str = ""
    """The coding agent that does the task, such as `claude`. The session then stays with it."""
    cwd: str = ""
    workspace: str = ""
    env: dict[str, str] = {}
    """The caller's PATH and the like, from which its toolchains are found."""
    ask_network: bool = False
    """Send an `approval_request` for a host that has no rule, instead of refusing it at once."""
    copy: str = ""
    """The id of a calling agent's private copy, to work in that."""
    suspends: bool = False
    """If nobody is there to approve a call, end the run with EAGAIN, and leave the call open."""
    answer: Approve | None = None
    """In place of input: the decision on that open call, from which this run goes on."""
    attached: bool = False
    """Cancel the run if this connection closes."""
    unattended: bool = False
    """Do not make this the default session."""
    depth: int = 0
    """The number of delegating agents between the user and this run."""
    ancestors: list[str] = []
    """The ids of the runs that wait for this one and count its usage, outermost first."""
    system: str = ""
    options: dict[str, str | int | float] = {}
    schema: dict[str, Any] | None = None
    images: list[Image] = []


class Open(Send, tag="open", kw_only=True, frozen=True):
    """Create a session as `Send` would, without running anything."""

    input: str = ""


class Resume(SessionOp, tag="resume", frozen=True):
    """Replay a session's events, starting after the sequence number `after`."""

    after: int = 0
    answers: bool = True
    """Whether this client answers the live run's questions. No question waits for a watcher."""


class Cancel(SessionOp, tag="cancel", frozen=True):
    """Cancel a run."""

    id: RunId = ""
    """The run to cancel, or empty for every run of `session`."""
    session: str = ""


class Steer(Op, tag="steer", frozen=True):
    """Give a run a message before its next step. One that it takes has a `message` event."""

    run: RunId
    input: str


class Ping(Op, tag="ping", frozen=True):
    """Ask for a `pong`."""


class PackRequest(SessionOp, tag="pack", frozen=True):
    """Ask for a preview of the session's next model request."""


class Compact(SessionOp, tag="compact", frozen=True):
    """Compact the session's history now."""


class Reload(SessionOp, tag="reload", frozen=True):
    """Reload the session's configuration, and optionally change its model."""

    model: str | None = None
    """The model for this session from now on; empty for the agent's own."""


def parse_request(line: bytes, known: dict[str, type[Op]]) -> Op:
    """Parse a request frame. A null field counts as absent, and unknown fields are ignored."""
    value = frames.parse_object(line, "the frame")
    op = value.get("op")
    if not isinstance(op, str) or op not in known:
        raise invalid(f"unknown op {str(op)[:40]!r}", f"the ops are: {', '.join(known)}")
    given = {key: field for key, field in value.items() if field is not None}
    return frames.convert(given, known[op], f"the {op} frame")
