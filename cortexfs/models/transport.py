"""Send HTTP requests to providers, with connection reuse, proxies, TLS, timeouts and redirects.

This uses HTTP/1.1, as the vendors' SDKs do. Over HTTP/2, httpx does not reset a stream that it
drops, so the provider would keep generating, and billing, an answer that nobody reads.
"""

import math
import os
import ssl
import urllib.request
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple
from urllib.parse import urljoin

import httpx
import trio

from cortexfs import __version__
from cortexfs.abi.limits import KIB
from cortexfs.host.proxies import proxy_for
from cortexfs.models import failures
from cortexfs.models.failures import ProviderFailure
from cortexfs.models.secrets import origin_of

_CONNECT_SECONDS = 5
_SILENCE_SECONDS = 600
_MAX_REDIRECTS = 4
_CA_FILES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_RESTART = "then restart: ctx down && ctx up"


class HttpRequest(NamedTuple):
    """One request: a POST if it has a body, and otherwise a GET."""

    url: str
    headers: dict[str, str]
    body: bytes | None
    settings: dict[str, Any]
    """The provider's `options` file, which may set the timeouts."""
    socket: str = ""
    """A Unix socket to connect to, instead of the URL's host."""


def _ssl_context() -> ssl.SSLContext:
    """Return a TLS context with the system's CA certificates and those that variables name."""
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


def _connection_failure(error: Exception, where: str, timeout: httpx.Timeout) -> ProviderFailure:
    """Convert a network error to a failure that names its root cause."""
    detail = str(error) or type(error).__name__
    cause: BaseException | None = error
    while cause := cause and (cause.__cause__ or cause.__context__):
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        if isinstance(cause, ssl.SSLCertVerificationError):
            return ProviderFailure(
                "EKEYREJECTED",
                f"at {where} has a certificate that is not trusted: {cause.verify_message}",
                f"name its CA certificate in SSL_CERT_FILE, {_RESTART}",
            )
        if isinstance(cause, OSError) and (cause.strerror or cause.errno):
            system = type(cause).__module__ == "builtins" and cause.errno
            detail = os.strerror(system) if system else str(cause.strerror)
    check = "check that the server runs and that the URL is right"
    if isinstance(error, httpx.ConnectTimeout):
        text = f"at {where} accepted no connection within {timeout.connect:g} seconds"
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
    return failures.truncated_stream()


async def _send_by_socks(pool: httpx.AsyncHTTPTransport, request: httpx.Request) -> httpx.Response:
    """Send a request through a SOCKS proxy.

    httpcore has no timeout for the SOCKS handshake, and does not wrap its parser's errors.
    """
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
    """Read a body until it ends or exceeds `limit` bytes."""
    data = bytearray()
    async for chunk in chunks:
        data += chunk
        if len(data) > limit:
            break
    return bytes(data)


class _Chunks:
    """Iterates over a response body.

    Unlike httpx's generators, it can be abandoned at any point.
    """

    def __init__(self, response: httpx.Response, where: str, timeout: httpx.Timeout) -> None:
        self._receiver, self._where, self._timeout = response.aiter_bytes(), where, timeout

    def __aiter__(self) -> "_Chunks":
        return self

    async def __anext__(self) -> bytes:
        try:
            return await anext(self._receiver)
        except (httpx.HTTPError, OSError) as error:
            raise _connection_failure(error, self._where, self._timeout) from None

    async def aclose(self) -> None:
        """Close the body by cancelling a read, which unwinds all the generators below this one."""
        with trio.CancelScope() as scope, suppress(ProviderFailure):
            scope.cancel()
            async for _ in self:
                pass


class Transport:
    """The connection pools of one `Upstream`, kept for the life of its process."""

    def __init__(self) -> None:
        self._proxies = urllib.request.getproxies_environment()
        self._pools: dict[tuple[bool, str, str], httpx.AsyncHTTPTransport] = {}

    def _pool(self, secure: bool, proxy: str, socket: str) -> httpx.AsyncHTTPTransport:
        """Return a pool. An httpx client is avoided, since it would share cookies among callers."""
        if (secure, proxy, socket) not in self._pools:
            context = _ssl_context() if secure or proxy.startswith("https:") else None
            try:
                tunnel = context if proxy.startswith("https:") else None
                self._pools[secure, proxy, socket] = httpx.AsyncHTTPTransport(
                    # Loading the CA certificates is slow, and plain HTTP needs none.
                    verify=context or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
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
                    "is behind a proxy that cannot be used",
                    f"name an http://, https:// or socks5:// one, {_RESTART}",
                ) from None
        return self._pools[secure, proxy, socket]

    @asynccontextmanager
    async def open(self, outgoing: HttpRequest) -> AsyncIterator[AsyncIterator[bytes]]:
        """Send a request and provide its body, or raise. Leaving early closes the connection."""
        url, origin = outgoing.url, origin_of(outgoing.url)
        proxy = "" if outgoing.socket else proxy_for(url, self._proxies)
        pool = self._pool(origin.startswith("https:"), proxy, outgoing.socket)
        where = f"{origin} through the proxy {proxy.rpartition('@')[2]}" if proxy else origin
        timeout = httpx.Timeout(
            outgoing.settings.get("silence_timeout", _SILENCE_SECONDS),
            connect=outgoing.settings.get("connect_timeout", _CONNECT_SECONDS),
        )
        for _ in range(_MAX_REDIRECTS):
            try:
                request = httpx.Request(
                    "POST" if outgoing.body else "GET",
                    url,
                    content=outgoing.body,
                    headers={"user-agent": f"cortexfs/{__version__}"} | outgoing.headers,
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
                raise _connection_failure(error, where, timeout) from None
            chunks = _Chunks(response, where, timeout)
            try:
                if response.is_success:
                    yield chunks
                    return
                if not response.has_redirect_location:
                    data = b""
                    with suppress(ProviderFailure):
                        data = await read_body(chunks, 64 * KIB)
                    raise failures.from_response(response.status_code, response.headers, data)
                url = _redirect_target(url, response.headers["location"])
            finally:
                await chunks.aclose()
                with trio.CancelScope(shield=True):
                    await response.aclose()
        raise ProviderFailure("ELOOP", "redirects too many times", "check its URL: ctx provider ls")


def _redirect_target(url: str, location: str) -> str:
    """Return a redirect's URL. Raise if it would send the key and the prompt to another origin."""
    with suppress(ValueError):
        if origin_of(target := urljoin(url, location)) == origin_of(url):
            return target
    raise ProviderFailure(
        "EXDEV",
        f"redirects to another origin, which is not followed: {location.partition('?')[0]}",
        "if that address is right, write it to the provider's .d/url and store the key again",
    )
