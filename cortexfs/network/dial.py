"""Connecting to a destination from the host, directly or through the host's own proxy.

Behind the host's own proxy, that proxy resolves names, so it decides about private addresses. Its
answers to plain HTTP requests reach the agent, so an error page that repeats the request's headers
would show the proxy's password. `TRACE` is refused for that reason.
"""

import base64
import ipaddress
import socket
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import SplitResult, unquote, urlsplit

import trio

from cortexfs.abi.hosts import Destination
from cortexfs.network.tunnel import Socket, send_all

LOOPBACK = ("127.0.0.1", "::1")

_CONNECT_SECONDS = 30
_NEXT_ADDRESS_SECONDS = 0.25
_MAX_REPLY_BYTES = 16384
# These carry an IPv4 address in their last four bytes: NAT64, and the old compatible form.
_WRAPPING = (ipaddress.ip_network("64:ff9b::/96"), ipaddress.ip_network("::/96"))


class Route(NamedTuple):
    """An open connection on the way to a destination."""

    socket: Socket
    proxy_headers: Sequence[tuple[str, str]] | None = None
    """Set if it leads to the host's HTTP proxy, which takes a whole URL and these headers."""


def family_of(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def is_public(text: str) -> bool:
    """Whether an address is on the internet, and not this host's or a private network's."""
    address = ipaddress.ip_address(text)
    if isinstance(address, ipaddress.IPv6Address):
        wrapped = any(address in network for network in _WRAPPING)
        inner = ipaddress.IPv4Address(address.packed[-4:]) if wrapped else None
        if inner := inner or address.ipv4_mapped or address.sixtofour:
            return is_public(str(inner))
        if address.is_site_local:
            return False
    if not address.is_global or address.is_multicast:
        return False
    # Only an address of this host can be bound. Through it, a name could reach local services.
    with suppress(OSError), socket.socket(family_of(text), socket.SOCK_DGRAM) as probe:
        probe.bind((text, 0))
        return False
    return True


async def resolve(destination: Destination) -> list[str]:
    """Return a host's addresses. The lookup itself sends data out, so check policy first."""
    if destination.host == "localhost":
        return list(LOOPBACK)
    found = await trio.socket.getaddrinfo(destination.host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(info[4][0]).partition("%")[0] for info in found))


async def _new_socket(family: socket.AddressFamily) -> Socket:
    return trio.socket.socket(family)


async def connect(
    addresses: Sequence[str],
    port: int,
    new_socket: Callable[[socket.AddressFamily], Awaitable[Socket]] = _new_socket,
) -> Socket:
    """Connect to the first of these addresses that answers. No name is looked up again."""
    connected: list[Socket] = []
    errors: list[OSError] = []

    async def attempt(address: str, failed: trio.Event) -> None:
        candidate = None
        try:
            candidate = await new_socket(family_of(address))
            await candidate.connect((address, port))
            if not connected:
                connected.append(candidate)
                nursery.cancel_scope.cancel()
        except OSError as error:
            errors.append(error)
            failed.set()
        finally:
            if candidate and candidate not in connected:
                candidate.close()

    async with trio.open_nursery() as nursery:
        nursery.cancel_scope.relative_deadline = _CONNECT_SECONDS
        for address in addresses:
            nursery.start_soon(attempt, address, failed := trio.Event())
            with trio.move_on_after(_NEXT_ADDRESS_SECONDS):
                await failed.wait()
    if connected:
        return connected[0]
    raise errors[0] if errors else TimeoutError(f"no answer in {_CONNECT_SECONDS} seconds")


def parse_proxy(url: str) -> SplitResult:
    """Split the URL of the host's proxy. The error quotes none of it, as the agent reads that."""
    with suppress(ValueError):
        proxy = urlsplit(url)
        # An @ after the authority means that a piece of the password was taken for the host.
        is_whole = url.count("@") == proxy.netloc.count("@") and proxy.hostname and proxy.port != 0
        if is_whole and proxy.scheme in ("http", "socks5", "socks5h"):
            return proxy
    raise ConnectionError(
        "the host's proxy must be an http:// or socks5:// URL, with any password percent-encoded"
    )


def authorization(proxy: SplitResult) -> list[tuple[str, str]]:
    """Return the header with the user and password of a proxy's URL, if it has any."""
    if proxy.username is None:
        return []
    pair = unquote(f"{proxy.username}:{proxy.password or ''}")
    return [("Proxy-Authorization", f"Basic {base64.b64encode(pair.encode()).decode()}")]


async def connect_to_proxy(proxy: SplitResult) -> Socket:
    assert proxy.hostname
    port = proxy.port or (80 if proxy.scheme == "http" else 1080)
    try:
        return await connect(await resolve(Destination(proxy.hostname)), port)
    except OSError as error:
        cause = f"the host's proxy {proxy.hostname}:{port} fails: {error.strerror or error}"
        raise ConnectionError(cause) from None


async def _receive(connection: Socket, count: int) -> bytes:
    """Read exactly `count` bytes. What follows a proxy's reply belongs to the tunnel."""
    data = b""
    while len(data) < count:
        if not (piece := await connection.recv(count - len(data))):
            raise ConnectionError("the host's proxy closed the connection")
        data += piece
    return data


async def _http_handshake(connection: Socket, proxy: SplitResult, destination: Destination) -> None:
    headers = [("Host", str(destination)), *authorization(proxy)]
    lines = [f"CONNECT {destination} HTTP/1.1", *map(": ".join, headers), "", ""]
    await send_all(connection, "\r\n".join(lines).encode())
    head = b""
    while not head.endswith((b"\r\n\r\n", b"\n\n")) and len(head) < _MAX_REPLY_BYTES:
        head += await _receive(connection, 1)
    status = head.partition(b"\n")[0].partition(b" ")[2].strip().decode("ascii", "replace")
    if not status.startswith("2"):
        raise ConnectionError(f"the host's proxy answered {status[:80]}")


async def _socks_handshake(connection: Socket, proxy: SplitResult, to: Destination) -> None:
    from socksio import ProtocolError, socks5

    client, methods = socks5.SOCKS5Connection(), socks5.SOCKS5AuthMethod
    method = methods.NO_AUTH_REQUIRED if proxy.username is None else methods.USERNAME_PASSWORD
    try:
        client.send(socks5.SOCKS5AuthMethodsRequest([method]))
        await send_all(connection, client.data_to_send())
        client.receive_data(await _receive(connection, 2))
        if proxy.username is not None:
            user, password = unquote(proxy.username), unquote(proxy.password or "")
            client.send(socks5.SOCKS5UsernamePasswordRequest(user.encode(), password.encode()))
            await send_all(connection, client.data_to_send())
            client.receive_data(await _receive(connection, 2))
        command = socks5.SOCKS5Command.CONNECT
        client.send(socks5.SOCKS5CommandRequest.from_address(command, (to.host, to.port)))
    except ProtocolError:
        raise ConnectionError("the host's SOCKS proxy refused our credentials") from None
    await send_all(connection, client.data_to_send())
    _, status, _, kind, first = await _receive(connection, 5)
    if status:
        raise ConnectionError(f"the host's SOCKS proxy answered with the error {status}")
    await _receive(connection, {1: 3, 4: 15}.get(kind, first) + 2)  # The rest of its own address.


async def connect_through(proxy: SplitResult, destination: Destination) -> Socket:
    """Open a tunnel through the host's proxy, which looks the name up itself."""
    connection = await connect_to_proxy(proxy)
    handshake = _http_handshake if proxy.scheme == "http" else _socks_handshake
    try:
        with trio.move_on_after(_CONNECT_SECONDS):
            await handshake(connection, proxy, destination)
            return connection
        raise TimeoutError(f"the host's proxy gave no answer in {_CONNECT_SECONDS} seconds")
    except BaseException:
        connection.close()
        raise


async def route_to(
    destination: Destination,
    plain: bool,
    variables: dict[str, str],
    addresses: Callable[[], Awaitable[list[str]]],
) -> Route:
    """Connect through the proxy that `variables` name, or else to one of the checked addresses."""
    from cortexfs.host.proxies import host_proxies, proxy_for  # urllib is slow to import.

    url = f"{'http' if plain else 'https'}://{destination}"
    if destination.is_loopback or not (via := proxy_for(url, host_proxies(variables))):
        return Route(await connect(await addresses(), destination.port))
    proxy = parse_proxy(via)
    if plain and proxy.scheme == "http":  # Most proxies refuse CONNECT to port 80.
        return Route(await connect_to_proxy(proxy), authorization(proxy))
    return Route(await connect_through(proxy, destination))
