"""The events of a run, as sent on sockets, printed by `--json` and stored in `events.jsonl`."""

from typing import Any, Literal

from msgspec import Struct

from cortexfs.abi.errors import CtxError, LimitReached, received_code

Status = Literal["ok", "error", "cancelled"]
RunKind = Literal["loop", "program", "command", "external", "compaction"]
CheckResult = Literal["passed", "failed"]
CacheCause = Literal["model", "tools", "system", "settings", "message", "pause", "provider"]


class Event(Struct, tag_field="type", kw_only=True, omit_defaults=True):
    """The base of all events. `run` is the id of the run that produced the event."""

    run: str = ""
    seq: int = 0
    time: str = ""


class Start(Event, tag="start"):
    """A run has started. A call of a model without a session has no `kind`."""

    session: str = ""
    model: str = ""
    kind: RunKind | None = None
    task: str = ""
    """The start of its input."""
    ancestors: list[str] = []
    group: str = ""
    copy: str = ""
    program: str = ""
    """The coding agent that does the work, such as `claude`."""


class Delta(Event, tag="delta"):
    """The next piece of the model's text."""

    text: str


class ReasoningDelta(Event, tag="reasoning_delta"):
    """The next piece of the model's reasoning."""

    text: str


class ToolCall(Event, tag="tool_call"):
    """The model has called a tool. `arguments` is text if it was not a JSON object."""

    id: str
    name: str
    arguments: dict[str, Any] | str


class ToolResult(Event, tag="tool_result"):
    """The result of the tool call with the same `id`."""

    id: str
    name: str
    content: str
    is_error: bool


class ApprovalRequest(Event, tag="approval_request"):
    """A tool call is waiting for the user's approval."""

    id: str
    name: str
    arguments: dict[str, Any]


class Said(Event, tag="message"):
    """A complete message in the conversation."""

    role: str
    content: str


class CacheMiss(Struct, omit_defaults=True):
    """Input that an earlier call had sent, and that was not read from the provider's cache."""

    cause: CacheCause
    """The first part of the request that changed. With `pause` or `provider`, none did."""
    tokens: int
    cost: float | None
    """How much more the call cost for it."""
    seconds: int
    """The time since that earlier call."""
    message: int = 0
    """The number of the message that changed, from 1."""


class Usage(Event, tag="usage"):
    """The tokens and cost of a model call.

    A count that the provider did not give is null, never zero. `input_tokens` includes cached
    tokens.
    """

    input_tokens: int | None
    output_tokens: int | None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    cost: float | None = None
    model: str = ""
    hour_cache_write_tokens: int | None = None
    """The part of `cache_write_tokens` that is kept for an hour."""
    searches: int | None = None
    tier: str = ""
    """The speed or service tier, if it is not the standard one."""
    is_lower_bound: bool = False
    """Whether the true cost may be higher: a count is missing, or a charge has no known price."""
    estimated_tokens: int | None = None
    """This and `estimated_cost` are what limits count, where the provider's counts are missing."""
    estimated_cost: float | None = None
    is_reported: bool = False
    """Whether a coding agent with its own login gave the counts. `cost` is then an API key's."""
    cache_miss: CacheMiss | None = None


class Notice(Event, tag="notice"):
    """Information for the user, such as a wait before a retry."""

    text: str
    is_warning: bool = False
    """Whether a command shows it even in a pipe, where other notices need -v."""


class Error(Event, tag="error"):
    """A failure. `code` is an errno name, and `message` is the cause and then any remedy."""

    code: str
    message: str
    limit: str = ""
    """The limit that ended the run, if one did."""

    @classmethod
    def of(cls, error: CtxError, run: str = "") -> "Error":
        # The message may hold a path that is not UTF-8, and must still be sent.
        message = str(error).encode("utf-8", "backslashreplace").decode()
        limit = error.key if isinstance(error, LimitReached) else ""
        return cls(error.code, message, limit, run=run)

    def exception(self) -> CtxError:
        cause, _, remedy = self.message.partition("\n")
        return CtxError(received_code(self.code), cause, remedy)


class Done(Event, tag="done"):
    """The last event of a run."""

    status: Status
    exit_status: int | None = None
    """That of its command or program, as a shell would give it."""
    check: CheckResult | None = None
    checked_version: str = ""
    """The version of the private copy's files on which the check ran."""
    is_ended_by_check: bool = False
    """Whether the work was finished, and only its check has failed."""
    files: int = 0
    """How many files it changed. In a private copy, how many were waiting at its end."""
    refused: list[str] = []
    question: ApprovalRequest | None = None
    """The call at which it was suspended."""


class Pong(Event, tag="pong"):
    """The answer to a ping."""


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
