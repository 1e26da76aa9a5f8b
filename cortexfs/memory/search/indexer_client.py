"""Ask the indexer process to update the index, or for the passages that are nearest in meaning.

A search must work without the indexer, so no function here raises if it is missing or slow.

An agent does not wait for a folder in which more than 300 files or 1 MiB have changed, or which
needs a scan of more than 1,000 files. It gets the handoffs, preferences and lessons, and whatever
else is indexed already. The indexer does the rest and then exits. So in a source of more than 1,000
files, an agent sees an edit one search late.
"""

import json
import os
from contextlib import suppress
from typing import Any

from cortexfs.abi.errors import CtxError
from cortexfs.host import files
from cortexfs.memory.scope import MemoryScope
from cortexfs.service.instance import Instance

# The key of the indexer's status file.
KEY = "_memory"


def model_setting(instance: Instance) -> str:
    """Return the file that names the embedding model's folder."""
    return f"{instance.private()}/embedding/folder"


def model_folder(instance: Instance) -> str:
    """Return the folder of the embedding model, or "" if search by meaning is off."""
    return os.fsdecode(files.read(model_setting(instance)) or b"").removesuffix("\n")


def request(instance: Instance, frame: dict[str, Any], seconds: float) -> dict[str, Any]:
    """Send a request, which starts the indexer if it sleeps. Return its answer, or {} if late."""
    from cortexfs.service import sockets

    path = instance.socket(sockets.INDEXER)
    with suppress(CtxError, OSError, ValueError), sockets.connect(path, timeout=0) as peer:
        peer.settimeout(max(seconds, 0.05))
        peer.sendall(json.dumps(frame).encode() + b"\n")
        if seconds:
            with peer.makefile("rb") as answers:
                return dict(json.loads(answers.readline()))
    return {}


def _update(scope: MemoryScope) -> dict[str, Any]:
    where = {"directory": scope.directory, "space": scope.space, "also": list(scope.also)}
    return {"op": "update", "everywhere": scope.everywhere} | where


def wake(scope: MemoryScope) -> None:
    """Have the indexer bring the scope's records and their vectors up to date, without waiting."""
    request(scope.instance, _update(scope), 0)


def update(scope: MemoryScope, seconds: float) -> dict[str, Any]:
    """Do as `wake`, but wait unless the work is long. The answer has `ready`, `busy`, `failure`."""
    return request(scope.instance, _update(scope), seconds)


def status(instance: Instance) -> dict[str, Any]:
    """Return what the indexer has published: `ready`, `progress` and `failure`, or {} if asleep."""
    from cortexfs.service import status_files

    return status_files.read(instance.status_folder(), KEY)


def is_ready(scope: MemoryScope, seconds: float) -> bool:
    """Return whether the model can be asked. If it is on but asleep, this wakes it."""
    if not model_folder(scope.instance):
        return False
    if seconds:
        return bool(update(scope, seconds).get("ready"))
    if not (ready := status(scope.instance).get("ready")):
        wake(scope)
    return bool(ready)
