"""Fork and remove an agent's sessions."""

import os
from collections.abc import Sequence
from typing import Literal, NamedTuple

import trio

from cortexfs.abi.errors import CtxError
from cortexfs.abi.session_layout import MESSAGES
from cortexfs.agents.definition import AgentDefinition
from cortexfs.agents.sessions import run_records
from cortexfs.agents.sessions.directory import SessionDirectory, fresh_name
from cortexfs.agents.sessions.session import EVENTS, Session
from cortexfs.copies.store import WorkspaceCopy, by_session
from cortexfs.operations import copies
from cortexfs.operations.sessions import SessionRef, agent_and_sessions

# The logs are copied last, because the other files of a running session refer to their records.
_FORKED = (
    *(f"context/{name}.json" for name in ("summary", "prefix", "tools", "outlined", "asides")),
    *("context/seen.json", "context/task.json", "context/mounts.json", "context/setup.json"),
    *("workspace", "cwd", "latest.md", EVENTS, MESSAGES),
)


class Removal(NamedTuple):
    """What became of a session that was to be removed. One is kept if its copy still waits."""

    session: str
    result: Literal["removed", "kept", "failed"]
    error: CtxError | None = None


def _copies_of(agent: AgentDefinition, space: str) -> dict[str, WorkspaceCopy]:
    return {} if space else by_session(agent.instance, agent.name)


async def _fork(
    agent: AgentDefinition, sessions: SessionDirectory, source: Session, new: Session
) -> None:
    async with new.files.locked():
        if new.exists():
            raise CtxError("EEXIST", f"there already is a session {new.name}", "name a new one")
        settings = source.settings()
        if settings.copy:
            from cortexfs.copies import making

            copy = WorkspaceCopy.load(agent.instance, settings.copy)
            settings.copy = making.duplicate(copy, agent.name, new.name).id
        new.save("session", settings)
        for name in _FORKED:
            if data := source.files.read(name):
                new.files.put(name, data)
        run_records.note_fork(new)
        new.set("state", "idle")
    await sessions.note(new.name, new.get("workspace"), default=True)


def fork(ref: SessionRef, name: str = "") -> str:
    """Copy a session, with its private copy, and return the new one's name."""
    agent, sessions = agent_and_sessions(ref.agent, ref.space)
    if ref.session is None:
        source = sessions.to_read(ref.directory or os.getcwd())
    else:
        source = sessions.existing(ref.session)
    new = sessions.session(name or fresh_name())
    trio.run(_fork, agent, sessions, source, new)
    return new.name


async def _remove(sessions: SessionDirectory, name: str) -> None:
    with trio.move_on_after(0.5):
        await sessions.remove(name)
        return
    raise CtxError("EBUSY", f"the session {name} is running", "cancel it first: ctx agent cancel")


def remove_sessions(
    agent: str,
    names: Sequence[str],
    *,
    space: str = "",
    discard: bool = False,
    dry_run: bool = False,
) -> list[Removal]:
    """Remove sessions, with their copies and what memory has captured from them.

    One whose copy is not applied is kept, unless `discard` is set.
    """
    from cortexfs.memory import capture
    from cortexfs.memory.scope import MemoryScope

    definition, sessions = agent_and_sessions(agent, space)
    owned = _copies_of(definition, space)

    def remove(session: Session) -> Removal:
        copy = owned.get(session.name)
        if copy and not discard and (waiting := copies.describe(copy)):
            cause = f"kept {session.name}, as its private copy is not applied ({waiting})"
            remedy = f"apply it, or add --discard; see it with: {copy.command('diff')}"
            return Removal(session.name, "kept", CtxError("EBUSY", cause, remedy))
        if not dry_run:
            if copy:
                copies.remove(definition, session, copy)
            trio.run(_remove, sessions, session.name)
        return Removal(session.name, "removed")

    results = []
    for session in list(map(sessions.session, dict.fromkeys(names))):
        try:
            results.append(remove(session))
        except CtxError as error:
            results.append(Removal(session.name, "failed", error))
    removed = [f"{agent}/{result.session}" for result in results if result.result == "removed"]
    if removed and not dry_run:
        trio.run(sessions.tidy_index)
        capture.forget(MemoryScope(definition.instance, "", space, everywhere=True), removed)
    return results
