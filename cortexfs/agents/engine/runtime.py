"""One agent's conversations with one user, and what it publishes of them."""

import os
from contextlib import suppress

import trio

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.names import check_name
from cortexfs.abi.policy import Right
from cortexfs.abi.requests import Send, SessionOp
from cortexfs.agents.engine.conversation import Conversation
from cortexfs.agents.engine.run import Run
from cortexfs.agents.engine.target import ChatTarget
from cortexfs.agents.sessions.directory import SessionDirectory
from cortexfs.agents.sessions.session import Session
from cortexfs.agents.sessions.storage import MemoryFiles
from cortexfs.host import linux
from cortexfs.service.activation import IdleTimer
from cortexfs.service.status_files import StatusFile

# A burst of one-off runs must not leave a sandbox each until they idle out.
_MAX_IDLE_SANDBOXES = 8
_PUBLISH_SECONDS = 0.2
# A truncation is committed just after the close that inotify reports.
_SETTLE_SECONDS = 0.05

Key = tuple[str, str, str]


def _key(op: SessionOp) -> Key:
    check_name(op.session, "session")
    if (op.scope == "shared") != bool(op.space):
        raise invalid('the scope "shared" needs a space, and no other scope takes one')
    return op.scope, op.space, op.session


class Runtime:
    def __init__(self, target: ChatTarget, publisher: StatusFile, nursery: trio.Nursery) -> None:
        self.target = target
        self.nursery = nursery
        self.idle_timer = IdleTimer(target.idle_seconds)
        self.conversations: dict[Key, Conversation] = {}
        """The one that was used last stands last."""
        self._publisher = publisher
        self._idling: dict[Conversation, trio.CancelScope] = {}
        self._changed = trio.Event()
        self._tokens = 0
        self._edits: int | None = None
        self._renew_watch()
        nursery.start_soon(self._publish_changes)
        nursery.start_soon(self._watch_controls)
        self.changed(at_once=True)

    def conversation(self, op: SessionOp, permission: str = "write") -> Conversation:
        """`permission` is what the agent's policy must allow on a shared session's space."""
        key, target = _key(op), self.target
        if op.space and target.agent:
            target.agent.require(Right("shared", check_name(op.space, "space"), permission))
        if key not in self.conversations:
            sessions = SessionDirectory.of(target.instance, target.name, op.space)
            if op.scope == "temp":
                conversation = Conversation(self, Session(op.session, MemoryFiles()), None)
            else:
                conversation = Conversation(self, sessions.session(op.session), sessions)
            self.conversations[key] = conversation
        conversation = self.conversations[key] = self.conversations.pop(key)
        if scope := self._idling.pop(conversation, None):
            scope.cancel()
        self._idling[conversation] = scope = trio.CancelScope()
        self.nursery.start_soon(self._retire, key, conversation, scope)
        return conversation

    def submit(self, send: Send) -> Run:
        """Queue a run, or find the live one with that id. It outlives whoever sent it."""
        conversation = self.conversation(send)
        self._renew_watch()
        run_id = str(send.id) or os.urandom(8).hex()
        if run_id not in conversation.runs:
            run = conversation.runs[run_id] = Run(run_id, send)
            self.idle_timer.retain()
            # Tasks begin in no fixed order, so each waits for the one that was sent before it.
            earlier = list(conversation.runs.values())[:-1]
            self.nursery.start_soon(self._perform, conversation, run, earlier)
            self.changed(at_once=True)
        return conversation.runs[run_id]

    async def _perform(self, conversation: Conversation, run: Run, earlier: list[Run]) -> None:
        try:
            await conversation.perform(run, earlier)
        finally:
            self._tokens += run.tokens
            self.changed()
            self.idle_timer.release()
        resting = [
            one.tools.bench
            for one in self.conversations.values()
            if one.tools and one.tools.bench.running and not self._in_use(one)
        ]
        for bench in resting[:-_MAX_IDLE_SANDBOXES]:
            await bench.stop()

    def _in_use(self, conversation: Conversation) -> bool:
        return bool(conversation.runs or (conversation.tools and conversation.tools.bench.held))

    async def _retire(self, key: Key, conversation: Conversation, scope: trio.CancelScope) -> None:
        """Forget a conversation, and end its sandbox, once it has been idle for long enough."""
        with scope:
            while True:
                for run in list(conversation.runs.values()):
                    await run.finished.wait()
                if conversation.tools:
                    await conversation.tools.bench.released()
                await trio.sleep(max(self.target.idle_seconds(), _PUBLISH_SECONDS))
                if not self._in_use(conversation):
                    break
        if scope.cancel_called:
            return
        del self._idling[conversation]
        # A temp session is nowhere else, so it stays for as long as we are awake.
        if conversation.sessions:
            del self.conversations[key]
        if conversation.tools:
            await conversation.tools.bench.stop()
        self.changed()

    async def discard(self, op: SessionOp) -> None:
        """Forget a temp session that nobody can name again."""
        conversation = self.conversations.pop(_key(op))
        if scope := self._idling.pop(conversation, None):
            scope.cancel()
        if conversation.tools:
            await conversation.tools.bench.stop()

    def changed(self, *, at_once: bool = False) -> None:
        """Publish our state: at once where a client may look right after, else soon."""
        if not at_once:
            self._changed.set()
            return
        runs = [
            {"session": key[2], "model": run.model, "tool": run.tool, "tokens": run.tokens}
            for key, conversation in self.conversations.items()
            for run in conversation.runs.values()
        ]
        status = "busy" if runs else "idle"
        benches = (one.tools.bench for one in self.conversations.values() if one.tools)
        resident = [worker for bench in benches for worker in bench.resident]
        self._publisher.publish(
            object=self.target.path,
            status=status,
            runs=runs,
            resident=resident,
            tokens=self._tokens,
        )

    async def _publish_changes(self) -> None:
        while True:
            await self._changed.wait()
            self._changed = trio.Event()
            self.changed(at_once=True)
            await trio.sleep(_PUBLISH_SECONDS)

    def _renew_watch(self) -> None:
        """A restart of the mount ends a watch, and the agent's ancestors may have changed."""
        if self.target.agent:
            with suppress(CtxError, OSError):
                self._edits = linux.watch() if self._edits is None else self._edits
                linux.watch_also(self._edits, *(one.folder for one in self.target.agent.lineage()))

    async def _watch_controls(self) -> None:
        """Narrow at once what runs in the background. Each call checks for itself as well."""
        while self._edits is not None:
            await trio.lowlevel.wait_readable(self._edits)
            await trio.sleep(_SETTLE_SECONDS)
            os.read(self._edits, 1 << 20)
            for conversation in self.conversations.values():
                if conversation.tools:
                    conversation.tools.bench.enforce()
