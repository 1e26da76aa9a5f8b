"""Send the REPL's requests to a session, one at a time, and show their events."""

import os
import select
import signal
import sys
import termios
from contextlib import ExitStack, suppress
from typing import Any

import msgspec
from rich.console import Console

from cortexfs.abi.errors import CtxError
from cortexfs.abi.events import ApprovalRequest, Event
from cortexfs.abi.requests import Approve, Cancel, Open, Send, SessionOp
from cortexfs.abi.transcript import Transcript, approval_from, approval_question
from cortexfs.agents.engine.target import ChatTarget
from cortexfs.agents.prompt.context import RequestPreview
from cortexfs.client.socket import SocketClient
from ctxtool.repl.renderer import RunRenderer, diff_line


def print_plainly(transcript: Transcript, event: Event) -> None:
    for fd, text in transcript.feed(event):
        print(text, end="", file=sys.stdout if fd == 1 else sys.stderr, flush=True)


def ask_user(request: ApprovalRequest, client: SocketClient) -> Approve | None:
    """Ask the user to approve a call. Return None if it timed out or was answered elsewhere."""
    if not sys.stdin.isatty():
        return approval_from(request, "")
    termios.tcflush(0, termios.TCIFLUSH)  # Text that was typed ahead must not count as the answer.
    *shown, prompt = approval_question(request).split("\n")
    console = Console(stderr=True, highlight=False, soft_wrap=True)
    for line in shown:
        console.print(diff_line(line))
    print(prompt, end="", file=sys.stderr, flush=True)
    if 0 not in select.select([0, client.socket.fileno()], [], [])[0]:
        print(file=sys.stderr)
        return None
    return approval_from(request, os.read(0, 4096).decode(errors="replace"))


class Chat:
    """The REPL's current session. `open_repl` creates one, which lives until the REPL exits."""

    def __init__(self, target: ChatTarget, send: Send, *, as_json: bool = False) -> None:
        """`send` is the template of every message: its session, workspace and options."""
        self.target = target
        self.send = send
        self.status = 0
        self._as_json = as_json

    @property
    def title(self) -> str:
        name = self.target.name or self.target.path.rpartition("model/")[2]
        return name if self.send.scope == "temp" else f"{name}/{self.send.session}"

    def connect(self) -> SocketClient:
        """Open a connection for one request, so that the agent can sleep while the REPL idles."""
        return SocketClient(self.target.instance.socket(self.target.path))

    def _set_session(self, op: SessionOp) -> SessionOp:
        op.session, op.scope, op.space = self.send.session, self.send.scope, self.send.space
        return op

    def ask(self, op: SessionOp | None = None) -> RequestPreview:
        """Send `op`, creating the session if needed, and return the resulting request preview."""
        with self.connect() as client:
            answer: dict[str, Any] = client.ask(Open(**msgspec.structs.asdict(self.send)))
            if op:
                answer = client.ask(self._set_session(op))
        return msgspec.convert(answer["pack"], RequestPreview)

    def say(self, text: str) -> None:
        self.run(
            msgspec.structs.replace(
                self.send, input=text, attached=True, ask_network=sys.stdin.isatty()
            )
        )

    def run(self, op: SessionOp) -> None:
        """Start a run and show its events until it ends. Ctrl-C cancels it."""
        transcript = Transcript(sys.stdout.isatty(), stderr_is_terminal=True)
        transcript.as_json = self._as_json
        with ExitStack() as stack:
            client = stack.enter_context(self.connect())
            client.send(self._set_session(op))
            started: list[str] = []

            def cancel(*ignored: object) -> None:
                if not started:
                    raise KeyboardInterrupt  # The run is still queued; disconnecting withdraws it.
                with suppress(CtxError):
                    client.send(Cancel(id=started.pop(), session=self.send.session))

            stack.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, cancel))
            use_renderer = sys.stdout.isatty() and not self._as_json
            renderer = (
                stack.enter_context(RunRenderer(Console(highlight=False))) if use_renderer else None
            )
            for number, event in enumerate(client.run()):
                if number == 0:
                    started.append(event.run)
                if renderer:
                    renderer.show(event)
                    list(transcript.feed(event))
                else:
                    print_plainly(transcript, event)
                if isinstance(event, ApprovalRequest):
                    self._answer(event, client, renderer)
        self.status = transcript.status

    def _answer(
        self, request: ApprovalRequest, client: SocketClient, renderer: RunRenderer | None
    ) -> None:
        if renderer:
            renderer.pause()
        if answer := ask_user(request, client):
            client.send(answer)
        if renderer:
            renderer.resume()
