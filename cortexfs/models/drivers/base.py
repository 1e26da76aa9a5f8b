"""The interface that every driver implements, and the values that it exchanges.

These keys of a provider's `options` change how a driver writes a request:

- `json` sends a schema as `schema`; as `object`, which is JSON mode with the schema in the prompt;
  or in the `prompt`.
- `pdf` sends a PDF as a `file`, or its `text`.
- `key_header` is `authorization` (Bearer), `x-api-key`, `api-key` or `x-goog-api-key`.
- `api_version` is Anthropic's version header.
- `cache` asks Claude models, and OpenRouter's routers, to cache any request that has a system
  prompt, tools or history.
- For `openai-chat`, `seed_field` is `seed` or `random_seed`, and `token_field` is `max_tokens` or
  `max_completion_tokens`. `stream_usage` sends `stream_options`, and `alternate` joins consecutive
  user messages.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

from cortexfs.abi.messages import Message, Opaque, Request
from cortexfs.models.drivers.reply_builder import ReplyBuilder
from cortexfs.models.protocol import ListedModel

Json = dict[str, Any]


@dataclass(frozen=True)
class ModelTarget:
    """The model that a request is for, and its provider's settings."""

    ref: str
    """PROVIDER/NAME."""
    id: str
    driver: str
    settings: Json = field(default_factory=dict)
    """The provider's `options` file."""

    def wrap_state(self, state: Any) -> Opaque:
        """Wrap provider state, such as signed reasoning, so that only this model gets it back."""
        return Opaque(self.ref, {"id": self.id, "driver": self.driver, "state": state})

    def state_of(self, message: Message) -> Any:
        """Return a message's provider state if this model made it, and otherwise None.

        The id and driver are compared too, since the same name may now refer to another model.
        """
        opaque = message.opaque
        if opaque is None or not isinstance(opaque.data, dict):
            return None
        state = opaque.data.get("state")
        return state if opaque == self.wrap_state(state) else None


@dataclass(frozen=True)
class Payload:
    """An HTTP request in a driver's API format, without the base URL and the key."""

    path: str
    body: Json | None = None
    headers: dict[str, str] = field(default_factory=dict)
    version: str = ""
    """The prefix for `path` if the base URL has no version, as the vendor's SDK would add it."""
    is_outside_api: bool = False
    """Whether `path` starts at the server's root, and not at the base URL's /v1."""


class EmbeddingApi(NamedTuple):
    """How an API format embeds texts."""

    request: Callable[[str, list[str], Json], Payload]
    """Takes the model's id, the texts and the caller's further fields."""
    parse: Callable[[Any], Json]
    """Returns the fields of an `Embedding` from the answer."""


class CountingApi(NamedTuple):
    """How an API format counts the tokens of a request."""

    request: Callable[[Payload], Payload]
    """Takes the payload that would make the call."""
    parse: Callable[[Any], int]


class DriverFeatures(NamedTuple):
    """What only some API formats have. Other code asks for these, and never for a driver's name."""

    embedding: EmbeddingApi | None = None
    counting: CountingApi | None = None
    has_json_mode: bool = False
    """Whether it can ask for a JSON object without a schema, for `json=object`."""
    pdf: Literal["file", "text"] = "file"
    """How a PDF is sent, unless the provider's options say otherwise."""
    model_settings: tuple[tuple[str, str, str], ...] = ()
    """A pattern in a model's refusal, and the setting and value with which `encode` avoids it."""
    usage_fields: Callable[[ModelTarget, Json], Json] | None = None
    """Returns what a client's own request lacks for its answer to report the usage."""
    listed_max_tokens: int | None = None
    """The `max_tokens` that its list of models writes in place of a greater limit."""


class Driver(Protocol):
    """What a driver module defines. To add one, also list it in `HTTP_DRIVERS`."""

    KEY_HEADER: str
    MISSING_OPTIONS: tuple[str, ...]
    """The options that its API format has no field for."""
    FEATURES: DriverFeatures

    def encode(self, target: ModelTarget, request: Request) -> Payload:
        """Return the streaming HTTP request for a model call."""

    def decoder(self, target: ModelTarget, request: Request) -> ReplyBuilder:
        """Return a new builder for the response to that request."""

    def list_request(self, settings: Json, cursor: str) -> Payload:
        """Return the HTTP request for one page of the provider's models."""

    def parse_list(self, page: Any) -> tuple[list[ListedModel], str]:
        """Return a page's models, and the cursor of the next page or ""."""
