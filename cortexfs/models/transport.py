"""Send HTTP requests to providers, with connection reuse, proxies, TLS, timeouts and redirects.

This uses httpcore, the layer below httpx. A caller that wakes the gateway waits for its imports,
and httpx would double those of this module, for cookies and redirects that we must not have.

It uses HTTP/1.1, as the vendors' SDKs do. Over HTTP/2, httpcore does not reset a stream that it
drops, so the provider would keep generating, and billing, an answer that nobody reads.
"""

import glob
import math
import os
import ssl
import zlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple
from urllib.parse import quote, unquote_to_bytes, urljoin, urlsplit

import httpcore
import idna
import trio

from cortexfs import __version__
from cortexfs.abi.limits import KIB, too_large
from cortexfs.host.proxies import own_proxies, proxy_for
from cortexfs.models import failures
from cortexfs.models.failures import ProviderFailure
from cortexfs.models.secrets import origin_of

_CONNECT_SECONDS = 5
SILENCE_SECONDS = 600
_MAX_REDIRECTS = 4
_PIECE_BYTES = 256 * KIB
_CA_FILES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_RESTART = "then restart: ctx down && ctx up"
_REDIRECTS = (301, 302, 303, 307, 308)
_NETWORK_ERRORS = (
    *(httpcore.NetworkError, httpcore.TimeoutException, httpcore.ProtocolError),
    *(httpcore.ProxyError, httpcore.UnsupportedProtocol, OSError, zlib.error),
)

# The seconds to wait for `connect`, `read` and `write`, as httpcore takes them.
Timeouts = dict[str, float]


class HttpRequest(NamedTuple):
    """One request: a POST if it has a body, and otherwise a GET."""

    url: str
    headers: dict[str, str]
    body: bytes | None
    settings: dict[str, Any]
    """The provider's `options` file, which may set the timeouts."""
    socket: str = ""
    """A Unix socket to connect to, instead of the URL's host."""


class _Trust:
    """A TLS context with the system's CA certificates and those that variables name.

    Parsing the system's bundle takes longer than importing httpcore. Most systems have the same
    certificates in a folder, from which OpenSSL reads only the one that it needs. So the bundle is
    loaded only once that folder has failed to vouch for a server.
    """

    def __init__(self) -> None:
        defaults = ssl.get_default_verify_paths()
        named = {os.path.realpath(os.environ[n]): n for n in _CA_FILES if os.environ.get(n)}
        bundle = os.path.realpath(defaults.cafile) if defaults.cafile else ""
        self.unloaded_bundle = ""
        if defaults.capath and any(glob.iglob("*.0", root_dir=defaults.capath)):
            self.context = ssl.create_default_context(capath=defaults.capath)
            self.unloaded_bundle = "" if bundle in named else bundle
        elif defaults.cafile or defaults.capath:
            self.context = ssl.create_default_context()
        else:
            self.context = httpcore.default_ssl_context()
        for path, name in named.items():
            try:
                self.context.load_verify_locations(path)
            except OSError as error:
                cause = f"{name} ({os.environ[name]}) is unusable: {error.strerror}"
                raise ProviderFailure(
                    "EINVAL", f"cannot be verified, since {cause}", f"correct it, {_RESTART}"
                ) from None

    def load_bundle(self) -> None:
        bundle, self.unloaded_bundle = self.unloaded_bundle, ""
        if bundle:
            with suppress(OSError):  # OpenSSL ignores a default bundle that is unusable, too.
                self.context.load_verify_locations(bundle)


def _connection_failure(error: Exception, where: str, timeout: Timeouts) -> ProviderFailure:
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
    if isinstance(error, httpcore.ConnectTimeout):
        text = f"at {where} accepted no connection within {timeout['connect']:g} seconds"
        return ProviderFailure("ETIMEDOUT", text, f"{check}, or raise connect_timeout", retry=True)
    if isinstance(error, httpcore.TimeoutException):
        text = f"at {where} was silent for {timeout['read']:g} seconds"
        remedy = "try again, or raise silence_timeout in its options"
        return ProviderFailure("ETIMEDOUT", text, remedy, retry=True)
    if isinstance(error, httpcore.ConnectError | httpcore.ProxyError):
        return ProviderFailure(
            "ECONNREFUSED", f"cannot be reached at {where}: {detail}", check, retry=True
        )
    return failures.truncated_stream()


def _parse_url(url: str) -> httpcore.URL:
    """Encode a URL as it is sent. This raises ValueError for one that cannot be."""
    parts = urlsplit(url)
    if not (host := parts.hostname):
        raise ValueError("no host")
    target = (parts.path or "/") + (parts.query and f"?{parts.query}")
    return httpcore.URL(
        scheme=parts.scheme,
        host=host if host.isascii() else idna.encode(host),
        port=parts.port,
        target=quote(target, safe="%/?:@!$&'()*+,;=[]"),
    )


def _parse_proxy(url: str, context: ssl.SSLContext | None) -> httpcore.Proxy:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https", "socks5", "socks5h"):
        raise ValueError("not a proxy's scheme")
    login = unquote_to_bytes(parts.username or ""), unquote_to_bytes(parts.password or "")
    tunnel = context if parts.scheme == "https" else None
    return httpcore.Proxy(_parse_url(url), login if any(login) else None, ssl_context=tunnel)


def _request(url: str, outgoing: HttpRequest, timeout: Timeouts) -> httpcore.Request:
    target = _parse_url(url)
    host = f"[{target.host.decode()}]" if b":" in target.host else target.host.decode()
    is_usual = target.port in (None, 443 if target.scheme == b"https" else 80)
    headers = {"host": host if is_usual else f"{host}:{target.port}"}
    if outgoing.body:
        headers["content-length"] = str(len(outgoing.body))
    headers["user-agent"] = f"cortexfs/{__version__}"
    headers |= {name.lower(): text for name, text in outgoing.headers.items()}
    return httpcore.Request(
        "POST" if outgoing.body else "GET",
        target,
        headers=[(name.encode("ascii"), text.encode("ascii")) for name, text in headers.items()],
        content=outgoing.body,
        extensions={"timeout": timeout},
    )


async def _send_by_socks(
    pool: httpcore.AsyncConnectionPool, request: httpcore.Request
) -> httpcore.Response:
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
            raise httpcore.ProxyError("the proxy does not speak SOCKS 5") from None
    raise httpcore.ConnectTimeout("")


async def read_body(chunks: AsyncIterator[bytes], limit: int) -> bytes:
    """Read a whole body, and refuse one of more than `limit` bytes."""
    if len(data := await _read_start(chunks, limit)) > limit:
        raise too_large("the provider's answer", limit)
    return data


async def _read_start(chunks: AsyncIterator[bytes], limit: int) -> bytes:
    """Read a body until it ends or exceeds `limit` bytes."""
    data = bytearray()
    async for chunk in chunks:
        data += chunk
        if len(data) > limit:
            break
    return bytes(data)


class _Chunks:
    """Iterates over a response body.

    Unlike httpcore's generators, it can be abandoned at any point.
    """

    def __init__(self, response: httpcore.Response, where: str, timeout: Timeouts) -> None:
        self._receiver, self._where, self._timeout = response.aiter_stream(), where, timeout
        self.headers = {
            name.decode().lower(): text.decode(errors="replace") for name, text in response.headers
        }
        is_compressed = self.headers.get("content-encoding", "").lower() in ("gzip", "deflate")
        self._inflater = zlib.decompressobj(zlib.MAX_WBITS | 32) if is_compressed else None

    def __aiter__(self) -> "_Chunks":
        return self

    async def __anext__(self) -> bytes:
        try:
            if not self._inflater:
                return await anext(self._receiver)
            # A small chunk can inflate a thousandfold, so the reader's limit must see it in pieces.
            if piece := self._inflater.decompress(self._inflater.unconsumed_tail, _PIECE_BYTES):
                await trio.lowlevel.checkpoint()
                return piece
            chunk = await anext(self._receiver)
            if self._inflater.eof:  # zlib would keep all that follows the end.
                return b""
            return self._inflater.decompress(chunk, _PIECE_BYTES)
        except _NETWORK_ERRORS as error:
            raise _connection_failure(error, self._where, self._timeout) from None

    async def aclose(self) -> None:
        """Close the body by cancelling a read, which unwinds all the generators below this one."""
        with trio.CancelScope() as scope, suppress(ProviderFailure):
            scope.cancel()
            self._inflater = None  # What it still holds would keep the read from being reached.
            async for _ in self:
                pass


class Transport:
    """The connection pools of one `Upstream`, kept for the life of its process."""

    def __init__(self) -> None:
        self._proxies = own_proxies()
        self._pools: dict[tuple[bool, str, str], httpcore.AsyncConnectionPool] = {}
        self._trust: _Trust | None = None

    async def aclose(self) -> None:
        """Close the connections that were kept for reuse. They cannot outlast their event loop."""
        while self._pools:
            await self._pools.popitem()[1].aclose()

    def _pool(self, secure: bool, proxy: str, socket: str) -> httpcore.AsyncConnectionPool:
        if (secure, proxy, socket) not in self._pools:
            context = None
            if secure or proxy.startswith("https:"):
                self._trust = self._trust or _Trust()
                context = self._trust.context
            try:
                self._pools[secure, proxy, socket] = httpcore.AsyncConnectionPool(
                    # Loading the CA certificates is slow, and plain HTTP needs none.
                    ssl_context=context or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
                    proxy=_parse_proxy(proxy, context) if proxy else None,
                    uds=socket or None,
                    max_connections=None,
                    max_keepalive_connections=0 if socket else 32,
                    keepalive_expiry=60,
                )
            except ValueError:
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
        silence = outgoing.settings.get("silence_timeout", SILENCE_SECONDS)
        connect = outgoing.settings.get("connect_timeout", _CONNECT_SECONDS)
        timeout = {"connect": connect, "read": silence, "write": silence}
        for _ in range(_MAX_REDIRECTS):
            incomplete = self._trust if self._trust and self._trust.unloaded_bundle else None
            try:
                request = _request(url, outgoing, timeout)
            except ValueError:
                raise _unusable_url() from None
            try:
                if proxy.startswith("socks"):
                    response = await _send_by_socks(pool, request)
                else:
                    response = await pool.handle_async_request(request)
            except UnicodeError:  # The resolver refuses some names.
                raise _unusable_url() from None
            except _NETWORK_ERRORS as error:
                failure = _connection_failure(error, where, timeout)
                # A server may renegotiate, so a certificate can also fail after the request.
                is_unsent = isinstance(error, httpcore.ConnectError)
                if incomplete and is_unsent and failure.code == "EKEYREJECTED":
                    incomplete.load_bundle()
                    continue
                raise failure from None
            chunks = _Chunks(response, where, timeout)
            try:
                if 200 <= response.status < 300:
                    yield chunks
                    return
                if response.status not in _REDIRECTS or "location" not in chunks.headers:
                    data = b""
                    with suppress(ProviderFailure):
                        data = await _read_start(chunks, 64 * KIB)
                    raise failures.from_response(response.status, chunks.headers, data)
                url = _redirect_target(url, chunks.headers["location"])
            finally:
                await chunks.aclose()
                with trio.CancelScope(shield=True):
                    await response.aclose()
        raise ProviderFailure("ELOOP", "redirects too many times", "check its URL: ctx provider ls")


def _unusable_url() -> ProviderFailure:
    return ProviderFailure("EINVAL", "has a URL that cannot be used", "correct it")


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
