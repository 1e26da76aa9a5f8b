"""The stdio and HTTP transports. If the server goes away, they raise `ConnectionLost`.

The SDK's own stdio transport is not used, since it buffers a line of any length, and reports
neither the exit status nor what the server printed.
"""

import json
import os
import re
import signal
import subprocess
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import httpx2
import trio
from mcp import types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage

from cortexfs.abi.errors import CtxError
from cortexfs.abi.limits import FRAME_BYTES, KIB, MIB
from cortexfs.host import procfs
from cortexfs.service.json_stream import DISCONNECTED, JsonLineStream

Streams = tuple[Any, Any]

_MAX_NOISE_LINES = 2000
_EXIT_SECONDS = 0.5
# How long a server has to exit after the end of its input, and then after SIGTERM.
_CLOSE_SECONDS, _TERMINATE_SECONDS = 2, 1
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_TOO_LARGE = f"sent a message of more than {FRAME_BYTES // MIB} MiB"
_MESSAGE_START = re.compile(rb'\{\s*"(?:jsonrpc|id|result|error|method)"')


class ConnectionLost(Exception):
    """The server has gone. The message completes a sentence that starts "the MCP server NAME"."""


def _message(line: bytes) -> types.JSONRPCMessage | None:
    with suppress(ValueError, RecursionError):
        text = line.decode(errors="replace")
        if _SURROGATE.search(text):
            # JavaScript cuts a string between the halves of a character, and pydantic refuses that.
            whole = json.dumps(json.loads(text), ensure_ascii=False)
            text = whole.encode(errors="replace").decode()
        return types.jsonrpc_message_adapter.validate_json(text, by_name=False)
    return None


class StdioTransport:
    """Runs a server as a child process, and tolerates output that is not MCP."""

    def __init__(self, command: list[str], env: dict[str, str], on_noise: Callable[[str], None]):
        self._command = command
        self._env = env
        self._on_noise = on_noise
        self._stderr = b""

    @property
    def diagnostics(self) -> str:
        """The end of its stderr, from the start of a word, so that no key is cut in two."""
        text = self._stderr.decode(errors="replace")
        return text if len(self._stderr) < 32 * KIB else re.sub(r"^\S*", "", text)

    async def _collect(self, stderr: trio.abc.ReceiveStream) -> None:
        async for data in stderr:
            self._stderr = (self._stderr + data)[-32 * KIB :]

    async def _read(self, stream: JsonLineStream, deliver: Any) -> None:
        noisy = 0
        try:
            while line := await stream.line():
                if not (message := _message(line)):
                    # Noise with no newline comes in front of the next message.
                    start = _MESSAGE_START.search(line, 1)
                    message = _message(line[start.start() :]) if start else None
                    noise = line[: start.start()] if start and message else line
                    self._on_noise(noise.decode(errors="replace"))
                noisy = 0 if message else noisy + 1
                if noisy > _MAX_NOISE_LINES:
                    raise ConnectionLost("floods its standard output with what is not MCP")
                if message:
                    await deliver.send(SessionMessage(message))
        except CtxError:
            raise ConnectionLost(_TOO_LARGE) from None
        except anyio.BrokenResourceError:
            return
        await trio.sleep(_EXIT_SECONDS)  # Its exit status, if one follows, says more.
        raise ConnectionLost("closed its standard output")

    @staticmethod
    async def _write(stream: JsonLineStream, outgoing: Any) -> None:
        async for sent in outgoing:
            with suppress(*DISCONNECTED):
                text = sent.message.model_dump_json(by_alias=True, exclude_unset=True)
                await stream.write(f"{text}\n".encode())

    @staticmethod
    async def _await_exit(process: trio.Process) -> None:
        status = await process.wait()
        await trio.sleep(0.05)  # Its last output may still be in the pipes.
        how = f"exit status {status}" if status >= 0 else signal.strsignal(-status)
        raise ConnectionLost(f"ended ({how})")

    @staticmethod
    async def _stop(process: trio.Process) -> None:
        """Stop it as the specification says, so that it can save its state."""
        assert process.stdin
        await process.stdin.aclose()
        with trio.move_on_after(_CLOSE_SECONDS):
            await process.wait()
        for pid in procfs.descendants(os.getpid()):
            procfs.send_signal(pid, signal.SIGTERM)
        with trio.move_on_after(_TERMINATE_SECONDS):
            while procfs.descendants(os.getpid()):  # A launcher such as npx may exit first.
                await trio.sleep(0.02)
        procfs.kill_descendants(os.getpid())

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Streams]:
        pipe, self._stderr = subprocess.PIPE, b""
        try:
            process = await trio.lowlevel.open_process(
                self._command, env=self._env, stdin=pipe, stdout=pipe, stderr=pipe
            )
        except OSError as error:
            raise ConnectionLost(f"cannot start: {self._command[0]}: {error.strerror}") from None
        assert process.stdio and process.stderr
        stream = JsonLineStream(process.stdio)
        deliver, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
        send, outgoing = anyio.create_memory_object_stream[SessionMessage]()
        try:
            with deliver, incoming, send, outgoing:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._collect, process.stderr)
                    nursery.start_soon(self._read, stream, deliver)
                    nursery.start_soon(self._write, stream, outgoing)
                    nursery.start_soon(self._await_exit, process)
                    yield incoming, send
                    nursery.cancel_scope.cancel()
        finally:
            with trio.CancelScope(shield=True):
                await self._stop(process)
                await process.wait()
                await stream.aclose()
                await process.stderr.aclose()


class _BoundedBody(httpx2.AsyncByteStream):
    """A response's body, which fails if it is too large. The SDK would buffer all of it."""

    def __init__(self, response: httpx2.Response, on_excess: Callable[[], None]) -> None:
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        self._stream = response.stream
        self._on_excess = on_excess

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for data in self._stream:
            size += len(data)
            if size > FRAME_BYTES:
                self._on_excess()
                raise httpx2.ReadError(_TOO_LARGE)
            yield data

    async def aclose(self) -> None:
        await self._stream.aclose()


class HttpTransport:
    """Reaches a server over streamable HTTP."""

    def __init__(
        self,
        url: str,
        headers: dict[str, str],
        auth: httpx2.Auth | None,
        on_token: Callable[[str], None],
    ) -> None:
        self._auth = auth
        self._on_token = on_token
        self._url = url
        self._headers = headers
        self.diagnostics = ""

    async def _record_status(self, response: httpx2.Response) -> None:
        """Remember the HTTP status, which the SDK's errors leave out."""
        if self._auth and (token := response.request.headers.get("authorization")):
            self._on_token(token)
        if response.status_code == 502 and response.reason_phrase.startswith("cannot reach"):
            raise httpx2.ConnectError("the proxy could not connect")  # That was our own proxy.
        if response.request.method == "POST":
            self.diagnostics = (
                f"HTTP {response.status_code} {response.reason_phrase}" if response.is_error else ""
            )

    async def _bound_body(self, response: httpx2.Response) -> None:
        def note_excess() -> None:
            self.diagnostics = f"it {_TOO_LARGE}"

        # A stream of events may be endless, and the library limits each event.
        if not response.headers.get("content-type", "").startswith("text/event-stream"):
            response.stream = _BoundedBody(response, note_excess)

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Streams]:
        # A call's own timeout bounds the rest.
        timeout = httpx2.Timeout(None, connect=30)
        hooks = {"response": [self._record_status, self._bound_body]}
        # The size of a compressed body would say nothing of the memory that it takes.
        headers = {"Accept-Encoding": "identity"} | self._headers
        async with (
            httpx2.AsyncClient(
                headers=headers, auth=self._auth, timeout=timeout, event_hooks=hooks
            ) as http,
            streamable_http_client(self._url, http_client=http) as streams,
        ):
            yield streams
