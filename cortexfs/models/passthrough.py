"""Send a client's own request to a provider that speaks the same API format.

A neutral request would lose what only that format has, such as cache markers and beta features.
The driver's decoder still reads the answer, for its usage and its errors.

The headers `anthropic-beta`, `anthropic-version` and `openai-beta` pass too. This module changes
only these things:

- It sets the model and the key.
- It replaces half of a surrogate pair with U+FFFD.
- It asks a Chat Completions stream for its usage, and keeps that chunk from a client that did not
  ask.
- It removes `fallbacks`, `models`, `route` and `preset`, and refuses a tool that names another
  model. Each would let the provider use a model that policy has not checked.
- It refuses `background`, whose usage it could not count.

If the provider refuses a PDF or an image, the request is translated and sent again, as below.
"""

from cortexfs.abi import frames
from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.messages import NativeRequest, Request
from cortexfs.models.drivers.base import Json, ModelTarget, Payload
from cortexfs.models.drivers.registry import driver_named
from cortexfs.models.drivers.reply_builder import ReplyBuilder
from cortexfs.models.protocol import NativeEvent, Progress
from cortexfs.models.sse import SseEvent

HEADERS = ("anthropic-beta", "anthropic-version", "openai-beta")
# Each of these lets the provider use a model that no policy check has seen.
_OTHER_MODELS = ("fallbacks", "models", "route", "preset")
# A stream's opening events are held back, so that a failure among them can still be retried.
_MAX_HELD_EVENTS = 4


def native_for(request: Request, driver: str, model: str) -> NativeRequest | None:
    """Return the client's own request if `driver` speaks its format, and None to translate it.

    Raises if it would have to be translated, and cannot be.
    """
    native = request.native
    if native is None or native.driver == driver:
        return native
    if native.problem:
        raise invalid(
            f"the request cannot be translated for {model}: {native.problem}",
            f"change that, or use a model whose driver is {native.driver}",
        )
    return None


def asks_to_shorten(request: Request) -> bool:
    """Whether a client has asked the provider to fit its history into the window."""
    body = request.native.body if request.native else {}
    is_managed = body.get("context_management") or body.get("compaction")
    return bool(is_managed) or body.get("truncation") == "auto"


def with_model(body: Json, model_id: str) -> Json:
    """Return a client's body with this model as the only one that it names."""
    return {key: body[key] for key in body if key not in _OTHER_MODELS} | {"model": model_id}


def _usage_fields(target: ModelTarget, body: Json) -> Json:
    """Return the fields without which the answer to a client's request would have no usage."""
    find = driver_named(target.driver).FEATURES.usage_fields
    return find(target, body) if find else {}


def encode(target: ModelTarget, native: NativeRequest) -> Payload:
    """Return the client's request with our model in it.

    The checks are here and not in the front, since the shared proxy trusts none of its callers.
    """
    body = with_model(native.body, target.id)
    if body.get("background"):
        raise invalid("the usage of a background response cannot be counted", "leave that out")
    if isinstance(tools := body.get("tools"), list):
        for tool in tools:
            if isinstance(tool, dict) and tool.get("model") not in (None, target.id):
                raise invalid("a tool of the request names another model", "leave that tool out")
    body |= _usage_fields(target, body)
    own = driver_named(target.driver).encode(target, Request([]))
    headers = {name: native.headers[name] for name in HEADERS if name in native.headers}
    if not all(value.isascii() and value.isprintable() for value in headers.values()):
        raise invalid("a header of the request is not printable ASCII")
    return Payload(own.path, body, own.headers | headers, own.version)


def _is_only_usage(data: bytes) -> bool:
    try:
        chunk = frames.parse_object(data, "an event") if b'"usage"' in data else {}
    except CtxError:
        return False
    return bool(chunk.get("usage")) and not chunk.get("choices")


class EventForwarder:
    """Collects the events that a decoder has accepted, for the client. It serves one attempt."""

    def __init__(self, target: ModelTarget, native: NativeRequest, builder: ReplyBuilder) -> None:
        self.has_sent = False
        self._builder = builder
        self._wants_stream = bool(native.body.get("stream"))
        self._hides_usage = bool(_usage_fields(target, native.body))
        self._held: list[Progress] = []
        builder.on_event = self._add

    def _add(self, event: SseEvent) -> None:
        # If the provider ignored `stream`, the front writes the answer from the decoded reply.
        is_as_asked = self._builder.is_stream == self._wants_stream
        if is_as_asked and not (self._hides_usage and _is_only_usage(event.data)):
            self._held.append(NativeEvent(event.name, event.data.decode(errors="replace")))

    def take(self, progress: list[Progress]) -> list[Progress]:
        """Return the events that can be sent now, followed by `progress`."""
        has_content = progress or self._builder.stop or len(self._held) > _MAX_HELD_EVENTS
        if not (self._held and (self.has_sent or has_content)):
            return progress
        events, self._held, self.has_sent = self._held, [], True
        return events + progress
