"""The proxy of a server's sandbox, which lets it reach its own hosts and no others."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from urllib.parse import urlsplit

import trio

from cortexfs.abi.errors import CtxError
from cortexfs.abi.hosts import Destination, parse_destination
from cortexfs.abi.policy import granting, network_right
from cortexfs.mcp.client.server_definition import ServerDefinition, read_login
from cortexfs.network import dial, tunnel
from cortexfs.network.dial import Route
from cortexfs.sandbox.monitor import Monitor
from cortexfs.sandbox.process import Sandbox
from cortexfs.sandbox.spec import PROXY_ADDRESS


def _destination_of(url: str) -> Destination:
    parts = urlsplit(url)
    host = Destination((parts.hostname or "").encode("idna").decode())
    port = parts.port or (443 if parts.scheme == "https" else 80)
    return parse_destination(str(host._replace(port=port)))


class ServerNetwork(Monitor):
    """Serves the proxy inside one server's sandbox, and ends with it."""

    def __init__(
        self, sandbox: Sandbox, server: ServerDefinition, variables: dict[str, str]
    ) -> None:
        """`variables` are the caller's, which may name the host's own proxy."""
        self.problems: list[str] = []
        """The connections that were refused or failed since the last call began."""
        self._sandbox = sandbox
        self._server = server
        self._variables = variables

    def call_began(self) -> None:
        self.problems = []

    async def _listen(self, address: tuple[str, int]) -> tunnel.Socket:
        made = await self._sandbox.sockets.new(dial.family_of(address[0]))
        return await tunnel.listen(made, address)

    async def start(self, pid: int, nursery: trio.Nursery) -> None:
        from cortexfs.network import http_proxy  # h11 is slow to import.

        proxy = partial(http_proxy.serve, self._connect)
        nursery.start_soon(tunnel.serve, await self._listen(PROXY_ADDRESS), proxy)
        # Programs do not use a proxy for loopback, so those ports are served at their own address.
        for port in map(parse_destination, self._server.hosts):
            addresses = dial.LOOPBACK if port.host == "localhost" else [port.host]
            if port.is_loopback and port.port:
                for address in addresses:
                    with suppress(OSError):  # This kernel may lack IPv6.
                        listener = await self._listen((address, port.port))
                        nursery.start_soon(tunnel.serve, listener, partial(self._relay, port))

    async def _relay(self, port: Destination, client: tunnel.Socket) -> None:
        with suppress(CtxError):
            async with self._connect(port, False) as route:
                await tunnel.join(client, route.socket)

    def _is_own(self, destination: Destination) -> bool:
        """Whether the user named this in the URL, or logged in there. It may be a private host."""
        login = read_login(self._server, self._server.login_folder(self._sandbox.instance))
        urls = (self._server.url, *login.values()) if self._server.url else ()
        return destination in map(_destination_of, urls)

    def _is_listed(self, destination: Destination) -> bool:
        return any(rule.name in self._server.hosts for rule in granting(network_right(destination)))

    def _refusal(self, destination: Destination) -> CtxError:
        text = f"{self._server.name} may not connect to {destination}"
        self.problems.append(f"{text}; to allow that, add it again with --host {destination}")
        return CtxError("EACCES", text)

    async def _addresses(self, destination: Destination) -> list[str]:
        found = await dial.resolve(destination)
        if destination.address or destination.is_loopback or self._is_own(destination):
            return found
        listed = (a for a in found if self._is_listed(Destination(a, destination.port)))
        if usable := [*filter(dial.is_public, found), *listed]:
            return usable
        raise self._refusal(Destination(found[0], destination.port))

    @asynccontextmanager
    async def _connect(self, destination: Destination, plain: bool) -> AsyncIterator[Route]:
        if not (self._is_own(destination) or self._is_listed(destination)):
            raise self._refusal(destination)
        try:
            addresses = partial(self._addresses, destination)
            route = await dial.route_to(destination, plain, self._variables, addresses)
        except (OSError, ValueError) as error:
            cause = f"cannot reach {destination}: {getattr(error, 'strerror', 0) or error}"
            self.problems.append(f"the host {cause}")
            raise CtxError("ECONNREFUSED", cause) from None
        with route.socket:
            yield route
