"""The events of a run, as sockets and `--json` give them and `events.jsonl` stores them."""

from typing import Any, Literal

from msgspec import Struct

from cortexfs.abi.errors import CtxError, received_code

Status = Literal["ok", "error", "cancelled"]


class Event(Struct, tag_field="type", kw_only=True, omit_defaults=True):
    run: str = ""
    seq: int = 0
    time: str = ""


class Start(Event, tag="start"):
    session: str = ""
    model: str = ""


class Delta(Event, tag="delta"):
    text: str


class ReasoningDelta(Event, tag="reasoning_delta"):
    text: str


class ToolCall(Event, tag="tool_call"):
    id: str
    name: str
    arguments: dict[str, Any] | str


class ToolResult(Event, tag="tool_result"):
    id: str
    name: str
    content: str
    is_error: bool


class ApprovalRequest(Event, tag="approval_request"):
    id: str
    name: str
    arguments: dict[str, Any]


class Said(Event, tag="message"):
    role: str
    content: str


class Usage(Event, tag="usage"):
    """A count that the provider did not give is null, never zero. Input includes cached."""

    input_tokens: int | None
    output_tokens: int | None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    cost: float | None = None
    model: str = ""


class Notice(Event, tag="notice"):
    """Something that a person should hear, such as a wait before a retry."""

    text: str


class Error(Event, tag="error"):
    code: str
    message: str

    @classmethod
    def of(cls, error: CtxError, run: str = "") -> "Error":
        # A path that is not UTF-8 must not stop its own error from being sent.
        return cls(error.code, str(error).encode("utf-8", "backslashreplace").decode(), run=run)

    def exception(self) -> CtxError:
        cause, _, remedy = self.message.partition("\n")
        return CtxError(received_code(self.code), cause, remedy)


class Done(Event, tag="done"):
    status: Status


class Pong(Event, tag="pong"):
    pass


AnyEvent = (
    Start
    | Delta
    | ReasoningDelta
    | ToolCall
    | ToolResult
    | ApprovalRequest
    | Said
    | Usage
    | Notice
    | Error
    | Done
    | Pong
)
