"""Check, lock and set up the state directory, which holds these entries.

format     the version of the directory's format
tree/      what the mount shows
secrets/   the keys of the instance's providers
user/UID/  a user's persistent files that the mount does not show
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.layout import HOME_FOLDERS
from cortexfs.abi.state_format import FORMAT
from cortexfs.host import files
from cortexfs.service import status_files
from cortexfs.service.instance import Instance

STAGING = ".staging"


def read_format(state: str) -> int:
    """Return the directory's format, and refuse one that is neither current nor older.

    A directory that was never mounted has no format yet, and counts as current.
    """
    try:
        with open(f"{state}/format", errors="replace") as file:
            found = file.read().strip()
    except FileNotFoundError:
        return FORMAT
    if found not in map(str, range(1, FORMAT + 1)):
        raise invalid(
            f"{state} has format {found[:20]!r}, and this CortexFS reads format {FORMAT}",
            "upgrade CortexFS, or set CTX_STATE to another directory; nothing was changed",
        )
    return int(found)


def write_format(state: str, number: int) -> None:
    files.replace(f"{state}/format", b"%d\n" % number, durable=True, mode=0o644)


def _ensure_folder(path: str, mode: int) -> None:
    with suppress(FileExistsError):
        os.mkdir(path, 0o700)
    os.chmod(path, mode)


def as_root(instance: Instance) -> Instance:
    """Return the instance with its stored tree as its root, to read that without a mount."""
    return instance._replace(root=f"{instance.state}/tree")


def make_private(instance: Instance) -> None:
    """Create this user's folder outside the tree, as the mount would."""
    for folder in (instance.state, f"{instance.state}/user", instance.private(os.getuid())):
        os.makedirs(folder, 0o700, exist_ok=True)


@contextmanager
def locked_home(instance: Instance) -> Iterator[None]:
    """Be the tree's one writer for a moment, and have this user's home exist in it.

    Raises BlockingIOError if a mount or another command holds the lock.
    """
    make_private(instance)
    lock = status_files.acquire_lock(f"{instance.state}/lock", wait=False)
    with files.closing_fd(lock):
        if not os.path.isdir(home := (tree := as_root(instance)).home()):
            _ensure_folder(tree.root, 0o700)
            os.makedirs(home, 0o700)
            for name in HOME_FOLDERS:
                os.mkdir(f"{home}/{name}", 0o755)
        yield


def lock_state(instance: Instance) -> int:
    """Lock the state directory until this process ends, and return its format."""
    state = instance.state
    read_format(state)  # A directory that we refuse does not even get a lock file.
    os.makedirs(state, 0o700, exist_ok=True)
    try:
        status_files.acquire_lock(f"{state}/lock", wait=False)
    except BlockingIOError:
        remedy = "stop it with `ctx down`, or set CTX_STATE"
        raise invalid(f"another mount is using {state}", remedy) from None
    if not os.path.exists(f"{state}/format"):
        write_format(state, FORMAT)
    if instance.shared and os.getuid() != 0:
        raise CtxError("EPERM", "only root can serve other users", "start it without --shared")
    return read_format(state)


def open_tree(instance: Instance) -> int:
    """Prepare the locked state directory, and return a descriptor of the tree in it."""
    state = instance.state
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
