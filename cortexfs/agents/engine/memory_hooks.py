"""What a conversation takes from memory and gives to it.

It takes a brief, recall for each later message, unread messages and lessons about files. It gives
each run's exchange, and its open state before a compaction.

Memory's modules are imported only when there is something to add, so that a wake stays fast.
"""

import os
import posixpath
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import TYPE_CHECKING, Any

import trio

from cortexfs.abi.controls import AgentFile
from cortexfs.abi.errors import CtxError
from cortexfs.abi.names import is_name
from cortexfs.abi.policy import Right
from cortexfs.abi.requests import Send
from cortexfs.agents.definition import AgentDefinition
from cortexfs.agents.engine import session_memory
from cortexfs.agents.prompt.context import Context
from cortexfs.agents.runs.run import Run
from cortexfs.host import files
from cortexfs.tools.hosted_context import ToolContext

if TYPE_CHECKING:
    from cortexfs.memory.capture import SessionCapture
    from cortexfs.memory.records import Record
    from cortexfs.memory.scope import MemoryScope

# A brief or a recall takes at most one part in this many of the model's window.
_WINDOW_SHARE = 16
_READING = (Right("tool", "memory.search", "execute"), Right("tool", "memory.read", "execute"))
_FILE_ACCESS = {"fs.read": "read", "fs.write": "edit", "fs.replace": "edit"}


class MemoryHooks:
    """The memory of one conversation. Its `AgentSteps` owns it."""

    def __init__(self, agent: AgentDefinition, space: str, is_stored: bool) -> None:
        """`space` is that of a shared session, which must not receive the user's own memory."""
        self._space = space
        self._is_stored = is_stored
        self._agent = agent
        self._log = agent.log
        self._briefed = ""
        self._listings: dict[str, tuple[int, list[str]]] = {}
        self._shown: set[tuple[str, str]] = set()
        self._claimed = False
        self._accepted: list[tuple[Record, str]] | None = None

    def claim_project(self, context: ToolContext) -> None:
        """Bind the workspace to its project, before the agent can give it another one's remote."""
        if self._claimed:
            return
        from cortexfs.memory.scope import MemoryScope

        with suppress(CtxError, OSError):
            scope = MemoryScope(context.instance, context.workspace)
            if scope.location and ((self._is_stored and not self._space) or scope.projects.rows()):
                scope.projects.claim(scope.location, context.workspace)
            self._claimed = True

    def scope(self, context: ToolContext) -> "MemoryScope | None":
        """Return the memory that the agent may read, or None if there is none."""
        from cortexfs.tools.memory_access import scope_of

        barred = self._space and not context.allows(Right("shared", self._space, "read"))
        if barred or not any(map(context.allows, _READING)):
            return None
        scope = scope_of(context, self._space)
        return None if scope.is_empty() else scope

    async def initial_brief(self, context: ToolContext, task: str, window: int) -> str:
        """Return the prefix's `memory` part, at a session's start, a reload or a compaction."""
        self._shown.clear()
        self._briefed = task
        try:
            if not (scope := self.scope(context)):
                return ""
            from cortexfs.memory.pack import BRIEF_TOKENS, pack

            budget = min(BRIEF_TOKENS, window // _WINDOW_SHARE)
            brief = await trio.to_thread.run_sync(lambda: pack(scope, task, budget, brief=True))
        except (CtxError, OSError) as error:
            self._log(f"starting without memory: {error}")
            return ""
        return brief.text.rstrip() if brief.records else ""

    async def recall(
        self, context: ToolContext, history: Context, message: str, window: int
    ) -> str:
        """Return what memory has on a message, unless the brief was just made for it."""
        briefed, self._briefed = self._briefed, ""
        try:
            if briefed == message or not (scope := self.scope(context)):
                return ""
            from cortexfs.memory import pack

            own = "" if history.summary else f"{context.agent}/{context.session}"
            held = pack.Held(f"{session_memory.held_text(history)}\n{message}", own)
            budget = min(pack.RECALL_TOKENS, window // _WINDOW_SHARE)
            found = await trio.to_thread.run_sync(pack.recall, scope, message, budget, held)
        except (CtxError, OSError) as error:
            self._log(f"going on without recall: {error}")
            return ""
        return found.text.rstrip()

    def _capture(
        self, context: ToolContext, send: Send, write: "Callable[[SessionCapture], None]"
    ) -> None:
        """Call `write` if this run is captured. One that an agent sent is part of that agent's."""
        try:
            if self._is_stored and not send.depth and self._agent.read(AgentFile.capture) == "on":
                from cortexfs.memory import capture
                from cortexfs.memory.scope import MemoryScope

                scope = MemoryScope(
                    context.instance, context.workspace, self._space, agent=context.agent
                )
                if capture.is_on(scope):
                    write(capture.SessionCapture(scope, f"{context.agent}/{context.session}"))
        except (CtxError, OSError) as error:
            self._log(f"the run was not kept in memory: {error}")

    def after_run(
        self,
        context: ToolContext,
        history: Context,
        run: Run,
        exchanges: session_memory.Exchanges,
        is_ok: bool,
    ) -> None:
        """Capture a run. Its session's handoff is closed once the plan is finished."""

        def write(capture: "SessionCapture") -> None:
            for number, (said, answer) in enumerate(exchanges, 1):
                is_cut_short = number == len(exchanges) and not is_ok
                name = f"{run.id} {number}"
                if is_cut_short:
                    capture.save_run(name, said, "")
                elif context.copy:
                    capture.save_run_in_copy(context.copy, name, said, answer)
                else:
                    capture.save_run(name, said, answer)
            if is_ok and history.summary and not session_memory.plan(history)[1]:
                capture.close_open_state()

        if exchanges:
            self._capture(context, run.send, write)

    def before_compaction(self, context: ToolContext, history: Context, send: Send) -> None:
        """Save the open state as the session's handoff, in case the session goes no further."""
        if context.copy:
            return  # That state is true of the copy alone, and would mislead another session.
        from cortexfs.memory.handoffs import as_body

        body = as_body(*session_memory.open_state(history), [])
        self._capture(context, send, lambda capture: capture.save_open_state(body))

    def _names(self, folder: str, create: bool = False) -> list[str]:
        """List a folder. While it is unchanged, that costs one cached stat."""
        try:
            stamp = os.stat(folder).st_mtime_ns
        except FileNotFoundError:
            # The kernel does not cache a missing entry, so each look would be a trip to the mount.
            with files.open_or_create_folder(folder) if create else nullcontext():
                return []
        known = self._listings.get(folder)
        if not known or known[0] != stamp:
            settled = stamp < time.time_ns() - files.TICK_NS
            known = self._listings[folder] = stamp if settled else 0, files.visible_names(folder)
        return known[1]

    def deliver_messages(self, context: ToolContext, add: Callable[[str], None]) -> None:
        """Pass each unread message to `add`. The loop calls this before each model call."""
        shared = f"{context.instance.root}/shared"
        spaces = [self._space] if self._space else filter(is_name, self._names(shared))
        homes = [] if self._space else [context.instance.home()]
        homes += [f"{shared}/{s}" for s in spaces if context.allows(Right("shared", s, "read"))]
        for store in (f"{home}/memory" for home in homes):
            with suppress(CtxError, PermissionError, NotADirectoryError):
                # A temp session leaves no file, so it does not create the mailbox.
                if self._names(f"{store}/message/{context.agent}/new", create=self._is_stored):
                    _receive(store, context.agent, add)

    async def before_call(
        self, context: ToolContext, tool: str, given: dict[str, Any] | str, cwd: str
    ) -> list[str]:
        """Return the lessons about a file, at its first read and again at its first edit."""
        self.claim_project(context)
        path = given.get("path") if isinstance(given, dict) else None
        if tool in _FILE_ACCESS and isinstance(path, str):
            with suppress(CtxError, OSError):
                path = posixpath.normpath(posixpath.join(cwd, path))
                return await self._lessons(context, _FILE_ACCESS[tool], path)
        return []

    def forget_lessons(self) -> None:
        """Have the next call read the lessons again. They are read once in each run."""
        self._accepted = None

    async def _lessons(self, context: ToolContext, access: str, path: str) -> list[str]:
        if self._accepted is None:
            self._accepted = await _accepted_lessons(self.scope(context))
        if not self._accepted:
            return []
        from cortexfs.memory.lessons import about_files

        texts = []
        for lesson in about_files(self._accepted, [path]):
            if (access, lesson.key) not in self._shown:
                self._shown.add((access, lesson.key))
                texts.append(f"[a {lesson.text}]")
        return texts


async def _accepted_lessons(scope: "MemoryScope | None") -> "list[tuple[Record, str]]":
    if not scope:
        return []
    from cortexfs.memory import lessons

    return await trio.to_thread.run_sync(lessons.accepted, scope)


def _receive(store: str, agent: str, add: Callable[[str], None]) -> None:
    from cortexfs.inbox import mail

    for message in mail.receive(store, [agent]):
        try:
            add(message.as_text())
        except OSError:
            mail.put_back(message)
            raise
