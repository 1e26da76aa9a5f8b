"""Where a session's private copy is stored, and what an agent sees at each path of it.

user/UID/copies/ID/
    copy.json        a `WorkspaceCopy`
    checkpoints.db   its runs, and its `CopyRecord`
    frozen           until it has its source files, the `FrozenStart` that they come from
    summary          what waits in it, for lists; see also `marks`
    tree/            the source files and the small ignored ones
    git/             its git directory, which the sandbox shows as tree/.git
    companions       the names after `ID` of the copies of further repositories
user/UID/snapshots/WORKSPACE/
    base.db          the contents of the bases of that workspace's copies
    ID/              a large ignored folder, or git's objects, which those copies share

The git directory lies apart so that an editor or a prompt that opens `tree` on the host does not
obey a config that the agent has written.
"""

import fcntl
import os
import shlex
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

import msgspec

from cortexfs.abi.errors import CtxError
from cortexfs.abi.names import check_name, fnv1a, socket_key
from cortexfs.abi.paths import within
from cortexfs.copies import marks
from cortexfs.host import files
from cortexfs.host.git_folders import git_folders
from cortexfs.host.tree_copy import OPAQUE
from cortexfs.host.trees import remove_tree
from cortexfs.service.instance import Instance

_MAX_LINKS = 40
_RELEASE_SECONDS = 20
# Each sandbox shares the first. The second belongs to the process that has the overlay mounted.
_USE_LOCK, MOUNT_LOCK = marks.USE_LOCK, "mount.lock"


def is_whiteout(info: os.stat_result) -> bool:
    """Whether an entry of the copy's folder stands for a deleted file of a snapshot."""
    return stat.S_ISCHR(info.st_mode) and not info.st_rdev


def is_opaque(folder: str) -> bool:
    """Whether a folder of the copy hides the snapshot's, instead of merging with it."""
    with suppress(OSError):
        return os.getxattr(folder, OPAQUE, follow_symlinks=False) == b"y"
    return False


def _lstat(path: str) -> os.stat_result | None:
    with suppress(OSError):
        return os.lstat(path)
    return None


def renamed_git_folders(workspace: str) -> list[str]:
    """Return the workspace's git directory if it lies inside under another name, such as `.bare`.

    A copy's folder must not get it as source, since its config may hold a credential.
    """
    return [
        folder
        for folder in git_folders(workspace)
        if within(folder, workspace)
        and folder != f"{workspace}/.git"
        and os.path.isdir(f"{folder}/objects")
    ]


def copies_folder(instance: Instance) -> str:
    return os.path.realpath(f"{instance.private()}/copies")


def _temp_prefix(agent: str) -> str:
    key = socket_key(f"agent/{agent}")
    return f"temp-{key if len(key) <= 16 else fnv1a(key)}-"  # An id must fit in a name.


def new_id(agent: str, *, is_temp: bool = False) -> str:
    return (_temp_prefix(agent) if is_temp else "") + f"{time.time_ns():x}{os.urandom(2).hex()}"


class SharedFolder(msgspec.Struct, frozen=True):
    """A folder, or one large file, that a copy takes from a snapshot."""

    path: bytes
    snapshot: str


class StartingCommit(msgspec.Struct):
    """The commit at which a copy starts, instead of the working tree."""

    name: str
    """What the user has called it."""
    commit: str
    branch: str
    """The full name of the branch, if that is what the user named."""


class WorkspaceCopy(msgspec.Struct):
    """One copy, as `copy.json` describes it. It lasts as long as its session.

    Its files are made when a run first needs them, and again after a discard.
    """

    workspace: str
    agent: str
    session: str
    is_flat: bool
    """Whether the shared folders are copied into its folder, and not mounted below it."""
    start: StartingCommit | None = None
    shared: list[SharedFolder] = []
    object_stores: list[list[SharedFolder]] = []
    """git's objects as of the start and of each sync, by their paths in the git directory."""
    git_at: str = ""
    """Where the user's git directory is, or "" if the workspace is not a repository's top."""
    folder: str = ""
    owner: str = ""
    """For the copy of a further repository, the workspace of its session. See `companions`."""

    @classmethod
    def at(cls, folder: str) -> "WorkspaceCopy":
        try:
            with open(f"{folder}/copy.json", "rb") as file:
                copy = msgspec.json.decode(file.read(), type=cls)
        except msgspec.ValidationError:
            cause = "the session's private copy was stored by another version of CortexFS"
            raise CtxError("ENXIO", cause, "run `ctx down`, and then `ctx up`") from None
        except (FileNotFoundError, NotADirectoryError, msgspec.DecodeError):
            cause = "the private copy that this session worked in is gone"
            raise CtxError("ENOENT", cause, "name a new session") from None
        copy.folder = folder
        return copy

    @classmethod
    def load(cls, instance: Instance, copy_id: str) -> "WorkspaceCopy":
        return cls.at(f"{copies_folder(instance)}/{check_name(copy_id, 'copy')}")

    def save(self) -> None:
        os.makedirs(self.folder, 0o700, exist_ok=True)
        data = msgspec.json.encode(msgspec.structs.replace(self, folder=""))
        files.replace(f"{self.folder}/copy.json", data, durable=True)

    @property
    def id(self) -> str:
        return os.path.basename(self.folder)

    @property
    def prefix(self) -> str:
        """What stands before its files' paths, to name them from the session's workspace."""
        return f"{os.path.relpath(self.workspace, self.owner)}/" if self.owner else ""

    def companions(self) -> "list[WorkspaceCopy]":
        """Return the copies of its session's further repositories."""
        found = []
        for name in marks.companions(self.folder):
            with suppress(FileNotFoundError):
                os.stat(f"{self.folder}{name}/copy.json")
                found.append(WorkspaceCopy.at(self.folder + name))
        return sorted(found, key=lambda copy: copy.workspace)

    def with_companions(self) -> "list[WorkspaceCopy]":
        """Return this copy, and then those of its companions that have their files."""
        return [self, *(other for other in self.companions() if other.is_made)]

    def new_companion(self, repository: str) -> "WorkspaceCopy":
        marks.add_companion(self.folder, name := f"+{fnv1a(repository)}")
        return WorkspaceCopy(
            repository,
            self.agent,
            self.session,
            True,
            folder=self.folder + name,
            owner=self.workspace,
        )

    @property
    def is_temp(self) -> bool:
        return self.id.startswith("temp-")

    @property
    def database(self) -> str:
        return f"{self.folder}/checkpoints.db"

    @property
    def is_made(self) -> bool:
        """Whether it has its files. The database gets its name last, and is removed first."""
        return os.path.exists(self.database)

    @property
    def frozen_start(self) -> str:
        return f"{self.folder}/frozen"

    @property
    def has_start(self) -> bool:
        """Whether its starting point is fixed: it has its files, or is frozen."""
        return os.path.exists(self.frozen_start) or self.is_made

    @property
    def is_dropped(self) -> bool:
        return marks.has(self.folder, marks.DROPPED)

    def check_kept(self) -> None:
        if self.is_dropped and not marks.is_expired(self.folder):
            remedy = f"have it back: ctx task restore {self.agent}/{self.session}"
            raise CtxError("ENOENT", f"the work of {self.session} was dropped", remedy)

    @property
    def tree(self) -> str:
        return f"{self.folder}/tree"

    @property
    def git(self) -> str:
        return f"{self.folder}/git"

    @property
    def snapshots(self) -> str:
        """The folder of what all copies of its workspace share."""
        return os.path.normpath(f"{self.folder}/../../snapshots/{fnv1a(self.workspace)}")

    def top_of_snapshot(self, shared: SharedFolder) -> str:
        """Return the folder below which a snapshot has its files, at their relative paths."""
        return f"{self.snapshots}/{shared.snapshot}/files"

    @property
    def lower_layers(self) -> list[str]:
        """The folders that an overlay must show beneath `tree`. With none, no overlay is needed."""
        return [] if self.is_flat else list(map(self.top_of_snapshot, self.shared))

    def command(self, verb: str) -> str:
        which = (
            f" --repository {shlex.quote(self.workspace)}" if self.owner and verb == "path" else ""
        )
        return f"ctx agent {verb} {self.agent} -s {shlex.quote(self.session)}{which}"

    def _lower_top(self, relative: str) -> str | None:
        if self.is_flat:
            return None
        for shared in self.shared:
            top = self.top_of_snapshot(shared)
            if within(relative, os.fsdecode(shared.path)) and os.path.lexists(f"{top}/{relative}"):
                return top
        return None

    def top_of(self, relative: str) -> str | None:
        """Return which of `tree` and the lower layers shows this path, if any does."""
        here, is_hidden = self.tree, False
        for name in relative.split("/"):
            if not (info := _lstat(here := f"{here}/{name}")):
                return None if is_hidden else self._lower_top(relative)
            if not stat.S_ISDIR(info.st_mode):
                is_last = here == f"{self.tree}/{relative}"
                return self.tree if is_last and not is_whiteout(info) else None
            is_hidden = is_hidden or is_opaque(here)
        return self.tree

    def resolve(self, relative: str) -> tuple[str, str] | None:
        """Follow links as the agent would. Returns the tree and path where they end, if inside."""
        pending, done, links = relative.split("/")[::-1], "", 0
        while pending:
            done = os.path.normpath(os.path.join(done, pending.pop()))
            if done.split("/")[0] == ".." or not (top := self.top_of(done)) or links > _MAX_LINKS:
                return None
            if os.path.islink(f"{top}/{done}"):
                above = f"{self.workspace}/{os.path.dirname(done)}"
                target = os.path.normpath(os.path.join(above, os.readlink(f"{top}/{done}")))
                if not within(target, self.workspace):
                    return None
                pending += os.path.relpath(target, self.workspace).split("/")[::-1]
                done, links = "", links + 1
        return (top, done) if (top := self.top_of(done)) else None

    def stored_at(self, path: str) -> str:
        """Return where the copy has what the agent finds at a host path, or "" if it has nothing.

        A path outside the workspace is returned as it is.
        """
        if not within(path, self.workspace):
            return path
        place = self.resolve(os.path.relpath(path, self.workspace))
        return os.path.normpath("/".join(place)) if place else ""

    def hold(self) -> BinaryIO:
        """Mark the copy as shown by a sandbox, until the returned file is closed."""
        lock = open(f"{self.folder}/{_USE_LOCK}", "wb")  # noqa: SIM115
        fcntl.flock(lock, fcntl.LOCK_SH)
        marks.note_change(self.folder)
        return lock

    def _wait_for(self, lock: BinaryIO, deadline: float) -> None:
        while True:
            with suppress(BlockingIOError):
                return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if time.monotonic() > deadline:
                cause = f"a sandbox is still using the copy of {self.agent}/{self.session}"
                raise CtxError("EBUSY", cause, f"stop it: {self.command('stop')}")
            time.sleep(0.02)

    @contextmanager
    def unused(self) -> Iterator[None]:
        """Keep every sandbox out. One that has just ended gets time to let go."""
        deadline = time.monotonic() + _RELEASE_SECONDS
        with (
            files.locked(self.folder),
            open(f"{self.folder}/{_USE_LOCK}", "wb") as use,
            open(f"{self.folder}/{MOUNT_LOCK}", "wb") as mount,
        ):
            self._wait_for(use, deadline)
            self._wait_for(mount, deadline)
            yield

    def remove_files(self) -> None:
        """Remove all but `copy.json`. This needs no free space. No sandbox may be using it."""
        files.remove_if_exists(self.frozen_start)
        files.remove_if_exists(self.database)
        for name in os.listdir(self.folder):
            if name not in ("copy.json", _USE_LOCK, MOUNT_LOCK, marks.COMPANIONS):
                remove_tree(f"{self.folder}/{name}")
        marks.note_change(self.folder)


def copies_in(folder: str, prefix: str = "") -> list[WorkspaceCopy]:
    """Return the copies in a user's folder of copies, newest first."""
    found = []
    for name in reversed(files.visible_names(folder)):
        if name.startswith(prefix):
            try:
                found.append(WorkspaceCopy.at(f"{folder}/{name}"))
            except CtxError as error:
                if error.code != "ENOENT":
                    raise
    return found


def all_copies(instance: Instance) -> list[WorkspaceCopy]:
    """Return the copies of sessions' workspaces."""
    return [copy for copy in copies_in(copies_folder(instance)) if not copy.owner]


def by_session(instance: Instance, agent: str) -> dict[str, WorkspaceCopy]:
    own = (copy for copy in all_copies(instance) if copy.agent == agent and not copy.is_temp)
    return {copy.session: copy for copy in reversed(list(own))}


def temp_copies(instance: Instance, agent: str) -> list[WorkspaceCopy]:
    """Return the copies of an agent's temp sessions, which end with its runtime."""
    return copies_in(copies_folder(instance), _temp_prefix(agent))
