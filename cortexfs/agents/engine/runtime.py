"""All conversations of one agent with one user, and the status that is published for them.

At most eight idle sandboxes are kept, the newest ones. An edit of `idle` does not affect a wait
that has already begun.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import msgspec
import trio

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.names import check_name
from cortexfs.abi.policy import Right
from cortexfs.abi.requests import Send, SessionOp
from cortexfs.abi.runtime_status import RuntimeStatus
from cortexfs.abi.transcript import question_text
from cortexfs.agents.engine.chat_steps import ChatSteps
from cortexfs.agents.engine.conversation import Conversation
from cortexfs.agents.engine.notifier import Notifier, TaskEvent
from cortexfs.agents.engine.steps import AgentSteps
from cortexfs.agents.engine.target import ChatTarget
from cortexfs.agents.engine.work import Work
from cortexfs.agents.execution import grants
from cortexfs.agents.execution.session_sandbox import SessionSandbox
from cortexfs.agents.runs.run import Run
from cortexfs.agents.sessions import run_records
from cortexfs.agents.sessions.directory import SessionDirectory
from cortexfs.agents.sessions.session import Session
from cortexfs.agents.sessions.storage import MemoryFiles
from cortexfs.copies.store import WorkspaceCopy
from cortexfs.host.identity import Identity
from cortexfs.host.inotify import FolderWatch
from cortexfs.service.activation import IdleTimer
from cortexfs.service.status_files import StatusFile

# A burst of one-off runs must not leave a sandbox for each of them until they idle out.
_MAX_IDLE_SANDBOXES = 8
# Nor a conversation, since each status and each edit of the policy goes through all of them.
_MAX_IDLE_CONVERSATIONS = 32
_PUBLISH_SECONDS = 0.2
# The mount commits a truncation just after the close that inotify reports.
_SETTLE_SECONDS = 0.05


class SessionKey(NamedTuple):
    """What identifies a session within a runtime."""

    scope: str
    space: str
    name: str

    @classmethod
    def of(cls, op: SessionOp) -> "SessionKey":
        check_name(op.session, "session")
        if (op.scope == "shared") != bool(op.space):
            raise invalid('the scope "shared" needs a space, and no other scope takes one')
        return cls(op.scope, op.space, op.session)


class Runtime:
    """The state of a runtime process: its conversations, idle timer and status file.

    `server.service` makes one when a connection wakes the agent. It lives until the process has
    been idle for the agent's `idle` limit.
    """

    def __init__(self, target: ChatTarget, status_file: StatusFile, nursery: trio.Nursery) -> None:
        self.target = target
        self.nursery = nursery
        self.idle_timer = IdleTimer(target.idle_seconds)
        self.conversations: dict[SessionKey, Conversation] = {}
        """In order of use, with the most recent last."""
        self._notifier = target.agent and Notifier(target.agent, nursery, self.idle_timer)
        self._status_file = status_file
        self._idling: dict[Conversation, trio.CancelScope] = {}
        self._changed = trio.Event()
        self._tokens = 0
        self._edits: FolderWatch | None = None
        self._renew_watch()
        nursery.start_soon(self._publish_changes)
        nursery.start_soon(self._enforce_edits)
        self.changed(at_once=True)

    def _open(self, key: SessionKey) -> Conversation:
        # Each conversation has its own target, since the user can grant rights to one session.
        target, steps = ChatTarget(self.target.instance, self.target.path), ChatSteps()
        directory = SessionDirectory.of(target.instance, target.name, key.space)
        is_temp = key.scope == "temp"
        session = Session(key.name, MemoryFiles()) if is_temp else directory.session(key.name)
        if target.agent:
            changed = partial(self.changed, at_once=True)
            steps = AgentSteps(target.agent, session, key.space, self.nursery, changed)
        return Conversation(target, session, directory, steps, self.changed)

    def conversation(self, op: SessionOp, permission: str = "write") -> Conversation:
        """Return the conversation that `op` names, and restart its idle time.

        For a shared session, the agent's policy must allow `permission` on the space.
        """
        key = SessionKey.of(op)
        if op.space and (agent := self.target.agent):
            agent.permissions().require(Right("shared", check_name(op.space, "space"), permission))
        conversation = self.conversations.pop(key, None) or self._open(key)
        self.conversations[key] = conversation
        if scope := self._idling.pop(conversation, None):
            scope.cancel()
        self._renew_watch()
        self._idling[conversation] = scope = trio.CancelScope()
        self.nursery.start_soon(self._close_when_idle, key, conversation, scope)
        return conversation

    def sandboxes(self) -> Iterator[tuple[SessionKey, Conversation, SessionSandbox]]:
        """Yield each conversation that has a sandbox, with its key and that sandbox."""
        for key, conversation in self.conversations.items():
            if sandbox := conversation.steps.sandbox:
                yield key, conversation, sandbox

    def submit(self, send: Send, work: Work, caller: Identity) -> Run:
        """Queue a run, or return the live one with that id. A run outlives whoever sent it."""
        if send.group:
            check_name(send.group, "group")
        send = grants.authorize(self.target.agent, send, caller)
        conversation = self.conversation(send)
        run_id = str(send.id) or os.urandom(8).hex()
        if run_id not in conversation.runs:
            # Tasks begin in no fixed order, so each waits for those that were sent before it.
            earlier = list(conversation.runs.values())
            changed = partial(self.changed, at_once=True)
            run = conversation.runs[run_id] = Run(run_id, send, changed, self._notify)
            run.waits_for_user = work.is_interactive
            self.idle_timer.retain()
            self.nursery.start_soon(self._perform, conversation, run, work, earlier)
            self.changed(at_once=True)
        return conversation.runs[run_id]

    def _event(self, run: Run, name: str, text: str) -> TaskEvent:
        conversation = self.conversations.get(SessionKey.of(run.send))
        project = conversation.session.get("workspace") if conversation else ""
        return TaskEvent(name, run.send.session, project, text, run.is_attended, run.id)

    def notify(self, event: TaskEvent) -> None:
        if self._notifier:
            self._notifier.send(event)

    def _notify(self, run: Run, name: str, text: str) -> None:
        if self._notifier and run.is_task:
            with suppress(OSError):  # The mount may be down.
                self.notify(self._event(run, name, text))

    def notify_end(self, run: Run) -> None:
        """Tell the user how a run has ended, or where it waits. It must have started."""
        if not (self._notifier and run.is_task and (records := run_records.sum_up(run.events))):
            return
        record = records[0]
        text = record.error if record.task_state == "failed" else run.last_words
        with suppress(OSError):
            event = self._event(run, record.task_state, text)
            if record.question:
                event.text = question_text(record.question)
            event.check, event.cost = record.check, record.cost
            self.notify(event)

    async def _perform(
        self, conversation: Conversation, run: Run, work: Work, earlier: list[Run]
    ) -> None:
        try:
            await conversation.perform(run, work, earlier)
            # A job's runner does that, once the job has its new state.
            if not run.is_job and work.kind in ("loop", "program", "command"):
                self.notify_end(run)
        finally:
            self._tokens += run.tokens
            self.changed()
            self.idle_timer.release()
        self._forget_oldest(SessionKey.of(run.send))
        idle = [
            sandbox
            for _, other, sandbox in self.sandboxes()
            if sandbox.running and not sandbox.held and not other.runs
        ]
        for sandbox in idle[:-_MAX_IDLE_SANDBOXES]:
            await sandbox.stop()

    def _forget_oldest(self, latest: SessionKey) -> None:
        """Forget the sessions of one-off runs early. Their files have all but the scrollback."""
        if latest in self.conversations:  # A long run has just used it.
            self.conversations[latest] = self.conversations.pop(latest)
        done = [key for key, each in self.conversations.items() if each.is_done_with]
        for key in done[:-_MAX_IDLE_CONVERSATIONS]:
            self._idling.pop(self.conversations.pop(key)).cancel()

    async def _close_when_idle(
        self, key: SessionKey, conversation: Conversation, scope: trio.CancelScope
    ) -> None:
        """Forget a conversation, and end its sandbox, once it has been idle for long enough."""
        sandbox = conversation.steps.sandbox
        with scope:
            while True:
                for run in list(conversation.runs.values()):
                    await run.finished.wait()
                if sandbox:
                    await sandbox.wait_released()
                await trio.sleep(max(self.target.idle_seconds(), _PUBLISH_SECONDS))
                if not conversation.runs and not (sandbox and sandbox.held):
                    break
        if scope.cancel_called:
            return
        del self._idling[conversation]
        # A temp session exists only here, so it stays for as long as this process does.
        if conversation.session.is_stored:
            del self.conversations[key]
        if sandbox:
            await sandbox.stop("the sandbox ended after being idle")
        self.changed()

    async def discard(self, op: SessionOp) -> None:
        """Forget a temp session that nobody can name again."""
        conversation = self.conversations.pop(SessionKey.of(op))
        if scope := self._idling.pop(conversation, None):
            scope.cancel()
        if sandbox := conversation.steps.sandbox:
            await sandbox.stop()
            with suppress(CtxError, OSError):
                if sandbox.environment.copy:
                    from cortexfs.copies import making  # It loads SQLite.

                    copy = WorkspaceCopy.load(self.target.instance, sandbox.environment.copy)
                    await trio.to_thread.run_sync(making.remove, copy)

    def changed(self, *, at_once: bool = False) -> None:
        """Publish the status: `at_once` where a client may look right away, and otherwise soon."""
        if not at_once:
            self._changed.set()
            return
        runs = [run.status() for each in self.conversations.values() for run in each.runs.values()]
        status = RuntimeStatus(
            pid=os.getpid(),
            object=self.target.path,
            status="busy" if runs else "idle",
            runs=runs,
            resident=[worker for *_, sandbox in self.sandboxes() for worker in sandbox.resident],
            tokens=self._tokens,
        )
        self._status_file.publish(**msgspec.to_builtins(status))

    async def _publish_changes(self) -> None:
        while True:
            await self._changed.wait()
            self._changed = trio.Event()
            self.changed(at_once=True)
            await trio.sleep(_PUBLISH_SECONDS)

    def _renew_watch(self) -> None:
        """Watch the agent's folders again: a mount's restart ends a watch, and parents change."""
        if self.target.agent:
            with suppress(CtxError, OSError):
                self._edits = self._edits or FolderWatch()
                self._edits.add(*(agent.folder for agent in self.target.agent.lineage()))

    async def _enforce_edits(self) -> None:
        """Apply a narrower policy at once to what runs in the background. Calls check it anyway."""
        while self._edits:
            await self._edits.changed()
            await trio.sleep(_SETTLE_SECONDS)
            for _, conversation, sandbox in self.sandboxes():
                # Each line of the log comes here too, and each session costs reads of its files.
                if conversation.runs or sandbox.has_process or sandbox.held:
                    sandbox.enforce_policy()
