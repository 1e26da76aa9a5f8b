"""The frames between the gateway and its clients. They are not part of the public interface."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Literal

from msgspec import Struct, field

from cortexfs.abi.errors import CtxError
from cortexfs.abi.events import Delta, Error, Event, Notice, ReasoningDelta, Usage
from cortexfs.abi.limits import FRAME_BYTES
from cortexfs.abi.messages import Call, Message, Request
from cortexfs.abi.text import one_line
from cortexfs.models.failures import CallFailure, ProviderRefusal, refusal_of

# A request contains a whole history, and each prompt in it may be as large as the public limit.
GATEWAY_FRAME_BYTES = 16 * FRAME_BYTES


class NativeEvent(Event, tag="native"):
    """An event of the provider's own stream, or its whole answer, for a `NativeRequest`."""

    name: str
    data: str


class StatusError(Error, tag="status-error", kw_only=True):
    """A provider's refusal. The HTTP front answers with the same status."""

    refusal: ProviderRefusal

    def exception(self) -> CtxError:
        error = super().exception()
        return CallFailure(error.code, error.cause, error.remedy, self.refusal)


def error_frame(error: CtxError) -> Error:
    frame = Error.of(error)
    if refusal := refusal_of(error):
        return StatusError(frame.code, frame.message, refusal=refusal)
    return frame


class UsageSoFar(Event, tag="usage-so-far"):
    """What a call has used, as far as it is known. That is its bill if the caller leaves."""

    usage: Usage
    price: dict[str, float] = field(default_factory=dict)


class Charged(Event, tag="charged"):
    """A call has ended, with this usage in the log, or with none if it was refused.

    One request may take several calls: for a fallback, or to correct an answer.
    """

    usage: Usage | None


Progress = Delta | ReasoningDelta | Notice | NativeEvent | UsageSoFar | Charged
Emit = Callable[[Sequence[Progress]], Awaitable[None]]
Stop = Literal["end", "length", "refusal", "misfit", "malformed", "other"]


async def ignore_progress(events: Sequence[Progress]) -> None:
    """Discard progress events. This is the `Emit` for callers that do not want them."""


class CallOrigin(Struct, frozen=True, omit_defaults=True):
    """What a call belongs to, for the usage log. `project` is the workspace's path."""

    session: str = ""
    run: str = ""
    project: str = ""


NO_ORIGIN = CallOrigin()


class Generate(Struct, tag_field="op", tag="generate"):
    """Asks for a model's reply. The gateway answers with progress events and then a `Reply`."""

    models: list[str]
    """Paths below the root, to be tried in order. The sender has checked its policy for each."""
    request: Request
    agent: str = ""
    origin: CallOrigin = NO_ORIGIN


class ListModels(Struct, tag_field="op", tag="list"):
    """Asks for a provider's models. The gateway answers with a `ModelList`."""

    provider: str


class Embed(Struct, tag_field="op", tag="embed"):
    """Asks for a vector for each text. The gateway answers with an `Embedding`."""

    model: str
    """The model's path below the root."""
    texts: list[str]
    fields: dict[str, Any] = {}
    """More fields for the provider's request, such as `dimensions`."""
    agent: str = ""
    origin: CallOrigin = NO_ORIGIN


class CountTokens(Struct, tag_field="op", tag="count"):
    """Asks for the size of a request. The gateway answers with a `TokenCount`."""

    model: str
    request: Request


class GetLastCall(Struct, tag_field="op", tag="last"):
    """Asks for the user's last one-shot call, for `-c`. The gateway answers with a `LastCall`."""


GatewayRequest = Generate | ListModels | Embed | CountTokens | GetLastCall


class LastCall(Event, tag="last"):
    """The messages of a one-shot call, with its answer. They are empty if there was none."""

    messages: list[Message]
    system: str = ""


class TokenCount(Event, tag="count"):
    """A request's input tokens: the provider's count if it gives one, and else our estimate."""

    tokens: int


class Embedding(Event, tag="embedding"):
    """The vectors for an `Embed` request, in the order of its texts."""

    vectors: list[list[float]]
    tokens: int | None = None


class ListedModel(Struct, omit_defaults=True):
    """One model, as its provider describes it."""

    id: str
    window: int | None = None
    max_tokens: int | None = None
    """Set if the provider requires a limit in every request."""
    price: dict[str, float] = {}
    chats: bool = True
    max_output: int | None = None
    inputs: list[str] = []
    """The words of its `input` file, if they are known."""


class ModelList(Event, tag="listing"):
    """The answer to a `ListModels` request."""

    models: list[ListedModel]


class Reply(Event, tag="reply"):
    """A model's complete reply, with its usage and the reason why it stopped."""

    message: Message
    usage: Usage
    stop: Stop = "end"
    reason: str = ""
    """Details for any stop other than `end`, such as the provider's own name for it."""
    provider_calls: list[Call] = field(default_factory=list)
    """The calls of tools that the provider has run by itself, such as a web search."""

    def incomplete_error(self) -> CtxError | None:
        """Return the error that says why the answer is incomplete, or None if it is complete."""
        reason = one_line(self.reason, 400)
        if self.stop == "length":
            remedy = "raise max_tokens, with -o or in the model's `default` file"
            remedy = "the window is full, so send less" if "window" in reason else remedy
            return CtxError("EOVERFLOW", "the answer was cut short by a token limit", remedy)
        if self.stop == "refusal":
            return CtxError("ENOMSG", f"the provider refused to finish this answer ({reason})")
        if self.stop == "misfit":
            return CtxError(
                "EBADMSG",
                f"the answer does not fit the schema: {reason}",
                "try again, or use a model that supports JSON output",
            )
        if self.stop in ("malformed", "other"):
            return CtxError("ENOMSG", f"the provider stopped this answer ({reason})", "try again")
        return None
