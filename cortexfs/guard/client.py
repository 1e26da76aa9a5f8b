"""Starting the calling user's watcher, by a connection to its socket."""

import os

from cortexfs.abi.errors import CtxError
from cortexfs.guard import KEY, database
from cortexfs.service import sockets, status_files
from cortexfs.service.instance import Instance

_PATIENCE_SECONDS = 60


def _guards_anything(instance: Instance) -> bool:
    if not os.path.exists(database.path_of(instance)):
        return False
    with database.opened(instance) as kept:
        return bool(kept.rules())


def is_watching(instance: Instance) -> bool:
    return bool(status_files.read(instance.live(), KEY).get("watching"))


def wake(instance: Instance) -> None:
    """Start the watcher if this user guards anything, without waiting for it."""
    if _guards_anything(instance):
        sockets.connect(instance.socket(sockets.GUARD)).close()


def catch_up(instance: Instance) -> None:
    """Return once the watcher follows the rules as they are now, and has looked at every file."""
    if not (is_watching(instance) or _guards_anything(instance)):
        return
    with sockets.connect(instance.socket(sockets.GUARD)) as line, line.makefile("rb") as answers:
        line.settimeout(_PATIENCE_SECONDS)
        try:
            answer = answers.readline()
        except OSError:
            answer = b""
    if answer != b"ok\n":
        cause = status_files.read(instance.live(), KEY).get("failure") or "it did not answer"
        raise CtxError("ECONNREFUSED", f"the guard is not watching: {cause}", f"see {instance.log}")
