"""Send the REPL's requests to a session, one at a time, and show their events."""

import sys
from typing import Any

import msgspec

from cortexfs.abi.requests import Open, Send, SessionOp
from cortexfs.agents.engine.target import ChatTarget
from cortexfs.agents.prompt.context import RequestPreview
from cortexfs.client.socket import SocketClient
from ctxtool.repl.follower import RunFollower
from ctxtool.repl.mentions import with_mentioned_files


class Chat:
    """The REPL's current session. `open_repl` creates one, which lives until the REPL exits."""

    def __init__(self, target: ChatTarget, send: Send, *, as_json: bool = False) -> None:
        """`send` is the template of every message: its session, workspace and options."""
        self.target = target
        self.send = send
        self.status = 0
        self.unsent = ""
        """What the user typed during the last run, and the model did not get."""
        self.typed = ""
        """The part of the current line that was typed, and neither pasted nor piped."""
        self.command_output = ""
        """The user's own commands and their output, which go with the next message."""
        self._as_json = as_json

    @property
    def title(self) -> str:
        name = self.target.name or self.target.path.rpartition("model/")[2]
        return name if self.send.scope == "temp" else f"{name}/{self.send.session}"

    def connect(self) -> SocketClient:
        """Open a connection for one request, so that the agent can sleep while the REPL idles."""
        return SocketClient(self.target.instance.socket(self.target.path))

    def change(self, **fields: Any) -> None:
        """Change fields of the template for the messages from now on."""
        self.send = msgspec.structs.replace(self.send, **fields)

    def _in_session(self, op: SessionOp) -> SessionOp:
        send = self.send
        return msgspec.structs.replace(op, session=send.session, scope=send.scope, space=send.space)

    def ask(self, op: SessionOp | None = None) -> RequestPreview:
        """Send `op`, creating the session if needed, and return the resulting request preview."""
        with self.connect() as client:
            answer: dict[str, Any] = client.ask(Open(**msgspec.structs.asdict(self.send)))
            if op:
                answer = client.ask(self._in_session(op))
        return msgspec.convert(answer["pack"], RequestPreview)

    def say(self, text: str) -> None:
        """Send a message, with the files that the user has typed as @path."""
        message = with_mentioned_files(text, self.typed)
        # The user's words come first, since they start a skill and name the run in reports.
        content, self.command_output = message.content + self.command_output, ""
        self.run(
            msgspec.structs.replace(
                self.send,
                input=content,
                images=message.images,
                attached=True,
                ask_network=sys.stdin.isatty(),
            )
        )

    def run(self, op: SessionOp) -> None:
        """Start a run and show its events until it ends."""
        with self.connect() as client:
            client.send(self._in_session(op))
            follower = RunFollower(client, self.send.session, as_json=self._as_json)
            try:
                self.status = follower.follow()
            finally:
                self.unsent = follower.unsent()
