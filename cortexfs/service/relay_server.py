"""The service's side of the relay protocol.

When a user executes a model or agent file, `relay.c` sends its command line to a service.
The service parses it, asks the relay to read standard input or files, and tells it what to print
and which status to exit with.
"""

import argparse
import os
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cache
from typing import Any, NoReturn, Self

import trio

from cortexfs.abi import frames, relay_frames, text
from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.events import Done, Error, Event
from cortexfs.abi.limits import FRAME_BYTES, MIB, too_large
from cortexfs.abi.messages import attachment_warning
from cortexfs.abi.transcript import Piece, Transcript
from cortexfs.build_variables import for_builds
from cortexfs.service import installation
from cortexfs.service.activation import report
from cortexfs.service.instance import own_instance
from cortexfs.service.json_stream import DISCONNECTED, JsonLineStream
from cortexfs.service.whole_lines import LineBuffer

_POLL_SECONDS = 0.5
_LIKE_A_REQUEST = re.compile(r'\s*\{\s*"(messages|task)"')


@cache
def _own_runtime() -> str:
    return own_instance().runtime


class HelpRequested(Exception):
    """The command line has --help. The exception's text is the help."""


class RelayParser(argparse.ArgumentParser):
    """Parses another process's command line, so it raises instead of printing or exiting."""

    def error(self, message: str) -> NoReturn:
        raise invalid(message, "see --help; put -- before a prompt that starts with a dash")

    def print_help(self, file: Any = None) -> NoReturn:
        raise HelpRequested(self.format_help())

    def add_common_arguments(self) -> None:
        add = self.add_argument
        add("words", nargs="*", metavar="PROMPT", help="the prompt; piped input is appended to it")
        add("-n", dest="no_stdin", action="store_true", help="do not read standard input")
        add("-v", dest="verbose", action="store_true", help="show calls and usage on stderr")
        add("--json", action="store_true", help="print the events, as JSON lines")
        add("--skip-empty", action="store_true", help="do nothing if standard input is empty")
        add("--timeout", type=seconds, metavar="SECONDS", help="give up after this long")

    def parse(self, arguments: list[str]) -> argparse.Namespace:
        """Parse the arguments. Flags may appear anywhere before `--`."""
        cut = arguments.index("--") if "--" in arguments else len(arguments)
        parsed, rest = self.parse_known_args(arguments[:cut])
        if unknown := [word for word in rest if word.startswith("-") and " " not in word]:
            self.error(f"unknown option {unknown[0]}")
        parsed.words += rest + arguments[cut + 1 :]
        return parsed


def seconds(value: str) -> float:
    """Parse a positive duration for argparse."""
    if not 0 < float(value) < 1e9:
        raise ValueError(value)
    return float(value)


async def _receive(stream: JsonLineStream) -> tuple[bytes, bytes]:
    head = await stream.read_exactly(5)
    size = int.from_bytes(head[1:], "big")
    if size > FRAME_BYTES + 2 * MIB:
        raise trio.BrokenResourceError
    return head[:1], await stream.read_exactly(size)


class RelayClient:
    """The process that executed a model or agent file, as the service sees it.

    `serve_relay` creates one for each connection, and it lasts until that command ends.
    """

    shows_progress = False
    """Set by a command that shows its own progress on the terminal."""

    def __init__(self, stream: JsonLineStream, hello: bytes) -> None:
        fields = hello.split(b"\0")
        self.object = fields[0].decode()
        self.directory = os.fsdecode(fields[1])
        self.terminals = {
            int(digit) for digit in fields[2].removesuffix(relay_frames.NO_INPUT).decode()
        }
        self._has_input = not fields[2].endswith(relay_frames.NO_INPUT) and 0 not in self.terminals
        lines = os.fsdecode(fields[3]).split("\n")
        self.environment = for_builds(dict(line.partition("=")[::2] for line in lines if line))
        words = (word.decode(errors="replace") for word in fields[4:])
        self.program, *self.arguments = words
        self.transcript = Transcript(1 in self.terminals, 2 in self.terminals)
        self.run = ""
        self._stream = stream
        self._answer_sender, self._answers = trio.open_memory_channel[tuple[bytes, bytes]](8)
        self._unanswered = 0
        self._last_sent = trio.current_time()

    def parse(self, parser: RelayParser) -> argparse.Namespace:
        options = parser.parse(self.arguments)
        self.transcript.as_json = options.json
        self.transcript.verbose |= options.verbose
        return options

    async def _send(self, *parts: tuple[bytes, bytes]) -> None:
        if data := b"".join(relay_frames.frame(*part) for part in parts):
            self._last_sent = trio.current_time()
            await self._stream.write(data)

    async def _request(self, kind: bytes, data: bytes, what: str) -> bytes:
        # The relay answers every request, even one that we stopped waiting for.
        self._unanswered += 1
        await self._send((kind, data))
        while self._unanswered:
            kind, data = await self._answers.receive()
            self._unanswered -= 1
        self._last_sent = trio.current_time()
        if kind == relay_frames.FAILED:
            raise invalid(f"cannot read {what}: {os.strerror(int(data))}")
        if len(data) > FRAME_BYTES:
            raise too_large(what, FRAME_BYTES)
        return data

    async def read_file(self, path: str) -> bytes:
        """Read a file that the command line names, with the caller's permissions."""
        data = await self._request(relay_frames.READ_FILE, path.encode(), path)
        if warning := attachment_warning(data, path):
            await self.write((2, f"{text.escape(warning)}\n"))
        return data

    async def ask(self, question: str) -> str:
        """Ask a question on the caller's terminal. Return the answer, or "" if there is none."""
        try:
            return text.decode(
                await self._request(relay_frames.ASK, question.encode(), "the terminal")
            )
        except CtxError:
            return ""

    async def read_stdin(self, options: argparse.Namespace) -> str:
        """Return the text on the caller's standard input, or "" if there is none."""
        if options.no_stdin or not self._has_input:
            return ""
        data = await self._request(relay_frames.READ_STDIN, b"", "standard input")
        if b"\0" in data:
            raise invalid(
                "standard input is not text, or is not UTF-8",
                f"give a model an image or a PDF with -a FILE; if it is text, {text.CONVERT}",
            )
        if warning := text.encoding_warning(data, "standard input"):
            await self.write((2, f"{warning}\n"))
        return text.decode(data)

    async def as_request(self, words: list[str], piped: str) -> dict[str, Any] | None:
        """Return the piped input as a JSON request, or None if it is ordinary text."""
        if words or not piped.lstrip().startswith("{"):
            return None
        try:
            value = frames.parse_object(piped, "the request")
        except CtxError as error:
            if error.code == "EMSGSIZE":
                raise
            if _LIKE_A_REQUEST.match(piped):
                await self.write((2, f"sent as text, since {error.cause}\n"))
            return None
        return value if "messages" in value or "task" in value else None

    async def write(self, *pieces: Piece) -> None:
        """Write texts to the caller's descriptors 1 and 2, each in one piece."""
        kinds = {1: relay_frames.STDOUT, 2: relay_frames.STDERR}
        await self._send(*((kinds[fd], data.encode()) for fd, data in pieces))

    async def show(self, *events: Event) -> None:
        """Print events on the caller's stdout and stderr."""
        pieces = (piece for event in events for piece in self.transcript.feed(event))
        await self.write(*(pieces if 1 in self.terminals else self._lines.feed(pieces)))

    async def redirect(self, address: str) -> None:
        """Tell the relay to send the same command line to another socket."""
        await self._send((relay_frames.REDIRECT, os.fsencode(address)))

    async def open_repl(self) -> None:
        """Tell the relay to replace itself with `ctx repl`."""
        await self._send((relay_frames.OPEN_REPL, b""))

    async def _write_slow_lines(self) -> None:
        while True:
            await trio.sleep(_POLL_SECONDS)
            if self._lines.deadline <= trio.current_time():
                await self.write(*self._lines.flush())

    async def run_command(self, command: Callable[[Self], Awaitable[None]]) -> int:
        """Run `command` for this caller, show any error, and return the exit status."""
        self._lines = LineBuffer()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._write_slow_lines)
            try:
                await command(self)
            except HelpRequested as usage:
                await self.write((1, str(usage)))
            except DISCONNECTED:
                raise
            except Exception as error:
                await self.show(Error.of(report(error), self.run), Done("error", run=self.run))
            await self.write(*self._lines.flush())
            await self._exit(self.transcript.status)
            nursery.cancel_scope.cancel()
        return self.transcript.status

    async def _exit(self, status: int) -> None:
        await self._send((relay_frames.EXIT, bytes([status])))

    async def _show_waiting(self) -> None:
        """Count the seconds on the caller's terminal while there is nothing else to show."""
        with suppress(*DISCONNECTED):
            while not self.shows_progress:
                quiet = round(trio.current_time() - self._last_sent)
                if quiet and not (self._unanswered or self.transcript.line_is_open):
                    status = f"waiting, {quiet} s".encode()
                    await self._stream.write(relay_frames.frame(relay_frames.STATUS, status))
                await trio.sleep(1)

    async def _listen(self, scope: trio.CancelScope) -> None:
        try:
            while True:
                await self._answer_sender.send(await _receive(self._stream))
        except DISCONNECTED:
            scope.cancel()


async def serve_relay(
    stream: JsonLineStream, command: Callable[[RelayClient], Awaitable[None]]
) -> None:
    """Run `command` for the relay on `stream`, and cancel it if the relay disconnects."""

    async def checked(client: RelayClient) -> None:
        installation.require_current(_own_runtime())
        await command(client)

    try:
        client = RelayClient(stream, (await _receive(stream))[1])
    except (IndexError, ValueError):
        await stream.send(Error.of(invalid("the frame is not JSON")))
        return
    async with trio.open_nursery() as nursery:
        nursery.start_soon(client._listen, nursery.cancel_scope)
        if 2 in client.terminals:
            nursery.start_soon(client._show_waiting)
        await client.run_command(checked)
        nursery.cancel_scope.cancel()


def join_prompt(words: list[str], piped: str) -> str:
    """Join the arguments and the piped text, without its final newlines, into a prompt."""
    prompt = "\n\n".join(filter(None, (" ".join(words), piped.rstrip("\r\n"))))
    if len(prompt.encode()) > FRAME_BYTES:
        raise too_large("the prompt", FRAME_BYTES)
    return prompt


def no_input() -> CtxError:
    return invalid("there is no prompt", "give one as arguments or on standard input; see --help")
