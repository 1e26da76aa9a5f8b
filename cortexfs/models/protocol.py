"""The frames between the gateway and the runtime. They are no part of the public interface."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Literal

from msgspec import Struct

from cortexfs.abi.errors import CtxError
from cortexfs.abi.events import Delta, Event, Notice, ReasoningDelta, Usage
from cortexfs.abi.limits import FRAME_BYTES
from cortexfs.abi.messages import Message, Request
from cortexfs.abi.text import one_line

# A request holds a whole history, each of whose prompts may reach the public limit.
GATEWAY_FRAME_BYTES = 16 * FRAME_BYTES

Progress = Delta | ReasoningDelta | Notice
Emit = Callable[[Sequence[Progress]], Awaitable[None]]
Stop = Literal["end", "length", "refusal", "misfit", "other"]


async def unheard(events: Sequence[Progress]) -> None:
    """The `Emit` of a caller that wants no progress."""


class Generate(Struct, tag_field="op", tag="generate"):
    models: list[str]
    """Paths below the root, to be tried in turn. The sender has checked its policy for each."""
    request: Request
    agent: str = ""


class ListModels(Struct, tag_field="op", tag="list"):
    provider: str


class Embed(Struct, tag_field="op", tag="embed"):
    model: str
    """Its path below the root."""
    texts: list[str]


GatewayRequest = Generate | ListModels | Embed


class Embedding(Event, tag="embedding"):
    vectors: list[list[float]]
    tokens: int | None = None


class ListedModel(Struct, omit_defaults=True):
    id: str
    window: int | None = None
    max_tokens: int | None = None
    """Set where the provider insists on a limit in every request."""
    price: dict[str, float] = {}
    chats: bool = True


class ModelList(Event, tag="listing"):
    models: list[ListedModel]


class Reply(Event, tag="reply"):
    message: Message
    usage: Usage
    stop: Stop = "end"
    reason: str = ""
    """More on any stop but `end`, such as the provider's own word for it."""

    def shortfall(self) -> CtxError | None:
        """Why this is no whole answer, if it is not."""
        reason = one_line(self.reason)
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
        if self.stop == "other":
            return CtxError("ENOMSG", f"the provider stopped this answer ({reason})", "try again")
        return None
