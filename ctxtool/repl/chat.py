"""The REPL's side of a conversation: its session, and one request at a time."""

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
from cortexfs.abi.requests import Approve, Cancel, Decision, Open, Send, SessionOp
from cortexfs.abi.transcript import Transcript, approval_question, decision_from
from cortexfs.agents.engine.target import ChatTarget
from cortexfs.agents.prompt.context import RequestPreview
from cortexfs.client.socket import SocketClient
from ctxtool.repl.renderer import RunRenderer


def print_plainly(transcript: Transcript, event: Event) -> None:
    for fd, text in transcript.feed(event):
        print(text, end="", file=sys.stdout if fd == 1 else sys.stderr, flush=True)


def ask_person(request: ApprovalRequest, client: SocketClient) -> Decision | None:
    """None if the runtime spoke first: the question has lapsed, or another answered it."""
    if not sys.stdin.isatty():
        return "deny"
    termios.tcflush(0, termios.TCIFLUSH)  # What was typed ahead is no answer.
    print(approval_question(request), end="", file=sys.stderr, flush=True)
    if 0 not in select.select([0, client.socket.fileno()], [], [])[0]:
        print(file=sys.stderr)
        return None
    return decision_from(os.read(0, 4096).decode(errors="replace"))


class Chat:
    def __init__(self, target: ChatTarget, send: Send, *, as_json: bool = False) -> None:
        """`send` is the pattern of every message: its session, its place and its options."""
        self.target = target
        self.send = send
        self.status = 0
        self._as_json = as_json

    @property
    def title(self) -> str:
        name = self.target.name or self.target.path.rpartition("model/")[2]
        return name if self.send.scope == "temp" else f"{name}/{self.send.session}"

    def connect(self) -> SocketClient:
        """Once for each request, so that an agent may sleep under an idle REPL."""
        return SocketClient(self.target.instance.socket(self.target.path))

    def _addressed(self, op: SessionOp) -> SessionOp:
        op.session, op.scope, op.space = self.send.session, self.send.scope, self.send.space
        return op

    def ask(self, op: SessionOp | None = None) -> RequestPreview:
        """The session's pack after `op`. The session is made if it is not there yet."""
        with self.connect() as client:
            answer: dict[str, Any] = client.ask(Open(**msgspec.structs.asdict(self.send)))
            if op:
                answer = client.ask(self._addressed(op))
        return msgspec.convert(answer["pack"], RequestPreview)

    def say(self, text: str) -> None:
        self.run(msgspec.structs.replace(self.send, input=text, attached=True))

    def run(self, op: SessionOp) -> None:
        transcript = Transcript(sys.stdout.isatty(), stderr_is_terminal=True)
        transcript.as_json = self._as_json
        with ExitStack() as stack:
            client = stack.enter_context(self.connect())
            client.send(self._addressed(op))
            started: list[str] = []

            def cancel(*ignored: object) -> None:
                if not started:
                    raise KeyboardInterrupt  # It still waits its turn; hanging up withdraws it.
                with suppress(CtxError):
                    client.send(Cancel(id=started.pop(), session=self.send.session))

            stack.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, cancel))
            fancy = sys.stdout.isatty() and not self._as_json
            screen = stack.enter_context(RunRenderer(Console(highlight=False))) if fancy else None
            for number, event in enumerate(client.run()):
                started += [event.run] * (number == 0)
                if screen:
                    screen.show(event)
                    list(transcript.feed(event))
                else:
                    print_plainly(transcript, event)
                if isinstance(event, ApprovalRequest):
                    self._answer(event, client, screen)
        self.status = transcript.status

    def _answer(
        self, request: ApprovalRequest, client: SocketClient, screen: RunRenderer | None
    ) -> None:
        if screen:
            screen.pause()
        if decision := ask_person(request, client):
            client.send(Approve(request.run, request.id, decision))
        if screen:
            screen.resume()
