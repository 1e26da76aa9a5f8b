"""The folders that `--mount` adds to a session."""

import os
from collections.abc import Iterable

from cortexfs.abi.errors import CtxError
from cortexfs.abi.mounts import Mount, parse_folder
from cortexfs.agents.sessions.session import Session


def resolved(folders: Iterable[str], directory: str, home: str = "") -> list[str]:
    """Return the values of `--mount` with real paths, for a caller in `directory`."""
    texts = []
    for text in folders:
        mount = parse_folder(text, directory, home)
        if not os.path.isdir(mount.source):
            cause = f"--mount names {mount.source}, which is not a folder"
            raise CtxError("ENOENT", cause, "correct the path")
        texts.append(f"{os.path.realpath(mount.source)}:{'rw' if mount.writable else 'ro'}")
    return texts


def parsed(folders: Iterable[str]) -> tuple[Mount, ...]:
    """The last word on a folder counts."""
    mounts = (parse_folder(text, "", "") for text in folders)
    return tuple({mount.source: mount for mount in mounts}.values())


def stored(session: Session) -> list[str]:
    """Return those of earlier runs, apart from any that the user has removed since."""
    texts = session.load("mounts", list[str]) or []
    return [text for text in texts if os.path.isdir(parse_folder(text, "", "").source)]


def remember(session: Session, folders: list[str]) -> None:
    if not folders:
        return
    before = stored(session)
    session.save("mounts", [*(text for text in before if text not in folders), *folders])
    # The prompt of a session that has begun does not change.
    if session.exists() and (new := [text for text in folders if text not in before]):
        session.add_notice(f"The user has added these folders: {', '.join(new)}")
