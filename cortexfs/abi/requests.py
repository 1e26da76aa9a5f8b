"""The requests that a conversation's socket takes."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from cortexfs.abi import frames
from cortexfs.abi.errors import invalid
from cortexfs.abi.messages import Image

Scope = Literal["private", "shared", "temp"]
Decision = Literal["allow_once", "allow_session", "deny"]
RunId = Annotated[str, Meta(max_length=256)] | int


class Op(Struct, tag_field="op", kw_only=True, omit_defaults=True):
    pass


class SessionOp(Op, kw_only=True):
    session: str = "default"
    scope: Scope = "private"
    space: str = ""


class Send(SessionOp, tag="send", kw_only=True):
    input: str
    id: RunId = ""
    cwd: str = ""
    workspace: str = ""
    env: dict[str, str] = {}
    """The caller's PATH and the like, from which its toolchains are found."""
    check: str = ""
    """A command that must pass in the sandbox before the run counts as done."""
    limits: dict[str, float] = {}
    """These can only lower the agent's own."""
    attached: bool = False
    """Cancel the run if this connection closes."""
    unattended: bool = False
    """Do not make this the default session."""
    depth: int = 0
    """How many agents stand between a person and this run."""
    system: str = ""
    options: dict[str, str | int | float] = {}
    schema: dict[str, Any] | None = None
    images: list[Image] = []


class Open(Send, tag="open", kw_only=True):
    """Make a session as a send would, without running anything."""

    input: str = ""


class Resume(SessionOp, tag="resume"):
    after: int = 0


class Cancel(SessionOp, tag="cancel"):
    id: RunId = ""
    """Empty for every run of `session`."""
    session: str = ""


class Approve(Op, tag="approve"):
    run: RunId
    id: str
    decision: Decision


class Ping(Op, tag="ping"):
    pass


class PackRequest(SessionOp, tag="pack"):
    pass


class Compact(SessionOp, tag="compact"):
    pass


class Reload(SessionOp, tag="reload"):
    model: str | None = None
    """The model for this session from now on; empty for the agent's own."""


def parse_request(line: bytes, known: dict[str, type[Op]]) -> Op:
    """A null counts as left out, and unknown fields are ignored."""
    value = frames.parse_object(line, "the frame")
    op = value.get("op")
    if not isinstance(op, str) or op not in known:
        raise invalid(f"unknown op {str(op)[:40]!r}", f"the ops are: {', '.join(known)}")
    given = {key: field for key, field in value.items() if field is not None}
    return frames.convert(given, known[op], f"the {op} frame")
