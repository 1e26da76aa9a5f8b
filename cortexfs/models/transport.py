"""HTTP to a provider: warm connections, proxies, certificates, time-outs and redirects.

It is HTTP/1.1, as in the vendors' SDKs. Over HTTP/2 httpx does not reset a stream that it drops,
so the provider would go on writing, and billing, an answer that nobody reads.
"""

import ipaddress
import math
import os
import ssl
import urllib.request
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple
from urllib.parse import urljoin, urlsplit

import httpx
import trio

from cortexfs import __version__
from cortexfs.abi.limits import KIB
from cortexfs.models import failures
from cortexfs.models.failures import ProviderFailure
from cortexfs.models.secrets import origin_of

_CONNECT_SECONDS = 5
_SILENCE_SECONDS = 600
_MAX_REDIRECTS = 4
_CA_FILES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_RESTART = "then restart: ctx down && ctx up"


class HttpRequest(NamedTuple):
    url: str
    headers: dict[str, str]
    body: bytes | None
    settings: dict[str, Any]
    socket: str = ""
    """A Unix socket to connect to, instead of the URL's host."""


def proxy_for(url: str, proxies: dict[str, str]) -> str:
    """The proxy that the usual variables name. `no_proxy` may hold networks, as for curl."""
    parts = urlsplit(url)
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass_environment(parts.netloc, proxies):  # type: ignore[attr-defined]
        return ""
    for entry in proxies.get("no", "").split(","):
        with suppress(ValueError):
            network = ipaddress.ip_network(entry.strip(), strict=False)
            if ipaddress.ip_address(parts.hostname or "") in network:
                return ""
    return proxy if "://" in proxy else f"http://{proxy}"


def _trust() -> ssl.SSLContext:
    """The system's authorities, which an operator can add to, and those the variables name."""
    context = ssl.create_default_context()
    defaults = ssl.get_default_verify_paths()
    if not (defaults.cafile or defaults.capath):
        context = httpx.create_ssl_context(trust_env=False)
    for name in _CA_FILES:
        if path := os.environ.get(name):
            try:
                context.load_verify_locations(path)
            except OSError as error:
                cause = f"cannot be verified, since {name} ({path}) is unusable: {error.strerror}"
                raise ProviderFailure("EINVAL", cause, f"correct it, {_RESTART}") from None
    return context


def _unreachable(error: Exception, where: str, timeout: httpx.Timeout) -> ProviderFailure:
    detail = str(error) or type(error).__name__
    cause: BaseException | None = error
    while cause := cause and (cause.__cause__ or cause.__context__):
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        if isinstance(cause, ssl.SSLCertVerificationError):
            return ProviderFailure(
                "EKEYREJECTED",
                f"at {where} has a certificate that is not trusted: {cause.verify_message}",
                f"name its authority in SSL_CERT_FILE, {_RESTART}",
            )
        if isinstance(cause, OSError) and (cause.strerror or cause.errno):
            system = type(cause).__module__ == "builtins" and cause.errno
            detail = os.strerror(system) if system else str(cause.strerror)
    check = "check that the server runs and that the URL is right"
    if isinstance(error, httpx.ConnectTimeout):
        text = f"at {where} took no connection within {timeout.connect:g} seconds"
        return ProviderFailure("ETIMEDOUT", text, f"{check}, or raise connect_timeout", retry=True)
    if isinstance(error, httpx.TimeoutException):
        text, remedy = f"at {where} was silent for {timeout.read:g} seconds", "try again, or raise"
        return ProviderFailure(
            "ETIMEDOUT", text, f"{remedy} silence_timeout in its options", retry=True
        )
    if isinstance(error, httpx.ConnectError | httpx.ProxyError):
        return ProviderFailure(
            "ECONNREFUSED", f"cannot be reached at {where}: {detail}", check, retry=True
        )
    return failures.cut_short()


async def _send_by_socks(pool: httpx.AsyncHTTPTransport, request: httpx.Request) -> httpx.Response:
    """httpcore gives the SOCKS handshake no time-out, and lets its parser's errors through."""
    from socksio import SOCKSError

    async def trace(step: str, _: object) -> None:
        is_greeting = step == "socks.setup_socks5_connection.started"
        seconds = request.extensions["timeout"]["connect"] if is_greeting else math.inf
        scope.deadline = trio.current_time() + seconds

    request.extensions["trace"] = trace
    with trio.CancelScope() as scope:
        try:
            return await pool.handle_async_request(request)
        except SOCKSError:
            raise httpx.ProxyError("the proxy does not speak SOCKS 5") from None
    raise httpx.ConnectTimeout("")


async def read_body(chunks: AsyncIterator[bytes], limit: int) -> bytes:
    data = bytearray()
    async for chunk in chunks:
        data += chunk
        if len(data) > limit:
            break
    return bytes(data)


class _Chunks:
    """A body's pieces. Unlike httpx's own generators, it may be left at any point."""

    def __init__(self, response: httpx.Response, where: str, timeout: httpx.Timeout) -> None:
        self._receiver, self._where, self._timeout = response.aiter_bytes(), where, timeout

    def __aiter__(self) -> "_Chunks":
        return self

    async def __anext__(self) -> bytes:
        try:
            return await anext(self._receiver)
        except (httpx.HTTPError, OSError) as error:
            raise _unreachable(error, self._where, self._timeout) from None

    async def aclose(self) -> None:
        """Cancel a read, which unwinds every generator below this one."""
        with trio.CancelScope() as scope, suppress(ProviderFailure):
            scope.cancel()
            async for _ in self:
                pass


class Transport:
    def __init__(self) -> None:
        self._proxies = urllib.request.getproxies_environment()
        self._pools: dict[tuple[bool, str, str], httpx.AsyncHTTPTransport] = {}

    def _pool(self, secure: bool, proxy: str, socket: str) -> httpx.AsyncHTTPTransport:
        """No httpx client: its cookies would pass from one caller's request to another's."""
        if (secure, proxy, socket) not in self._pools:
            trust = _trust() if secure or proxy.startswith("https:") else None
            try:
                tunnel = trust if proxy.startswith("https:") else None
                self._pools[secure, proxy, socket] = httpx.AsyncHTTPTransport(
                    # Loading the authorities is slow, and plain HTTP needs none.
                    verify=trust or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
                    proxy=httpx.Proxy(proxy, ssl_context=tunnel) if proxy else None,
                    uds=socket or None,
                    limits=httpx.Limits(
                        max_connections=None,
                        max_keepalive_connections=0 if socket else 32,
                        keepalive_expiry=60,
                    ),
                )
            except (ValueError, httpx.InvalidURL):
                raise ProviderFailure(
                    "EINVAL",
                    "lies behind a proxy that cannot be used",
                    f"name an http://, https:// or socks5:// one, {_RESTART}",
                ) from None
        return self._pools[secure, proxy, socket]

    @asynccontextmanager
    async def open(self, exchange: HttpRequest) -> AsyncIterator[AsyncIterator[bytes]]:
        """The body of a good response. Leaving early closes the connection."""
        url, origin = exchange.url, origin_of(exchange.url)
        proxy = "" if exchange.socket else proxy_for(url, self._proxies)
        pool = self._pool(origin.startswith("https:"), proxy, exchange.socket)
        where = f"{origin} through the proxy {proxy.rpartition('@')[2]}" if proxy else origin
        timeout = httpx.Timeout(
            exchange.settings.get("silence_timeout", _SILENCE_SECONDS),
            connect=exchange.settings.get("connect_timeout", _CONNECT_SECONDS),
        )
        for _ in range(_MAX_REDIRECTS):
            try:
                request = httpx.Request(
                    "POST" if exchange.body else "GET",
                    url,
                    content=exchange.body,
                    headers={"user-agent": f"cortexfs/{__version__}"} | exchange.headers,
                    extensions={"timeout": timeout.as_dict()},
                )
                if proxy.startswith("socks"):
                    response = await _send_by_socks(pool, request)
                else:
                    response = await pool.handle_async_request(request)
            except (httpx.InvalidURL, UnicodeError):
                raise ProviderFailure(
                    "EINVAL", "has a URL that cannot be used", "correct it"
                ) from None
            except (httpx.HTTPError, OSError) as error:
                raise _unreachable(error, where, timeout) from None
            chunks = _Chunks(response, where, timeout)
            try:
                if response.is_success:
                    yield chunks
                    return
                if not response.has_redirect_location:
                    data = b""
                    with suppress(ProviderFailure):
                        data = await read_body(chunks, 64 * KIB)
                    raise failures.refused(response.status_code, response.headers, data)
                url = _followed(url, response.headers["location"])
            finally:
                await chunks.aclose()
                with trio.CancelScope(shield=True):
                    await response.aclose()
        raise ProviderFailure("ELOOP", "redirects in a circle", "check its URL: ctx provider ls")


def _followed(url: str, location: str) -> str:
    """Neither the key nor the prompt leaves the origin that the user named."""
    with suppress(ValueError):
        if origin_of(target := urljoin(url, location)) == origin_of(url):
            return target
    raise ProviderFailure(
        "EXDEV",
        f"redirects to another origin, which is not followed: {location.partition('?')[0]}",
        "if that address is right, write it to the provider's .d/url and store the key again",
    )
