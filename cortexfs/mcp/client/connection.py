"""The connection to one server: made for the first request, and again after it is lost."""

import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import pydantic
import trio
from mcp import Client, types
from mcp.client.oauth import OAuthError
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from cortexfs import __version__
from cortexfs.abi.errors import CtxError, ErrorCode
from cortexfs.abi.paths import within
from cortexfs.abi.text import one_line
from cortexfs.mcp.client import oauth
from cortexfs.mcp.client.call_timer import CallTimer
from cortexfs.mcp.client.server_definition import (
    LOGIN,
    WORKSPACE_VARIABLE,
    ServerDefinition,
    with_keys,
)
from cortexfs.mcp.client.tool_results import Redactor
from cortexfs.mcp.client.transports import ConnectionLost, HttpTransport, StdioTransport

T = TypeVar("T")

_RESTARTED = "was restarted, as another call got no answer"
_LAST_LINES = 12
_NOTICE_SECONDS = 0.2
_ROOTS_SECONDS = 0.1


def _root_cause(error: BaseException) -> BaseException:
    """Return the most telling exception of a group: a lost connection, if there is one."""
    while isinstance(error, BaseExceptionGroup):
        error = (error.subgroup(ConnectionLost) or error).exceptions[0]
    return error


def _message(error: MCPError) -> str:
    """Return the message without what the SDK quotes: a key cut in pieces would not be redacted."""
    return error.error.message.partition(" [type=")[0]


def _reason(error: BaseException) -> str:
    error = _root_cause(error)
    if isinstance(error, ConnectionLost):
        return str(error)
    if isinstance(error, pydantic.ValidationError):
        problem = error.errors()[0]
        return f"answered what is not MCP: {'.'.join(map(str, problem['loc']))}: {problem['msg']}"
    if isinstance(error, MCPError) and not isinstance(error, ConnectionClosedError):
        return f"answered with an error: {_message(error)}"
    # The libraries wrap an error, such as that of a certificate, in several that say nothing.
    cause = error.__cause__ or error
    while not str(cause) and (inner := cause.__cause__ or cause.__context__):
        cause = inner
    return f"cannot be reached: {cause}".removesuffix(": ")


class _ClientSession:
    """One attempt to connect, and the requests that are open on it."""

    def __init__(self) -> None:
        self.client: Client | None = None
        self.scope = trio.CancelScope()
        self.settled = trio.Event()
        self.ended = trio.Event()
        self.why = ""
        self.refusal: OAuthError | None = None
        self.gave_roots = False
        self.requests: set[trio.CancelScope] = set()


class ServerConnection:
    """The connection to one MCP server, made again when it is lost. The `Bridge` owns it."""

    def __init__(
        self,
        server: ServerDefinition,
        keys: dict[str, str],
        nursery: trio.Nursery,
        warn: Callable[[str], None],
    ) -> None:
        self._workspace = os.environ.pop(WORKSPACE_VARIABLE, "")
        self.redact = Redactor(keys)
        self._server = server
        self._nursery = nursery
        self._warn = warn
        self._warned = False
        self._connection: _ClientSession | None = None
        self._transport: StdioTransport | HttpTransport
        if server.url:
            headers = {name: with_keys(value, keys) for name, value in server.headers.items()}
            self._transport = HttpTransport(
                with_keys(server.url, keys),
                headers,
                oauth.user_auth(server, keys, LOGIN) if server.may_log_in else None,
                lambda token: self.redact.add({"OAUTH_TOKEN": token}),
            )
        else:
            env = {name: with_keys(value, keys) for name, value in server.env.items()}
            inherited = {name: value for name, value in os.environ.items() if name != "PWD"}
            self._transport = StdioTransport(
                server.command, inherited | keys | env, self._warn_of_noise
            )

    def _warn_of_noise(self, line: str) -> None:
        if not self._warned:
            self._warned = True
            shown = one_line(self.redact(line), 80)
            self._warn(f"{self._server.name} prints what is not MCP, which is ignored: {shown}")

    def _failure(self, why: str, code: ErrorCode = "EIO") -> CtxError:
        lines = [one_line(line) for line in self.redact(self._transport.diagnostics).splitlines()]
        cause = f"the MCP server {self._server.name} {one_line(self.redact(why), 2000)}"
        return CtxError(code, cause, "\n".join(list(filter(None, lines))[-_LAST_LINES:]))

    def _named_folders(self) -> list[str]:
        """Return the folders in the server's arguments, other than those of its own code."""
        words = (word.rpartition("=")[2] for word in self._server.command[1:])
        paths = (os.path.abspath(os.path.expanduser(word)) for word in words if word)
        code = [path for path in self._server.code if not within(self._workspace or "/", path)]
        return [path for path in paths if os.path.isdir(path) and path not in code]

    def _roots(self) -> list[str]:
        """Return the server's roots. They replace its arguments, so they must not be wider."""
        seen = filter(os.path.isdir, (self._workspace, *self._server.mounts))
        return list(dict.fromkeys(self._named_folders() or seen))

    async def _connect(self, connection: _ClientSession, mode: str) -> None:
        async def list_roots(context: Any) -> types.ListRootsResult:
            connection.gave_roots = True
            roots = [{"uri": path.as_uri(), "name": path.name} for path in map(Path, self._roots())]
            return types.ListRootsResult.model_validate({"roots": roots})

        async with Client(
            self._transport.connect(),
            mode=mode,
            client_info=types.Implementation(name="cortexfs", version=__version__),
            cache=None,
            # A remote server sees none of our files, and need not learn their paths.
            list_roots_callback=None if self._server.url else list_roots,
            validate_tool_results=False,
        ) as client:
            if not self._server.url and self._roots() and not self._named_folders():
                # A server asks for its roots unprompted, and never says when it has applied them.
                with suppress(MCPError, ValueError):
                    await client.list_tools()
                    if connection.gave_roots:
                        await client.list_tools()
                        await trio.sleep(_ROOTS_SECONDS)
            connection.client = client
            connection.settled.set()
            await trio.sleep_forever()

    async def _maintain(self, connection: _ClientSession) -> None:
        try:
            with connection.scope:
                try:
                    # Many older servers hang or exit on the newer protocol's first request.
                    await self._connect(connection, "legacy")
                except Exception as error:
                    refusal = _root_cause(error)
                    if connection.client or type(refusal) is not MCPError:
                        raise
                    await self._connect(connection, "auto")
        except Exception as error:
            connection.why = _reason(error)
            if isinstance(cause := _root_cause(error), OAuthError):
                connection.refusal = cause
        connection.client = None
        connection.settled.set()
        connection.ended.set()
        for request in connection.requests:
            request.cancel()

    async def _drop(self, connection: _ClientSession) -> None:
        connection.scope.cancel()
        await connection.ended.wait()

    async def close(self) -> None:
        if self._connection:
            await self._drop(self._connection)

    async def _connected(self, seconds: float) -> tuple[_ClientSession, Client]:
        if self._connection and self._connection.scope.cancel_called:
            await self._connection.ended.wait()
        if not self._connection or self._connection.ended.is_set():
            self._connection = _ClientSession()
            self._nursery.start_soon(self._maintain, self._connection)
        connection = self._connection
        with trio.move_on_after(seconds):
            await connection.settled.wait()
            if connection.client:
                return connection, connection.client
            if connection.refusal:
                raise oauth.failure(self._server.name, connection.refusal)
            raise self._failure(connection.why or _RESTARTED)
        await self._drop(connection)
        raise self._failure(f"did not start to answer in {seconds:g} seconds", "ETIMEDOUT")

    async def request(
        self, ask: Callable[[Client], Awaitable[T]], timer: CallTimer, *, again: bool = True
    ) -> T:
        """Make one request. If this is cancelled, the SDK tells the server."""
        connection, client = await self._connected(max(timer.seconds, self._server.timeout))
        with timer.start() as scope:
            connection.requests.add(scope)
            try:
                return await ask(client)
            except SessionNotFoundError as error:
                # The server forgot us, so it has not run the request.
                await self._drop(connection)
                if not again:
                    raise self._failure(_reason(error)) from None
            except OAuthError as error:
                raise oauth.failure(self._server.name, error) from None
            except ConnectionClosedError as error:
                await self._drop(connection)
                raise self._failure(connection.why or _reason(error)) from None
            except MCPError as error:
                details = self._transport.diagnostics if self._server.url else ""
                cause = f"{self._server.name}: {_message(error)}"
                raise CtxError("EIO", self.redact(cause), details) from None
            except (ValueError, RuntimeError) as error:
                raise self._failure(_reason(error)) from None
            finally:
                connection.requests.discard(scope)
        if not scope.cancelled_caught:
            return await self.request(ask, timer, again=False)
        if connection.ended.is_set():
            raise self._failure(connection.why or _RESTARTED)
        await trio.sleep(_NOTICE_SECONDS)
        await self._drop(connection)
        raise self._failure(timer.failure(), "ETIMEDOUT")


def as_json(result: pydantic.BaseModel) -> dict[str, Any]:
    return result.model_dump(mode="json", by_alias=True, exclude_unset=True)
