"""Start the calling user's watcher and wait for it, by connecting to its socket."""

import os

from cortexfs.abi.errors import CtxError
from cortexfs.guard import KEY, database
from cortexfs.service import sockets, status_files
from cortexfs.service.instance import Instance

_TIMEOUT_SECONDS = 60


def _guards_anything(instance: Instance) -> bool:
    if not os.path.exists(database.path_of(instance)):
        return False
    with database.open_database(instance) as db:
        return bool(db.rules())


def is_watching(instance: Instance) -> bool:
    return bool(status_files.read(instance.status_folder(), KEY).get("watching"))


def wake(instance: Instance) -> None:
    """Start the watcher if this user guards anything, without waiting for it."""
    if _guards_anything(instance):
        sockets.connect(instance.socket(sockets.GUARD)).close()


def catch_up(instance: Instance) -> None:
    """Wait until the watcher has loaded the current rules and checked every file."""
    if not (is_watching(instance) or _guards_anything(instance)):
        return
    with sockets.connect(instance.socket(sockets.GUARD)) as peer, peer.makefile("rb") as answers:
        peer.settimeout(_TIMEOUT_SECONDS)
        try:
            answer = answers.readline()
        except OSError:
            answer = b""
    if answer != b"ok\n":
        failure = status_files.read(instance.status_folder(), KEY).get("failure")
        cause = failure or "it did not answer"
        raise CtxError("ECONNREFUSED", f"the guard is not watching: {cause}", f"see {instance.log}")
