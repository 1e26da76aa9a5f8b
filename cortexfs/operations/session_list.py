"""Find and list an agent's sessions. This loads much less than what changes them."""

import itertools
import os
import time
from typing import NamedTuple

from cortexfs.abi.errors import CtxError
from cortexfs.agents.sessions.session import EVENTS, Session
from cortexfs.copies import summary
from cortexfs.operations.session_folders import sessions_of
from cortexfs.service.instance import Instance, require


class ListedSession(NamedTuple):
    """A session in a list."""

    session: str
    used: str
    state: str
    workspace: str
    task: str
    copy: str
    """What waits in its private copy, or "" if it has none."""


def _last_used(session: Session) -> float:
    journal = f"{session.files.folder}/{EVENTS}"
    return os.stat(journal if os.path.exists(journal) else session.files.folder).st_mtime


def _waiting_in_copy(instance: Instance, agent: str, session: Session) -> str:
    if not (copy_id := session.settings().copy):
        return ""
    from cortexfs.copies.store import WorkspaceCopy

    try:
        copy = WorkspaceCopy.load(instance, copy_id)
    except CtxError as error:
        if error.code != "ENOENT":
            raise
        return ""
    if (copy.agent, copy.session) != (agent, session.name):  # It is that of a calling agent.
        return ""

    def work_out() -> str:
        from cortexfs.operations.copies import waiting_work

        return waiting_work(copy)

    try:
        return summary.kept_description(instance, copy_id, work_out) or "nothing waits"
    except (CtxError, OSError):
        from cortexfs.operations.copies import describe

        return describe(copy)


def list_sessions(agent: str, *, space: str = "", last: int | None = None) -> list[ListedSession]:
    """Return the sessions, newest first: all of them, or the `last` few."""
    instance, sessions, found = require(), sessions_of(agent, space), []
    for session in map(sessions.session, itertools.islice(sessions.newest_first(), last)):
        waiting = "" if space else _waiting_in_copy(instance, agent, session)
        used = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(_last_used(session)))
        state, workspace = session.get("state"), session.get("workspace")
        found.append(
            ListedSession(session.name, used, state, workspace, session.first_task(), waiting)
        )
    return found


def unused_sessions(agent: str, *, days: float, keep: int = 0, space: str = "") -> list[str]:
    """Return the sessions that have been idle for `days`, apart from the `keep` newest."""
    sessions, before = sessions_of(agent, space), time.time() - days * 86400
    older = sessions.names()[keep:]
    return [name for name in older if _last_used(sessions.session(name)) < before]
