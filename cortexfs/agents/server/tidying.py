"""Remove what an agent's old sessions no longer need, and measure the state that is left.

A runtime does this some time after it wakes, and at most once an hour. It concerns the sessions
that have not been used for a week. Their history stays, and so does a copy in which work waits.
"""

import fcntl
import os
import time
from contextlib import suppress

import trio

from cortexfs.abi.errors import CtxError
from cortexfs.abi.names import socket_key
from cortexfs.agents.sessions.directory import SessionDirectory
from cortexfs.agents.sessions.session import Session
from cortexfs.copies import marks
from cortexfs.copies.store import by_session
from cortexfs.host import files
from cortexfs.service import state_size
from cortexfs.service.instance import Instance

_PERIOD_SECONDS = 3600
_NOTICE = "Nothing waited in your copy, so it was renewed. It is as the real tree is now."


def _mark(instance: Instance, agent: str) -> str:
    """Return the empty file whose time is that of the last tidying."""
    return f"{instance.private()}/tidied/{socket_key(f'agent/{agent}')}"


def _last_time(instance: Instance, agent: str) -> float:
    with suppress(FileNotFoundError):
        return os.stat(_mark(instance, agent)).st_mtime
    return 0


def _is_old(session: Session) -> bool:
    return os.stat(session.files.folder).st_mtime < time.time() - marks.KEPT_SECONDS


def _remove_previews(sessions: SessionDirectory, last_time: float) -> None:
    """Only the sessions that have grown old since the last tidying are visited."""
    since = last_time - marks.KEPT_SECONDS - _PERIOD_SECONDS
    for session in map(sessions.session, sessions.newest_first(since)):
        with suppress(OSError):
            if _is_old(session):
                for name in ("pack.json", "pack.md"):
                    files.remove_if_exists(f"{session.files.folder}/context/{name}")


def _remove_copies(instance: Instance, agent: str, sessions: SessionDirectory) -> None:
    from cortexfs.copies import dropping, spent  # They load SQLite.

    dropping.remove_expired(instance)
    for name, copy in by_session(instance, agent).items():
        session = sessions.session(name)
        if not copy.is_made:
            continue
        with (
            suppress(CtxError, OSError),
            files.closing_fd(os.open(session.files.folder, os.O_RDONLY)) as fd,
        ):
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)  # A run waits for the session's lock.
            if _is_old(session) and spent.remove_if_spent(copy):
                session.save("task", "")
                session.add_notice(_NOTICE)


def tidy(instance: Instance, agent: str) -> None:
    """Tidy one agent's state now. This blocks."""
    sessions = SessionDirectory.of(instance, agent)
    _remove_previews(sessions, _last_time(instance, agent))
    _remove_copies(instance, agent, sessions)
    state_size.measure(instance)
    os.makedirs(os.path.dirname(mark := _mark(instance, agent)), 0o700, exist_ok=True)
    files.replace(mark, b"", durable=False)


async def keep_tidy(instance: Instance, agent: str) -> None:
    while True:
        with suppress(CtxError, OSError):  # The next try is in an hour.
            if abs(time.time() - _last_time(instance, agent)) >= _PERIOD_SECONDS:
                await trio.to_thread.run_sync(tidy, instance, agent, abandon_on_cancel=True)
        await trio.sleep(_PERIOD_SECONDS)
