"""What the runtime adds from memory: a brief, unread messages, and lessons about files.

Memory's modules are imported only when there is something to add, so that a wake stays fast.
"""

import os
import posixpath
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import TYPE_CHECKING, Any

import trio

from cortexfs.abi.errors import CtxError
from cortexfs.abi.names import is_name
from cortexfs.abi.policy import Right
from cortexfs.host import files
from cortexfs.tools.hosted_context import ToolContext

if TYPE_CHECKING:
    from cortexfs.memory.scope import MemoryScope

# The brief takes at most one part in this many of the model's window.
_WINDOW_SHARE = 16
_READING = (Right("tool", "memory.search", "execute"), Right("tool", "memory.read", "execute"))
_FILE_ACCESS = {"fs.read": "read", "fs.write": "edit", "fs.replace": "edit"}


def _claim_project(context: ToolContext) -> None:
    """Bind the workspace to its project, before the agent can give it another project's remote."""
    from cortexfs.memory.scope import MemoryScope

    scope = MemoryScope(context.instance, context.workspace)
    if scope.location and scope.projects.rows():
        scope.projects.claim(scope.location, context.workspace)


class MemoryHooks:
    """The memory of one conversation. Its `AgentSteps` owns it."""

    def __init__(self, space: str, is_stored: bool, log: Callable[[str], None]) -> None:
        """`space` is that of a shared session, which must not receive the user's own memory."""
        self._space = space
        self._is_stored = is_stored
        self._log = log
        self._listings: dict[str, tuple[int, list[str]]] = {}
        self._shown: set[tuple[str, str]] = set()
        self._claimed = False

    def _scope(self, context: ToolContext) -> "MemoryScope | None":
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
        try:
            if not (scope := self._scope(context)):
                return ""
            from cortexfs.memory.pack import BRIEF_TOKENS, pack

            budget = min(BRIEF_TOKENS, window // _WINDOW_SHARE)
            brief = await trio.to_thread.run_sync(lambda: pack(scope, task, budget, brief=True))
        except (CtxError, OSError) as error:
            self._log(f"starting without memory: {error}")
            return ""
        return brief.text.rstrip() if brief.records else ""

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
        if not self._claimed:
            with suppress(CtxError, OSError):
                _claim_project(context)
                self._claimed = True
        path = given.get("path") if isinstance(given, dict) else None
        if tool in _FILE_ACCESS and isinstance(path, str):
            with suppress(CtxError, OSError):
                path = posixpath.normpath(posixpath.join(cwd, path))
                return await self._lessons(context, _FILE_ACCESS[tool], path)
        return []

    async def _lessons(self, context: ToolContext, access: str, path: str) -> list[str]:
        if not (scope := self._scope(context)):
            return []
        from cortexfs.memory import lessons

        texts = []
        for record, claim in await trio.to_thread.run_sync(lessons.about_file, scope, path):
            if (key := (access, f"{record.id} {path}")) not in self._shown:
                self._shown.add(key)
                texts.append(f"[a lesson about {posixpath.basename(path)}: {claim[:2000]}]")
        return texts


def _receive(store: str, agent: str, add: Callable[[str], None]) -> None:
    from cortexfs.inbox import messages

    for message in messages.receive(store, [agent]):
        try:
            add(message.as_text())
        except OSError:
            messages.put_back(message)
            raise
