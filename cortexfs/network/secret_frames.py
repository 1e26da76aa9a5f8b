"""What a runtime and its secret proxy say to each other, each in one packet with any sockets."""

from msgspec import Struct

MAX_PACKET = 128 * 1024


class Handover(Struct):
    """From the runtime: serve this client. With it come its socket, and a channel for the rest."""

    host: str
    port: int
    certificate: str
    key: str
    received: bytes = b""
    """What the runtime has read already of a plain request."""


class RequestSeen(Struct, tag=True):
    """From the proxy: may this request go on?"""

    method: str
    path: str
    only_reads: bool
    has_server: bool
    """Whether the connection of the last request is still open."""
    is_tls: bool


class Problem(Struct, tag=True):
    """From the proxy: something that the agent and the user should be told. It has no answer."""

    text: str


class RequestVerdict(Struct):
    """From the runtime. Unless it refuses, a new connection comes with it if one is needed."""

    secret: str = ""
    status: int = 0
    reason: str = ""
