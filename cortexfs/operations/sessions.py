"""Find an agent's sessions."""

import fcntl
import os
from typing import TYPE_CHECKING, NamedTuple

from cortexfs.abi.errors import CtxError
from cortexfs.agents.sessions.directory import SessionDirectory
from cortexfs.agents.sessions.session import Session
from cortexfs.host import files
from cortexfs.operations.session_folders import sessions_of
from cortexfs.service.instance import require

if TYPE_CHECKING:
    from cortexfs.agents.definition import AgentDefinition


class SessionRef(NamedTuple):
    """A session, as a user names it."""

    agent: str
    session: str | None = None
    space: str = ""
    directory: str = ""
    """Where the user is. The default is the current directory."""
    repository: str = ""
    """One of the session's further repositories, to mean its copy in place of the workspace's."""


def check_idle(agent: str, session: Session) -> None:
    """Refuse a session that has a run in progress."""
    with files.if_readable(), files.closing_fd(os.open(session.files.folder, os.O_RDONLY)) as fd:
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            remedy = f"wait for it, or: ctx agent cancel {agent} -s {session.name}"
            raise CtxError("EBUSY", f"the session {session.name} is running", remedy) from None


def agent_and_sessions(name: str, space: str = "") -> tuple["AgentDefinition", SessionDirectory]:
    from cortexfs.agents.definition import AgentDefinition  # A diff does without it.

    return AgentDefinition.named(require(), name), sessions_of(name, space)
