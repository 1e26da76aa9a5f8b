"""What the runtime takes from memory for an agent.

Memory's modules are imported when there is something to recall, so that a wake does not pay.
"""

import os
import posixpath
import time
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from typing import TYPE_CHECKING, Any

import trio

from cortexfs.abi.errors import CtxError
from cortexfs.abi.names import is_name
from cortexfs.abi.policy import Right
from cortexfs.host import files
from cortexfs.tools.protocol import Result

if TYPE_CHECKING:
    from cortexfs.agents.engine.delegation import AgentToolContext
    from cortexfs.memory.scope import MemoryScope

_WINDOW_SHARE = 16
_READING = (Right("tool", "memory.search", "execute"), Right("tool", "memory.read", "execute"))
_TOUCHES = {"fs.read": "read", "fs.write": "edit", "fs.replace": "edit"}


def _space_of(context: "AgentToolContext") -> str:
    """That of a shared session, whose members must be shown nothing of this user's own."""
    folder = context.conversation.session.files.folder
    below = folder.removeprefix(f"{context.instance.root}/shared/")
    return below.partition("/")[0] if below != folder else ""


def _view(context: "AgentToolContext") -> "MemoryScope | None":
    from cortexfs.tools.memory_access import scope_of

    space = _space_of(context)
    barred = space and not context.allows(Right("shared", space, "read"))
    return None if barred or not any(map(context.allows, _READING)) else scope_of(context, space)


def _settle_project(context: "AgentToolContext") -> None:
    """Bind the workspace to its project, before the agent can give it another project's remote."""
    from cortexfs.memory.scope import MemoryScope

    view = MemoryScope(context.instance, context.workspace)
    if view.place and view.projects.rows():
        view.projects.claim(view.place, context.workspace)


class MemoryHooks:
    """One for each conversation."""

    def __init__(self) -> None:
        self._listings: dict[str, tuple[int, list[str]]] = {}
        self._shown: set[tuple[str, str]] = set()
        self._settled = False

    async def opening(self, context: "AgentToolContext", task: str, window: int) -> str:
        """The prefix's `memory` part, made at a session's start, a reload and a compaction."""
        self._shown.clear()
        try:
            if not (view := _view(context)) or view.is_empty():
                return ""
            from cortexfs.memory.pack import BRIEF_TOKENS, pack

            budget = min(BRIEF_TOKENS, window // _WINDOW_SHARE)
            made = await trio.to_thread.run_sync(lambda: pack(view, task, budget, brief=True))
        except (CtxError, OSError) as error:
            context.definition.log(f"starting without memory: {error}")
            return ""
        return made.text.rstrip() if made.records else ""

    def _names(self, folder: str, make: bool = False) -> list[str]:
        """A folder's entries, for one cached stat while it is unchanged."""
        try:
            stamp = os.stat(folder).st_mtime_ns
        except FileNotFoundError:
            # The kernel remembers no absence, so each look would be a trip to the mount.
            with files.opened(folder) if make else nullcontext():
                return []
        known = self._listings.get(folder)
        if not known or known[0] != stamp:
            settled = stamp < time.time_ns() - files.TICK_NS
            known = self._listings[folder] = stamp * settled, files.names(folder)
        return known[1]

    def deliver(self, context: "AgentToolContext", add: Callable[[str], None]) -> None:
        """Called before each model call. `add` stores a text in the history, in the user's role."""
        instance, own = context.instance, _space_of(context)
        spaces = [own] if own else filter(is_name, self._names(f"{instance.root}/shared"))
        granted = (name for name in spaces if context.allows(Right("shared", name, "read")))
        bases = [instance.home()] * (not own) + [f"{instance.root}/shared/{s}" for s in granted]
        lasting = context.conversation.sessions is not None  # A temp session leaves no file.
        for store in (f"{base}/memory" for base in bases):
            with suppress(CtxError, PermissionError, NotADirectoryError):
                if self._names(f"{store}/message/{context.agent}/new", lasting):
                    self._hand_over(store, context.agent, add)

    @staticmethod
    def _hand_over(store: str, agent: str, add: Callable[[str], None]) -> None:
        from cortexfs.inbox import messages

        for message in messages.receive(store, [agent]):
            try:
                add(message.as_text())
            except OSError:
                messages.put_back(message)
                raise

    async def around_call(
        self,
        context: "AgentToolContext",
        tool: str,
        given: dict[str, Any] | str,
        cwd: str,
        proceed: Callable[[], Awaitable[Result]],
    ) -> Result:
        """A file's lessons come with its first read, which precedes an edit, and its first edit."""
        if not self._settled:
            with suppress(CtxError, OSError):
                _settle_project(context)
                self._settled = True
        touch = _TOUCHES.get(tool.replace("_", ".", 1))
        path = given.get("path") if isinstance(given, dict) else None
        said = []
        if touch and isinstance(path, str):
            with suppress(CtxError, OSError):
                said = await self._lessons(context, touch, posixpath.join(cwd, path))
        result = await proceed()
        result.content = "\n".join([*said, result.content])
        return result

    async def _lessons(self, context: "AgentToolContext", touch: str, path: str) -> list[str]:
        if not (view := _view(context)) or view.is_empty():
            return []
        from cortexfs.memory import lessons

        path, said = posixpath.normpath(path), []
        for record, claim in await trio.to_thread.run_sync(lessons.about_file, view, path):
            if (key := (touch, f"{record.id} {path}")) not in self._shown:
                self._shown.add(key)
                said.append(f"[a lesson about {posixpath.basename(path)}: {claim[:2000]}]")
        return said
