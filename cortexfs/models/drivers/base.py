"""What a driver is."""

from dataclasses import dataclass, field
from typing import Any, Protocol

from cortexfs.abi.messages import Message, Opaque, Request
from cortexfs.models.drivers.reply_builder import ReplyBuilder
from cortexfs.models.protocol import ListedModel

Json = dict[str, Any]


@dataclass(frozen=True)
class ModelTarget:
    ref: str
    """PROVIDER/NAME."""
    id: str
    driver: str
    settings: Json = field(default_factory=dict)
    """The provider's `options` file."""

    def seal(self, state: Any) -> Opaque:
        return Opaque(self.ref, {"id": self.id, "driver": self.driver, "state": state})

    def unseal(self, message: Message) -> Any:
        """A message's state, if this model made it. Its files may since name another one."""
        opaque = message.opaque
        if opaque is None or not isinstance(opaque.data, dict):
            return None
        state = opaque.data.get("state")
        return state if opaque == self.seal(state) else None


@dataclass(frozen=True)
class Payload:
    path: str
    body: Json | None = None
    headers: dict[str, str] = field(default_factory=dict)
    version: str = ""
    """What goes before `path` if the base URL names no version, as in that vendor's SDK."""


class Driver(Protocol):
    KEY_HEADER: str

    def encode(self, target: ModelTarget, request: Request) -> Payload: ...

    def decoder(self, target: ModelTarget, request: Request) -> ReplyBuilder: ...

    def list_request(self, settings: Json, cursor: str) -> Payload: ...

    def listed(self, page: Any) -> tuple[list[ListedModel], str]:
        """A page's models, and the cursor of the next page if there is one."""
