"""Check, lock and set up the state directory, which holds these entries.

- `format`: `2`. The mount runs the migrations of `abi/state_format.py` on an older one.
- `tree/`: What the mount shows. An object's logs are its `.log-of-UID` files.
- `recovered/`: What `ctx up` found written into the bare mountpoint, if anything. The user may
  delete it.
- `secrets/`: The keys of the instance's providers.
- `user/UID/secrets/`, `user/UID/mcp/`: The keys of the user's own providers; MCP servers' keys,
  OAuth tokens, homes and caches.
- `user/UID/proxy-secrets/`: The secrets of `ctx secret add`.
- `user/UID/home/`: The agents' home directories.
- `user/UID/cache/`, `user/UID/etc/`, `user/UID/separated/`, `user/UID/cached-logins/`: What agents
  wrote to package caches; the sandboxes' copy of `/etc`; which package folders share no file with a
  cache; which files of a cache hold a login. All are derived.
- `user/UID/link-targets/`: For each workspace, the files that hidden links have led to.
- `user/UID/trusted-projects/`: The bytes of each project file that the user has trusted.
- `user/UID/made-repositories/`: The repositories that agents have made inside a workspace, which do
  not take its place.
- `user/UID/left-out/`: For each agent and coding agent, the last notice of what was left out of the
  user's set-up.
- `user/UID/checkpoints/`: One SQLite database for each workspace, and the versions of large files
  that undo needs.
- `user/UID/copies/`: Each private copy: its files, its git directory, a database of its base and
  its checkpoints, and the conversations of its coding agents.
- `user/UID/snapshots/`: What the copies of a workspace share: the contents of their bases, git's
  objects, and large ignored folders.
- `user/UID/conclusions/`: What agents concluded in each private copy, which enters memory when its
  work is taken.
- `user/UID/embedding/`: The name of the embedding model's folder, and the downloaded model.
- `user/UID/guard/`: The guard's rules, saved versions and log, in SQLite.
- `user/UID/memory/`, `user/UID/tasks.json`, `user/UID/box/`, `user/UID/exec/`,
  `user/UID/size.json`, `user/UID/tidied/`: The search index; what `ctx task ls` has read; the files
  of running sandboxes; what `ctx exec` found out without settings; the size that `ctx status`
  shows; when each agent last tidied its old sessions. All are derived.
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
