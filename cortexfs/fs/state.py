"""Check, lock and set up the state directory, which holds these entries.

format     the version of the directory's format
tree/      what the mount shows
secrets/   the keys of the instance's providers
user/UID/  a user's persistent files that the mount does not show
"""

import os
from contextlib import suppress

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.host import files
from cortexfs.service import status_files
from cortexfs.service.instance import Instance

FORMAT = 1
STAGING = ".staging"


def _check_format(state: str) -> None:
    try:
        with open(f"{state}/format", errors="replace") as file:
            found = file.read().strip()
    except FileNotFoundError:
        return
    if found != str(FORMAT):
        raise invalid(
            f"{state} has format {found[:20]!r}, and this CortexFS reads format {FORMAT}",
            "upgrade CortexFS, or set CTX_STATE to another directory; nothing was changed",
        )


def _ensure_folder(path: str, mode: int) -> None:
    with suppress(FileExistsError):
        os.mkdir(path, 0o700)
    os.chmod(path, mode)


def open_tree(instance: Instance) -> int:
    """Prepare and lock the state directory, and return a descriptor of the tree in it."""
    state = instance.state
    _check_format(state)
    os.makedirs(state, 0o700, exist_ok=True)
    try:
        status_files.acquire_lock(f"{state}/lock", wait=False)
    except BlockingIOError:
        remedy = "stop it with `ctx down`, or set CTX_STATE"
        raise invalid(f"another mount is using {state}", remedy) from None
    if not os.path.exists(f"{state}/format"):
        files.replace(f"{state}/format", b"%d\n" % FORMAT, durable=True, mode=0o644)
    if instance.shared and os.getuid() != 0:
        raise CtxError("EPERM", "only root can serve other users", "start it without --shared")
    traversable = 0o711 if instance.shared else 0o700
    everyone = 0o1777 if instance.shared else 0o755
    # tree/ stays 0700, because direct access would bypass the mount's checks.
    for name, mode in (("", traversable), ("user", traversable), ("tree", 0o700)):
        _ensure_folder(f"{state}/{name}", mode)
    for name in (STAGING, "bin", "model", "tool", "home"):
        _ensure_folder(f"{state}/tree/{name}", 0o755)
    for name in ("agent", "shared"):
        _ensure_folder(f"{state}/tree/{name}", everyone)
    for name in os.listdir(f"{state}/tree/{STAGING}"):
        os.unlink(f"{state}/tree/{STAGING}/{name}")
    return os.open(f"{state}/tree", os.O_PATH | os.O_DIRECTORY)
