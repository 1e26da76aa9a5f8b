"""The folder that holds an agent's sessions, with its index, and the choice of a default one."""

import errno
import itertools
import math
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.names import check_name, cwd_key, is_name
from cortexfs.abi.paths import upwards, within
from cortexfs.abi.session_layout import INDEX, sessions_folder
from cortexfs.agents.sessions.session import Session
from cortexfs.agents.sessions.storage import DiskFiles
from cortexfs.client.object_folders import own_uid
from cortexfs.host import files
from cortexfs.service.instance import Instance


def fresh_name() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"


class _SpaceFiles(DiskFiles):
    """The files of a shared session. Any member can replace a folder by a link at any moment."""

    def _open(self, name: str, flags: int) -> int:
        folder, name = os.path.split(f"{self.folder}/{name}")
        at = os.open(folder, os.O_PATH)
        try:
            if os.readlink(f"/proc/self/fd/{at}") != folder:
                raise OSError(errno.ELOOP, "it leads through a symlink, out of its space", folder)
            return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o644, dir_fd=at)
        finally:
            os.close(at)

    def value(self, name: str) -> bytes:
        return self.read(name)  # A stat would follow a link.

    def put(self, name: str, data: bytes) -> None:
        self._before_write()
        files.write(f"{self.folder}/{name}", data, durable=False)


class SessionDirectory:
    """The folder of one agent's sessions, for one user or one shared space. It keeps no state.

    Its `index/` folder holds the order of use (`list`), and the default session overall
    (`current`) and for each workspace (`by-cwd/`).
    """

    def __init__(self, folder: str, files: type[DiskFiles] = DiskFiles, agent: str = "") -> None:
        self.folder = folder
        self._agent = agent
        self._files = files

    @classmethod
    def of(cls, instance: Instance, agent: str, space: str = "") -> "SessionDirectory":
        """Return an agent's directory or, with no agent, that of the chats with bare models.

        Those chats belong to no single model, so that they continue when `main` is changed.
        """
        base = instance.home(own_uid(instance, agent) if agent else None)
        if space:
            base = f"{instance.root}/shared/{check_name(space, 'space')}"
            if not os.path.isdir(base):
                raise CtxError("ENOENT", f"there is no space {space}", f"ctx shared new {space}")
        folder = f"{base}/{sessions_folder(agent)}"
        if space and os.path.realpath(folder) != folder:
            raise invalid(f"{folder} leads through a symlink, out of its space")
        return cls(folder, _SpaceFiles if space else DiskFiles, agent)

    def session(self, name: str) -> Session:
        return Session(name, self._files(f"{self.folder}/{check_name(name, 'session')}"))

    def existing(self, name: str) -> Session:
        session = self.session(name)
        if not session.exists():
            remedy = f"list them: ctx agent sessions {self._agent}" if self._agent else ""
            raise CtxError("ENOENT", f"there is no session {name}", remedy)
        return session

    def _indexed(self, name: str) -> list[str]:
        text = self._files(f"{self.folder}/{INDEX}").read(name).decode(errors="replace")
        return [word for word in text.split() if is_name(word) and word != INDEX]

    def _listed(self) -> list[str]:
        return self._files(f"{self.folder}/{INDEX}").read("list").decode(errors="replace").split()

    def _in_order(self, names: set[str]) -> list[str]:
        """Sort names by the index. Those that it lacks come last."""
        listed = dict.fromkeys(name for name in self._listed() if name in names)
        return [*listed, *sorted(names - listed.keys(), reverse=True)]

    def names(self) -> list[str]:
        """Return the sessions, newest first. The folders say which exist."""
        with suppress(FileNotFoundError):
            return self._in_order(set(filter(is_name, os.listdir(self.folder))) - {INDEX})
        return []

    def newest_first(self, since: float = -math.inf) -> Iterator[str]:
        """Yield the sessions, for a caller that may need only the first few.

        Listing a large folder is slow, so that is left until the index has run out. The rest of the
        index is skipped from the first session that was last used before `since`.
        """
        listed = dict.fromkeys([INDEX, *self._listed()])
        for name in filter(is_name, itertools.islice(listed, 1, None)):
            try:
                is_recent = os.lstat(f"{self.folder}/{name}").st_mtime >= since
            except (FileNotFoundError, NotADirectoryError):
                continue
            if is_recent:
                yield name
                continue
            # A restored session may be missing from the index. A folder's link count is two
            # more than its subfolders, and where it is not kept we list the folder anyway.
            if os.stat(self.folder).st_nlink == len(listed) + 2:
                return
            break
        yield from (name for name in self.names() if name not in listed)

    async def note(self, name: str, workspace: str, *, default: bool) -> None:
        """Record that a session was used."""
        index = self._files(f"{self.folder}/{INDEX}")
        line = f"{name}\n".encode()
        async with index.locked():
            if not (listed := index.read("list")).startswith(line):
                with suppress(OSError):  # `newest_first` relies on the folder's time.
                    os.utime(f"{self.folder}/{name}", follow_symlinks=False)
                others = (b"\n" + listed).replace(b"\n" + line, b"\n")
                index.put("list", line + others[1:])
            if default:
                index.put("current", line)
            if default and workspace:
                index.put(f"by-cwd/{cwd_key(workspace)}", line)

    async def remove(self, name: str) -> None:
        """Remove a session. Its line in `list` is harmless, and `tidy_index` drops it."""
        import shutil  # It loads three compressors, which a reader should not wait for.

        session = self.existing(name)
        index = self._files(f"{self.folder}/{INDEX}")
        async with session.files.locked(), index.locked():
            pointers = ("current", f"by-cwd/{cwd_key(session.get('workspace'))}")
            shutil.rmtree(session.files.folder)
            for pointer in pointers:
                if self._indexed(pointer) == [name]:
                    os.unlink(f"{index.folder}/{pointer}")

    async def tidy_index(self) -> None:
        index = self._files(f"{self.folder}/{INDEX}")
        async with index.locked():
            # Adding a session that the index lacks would hide it behind older ones.
            listed = set(self._listed())
            index.put("list", "".join(f"{n}\n" for n in self.names() if n in listed).encode())

    def _holding(self, directory: str, names: Iterable[str]) -> Iterator[str]:
        for name in names:
            workspace = self.session(name).get("workspace")
            if workspace and within(directory, workspace):
                yield name

    def in_directory(self, directory: str) -> Iterator[str]:
        """Yield the sessions whose workspace holds `directory`, newest first."""
        return self._holding(directory, self.newest_first())

    def default_in(self, directory: str) -> str | None:
        """Return the latest session in `directory` that the user started or named."""
        keys = map(cwd_key, upwards(os.path.normpath(directory)))
        pointed = {name for key in keys for name in self._indexed(f"by-cwd/{key}")}
        return next(self._holding(directory, self._in_order(pointed)), None) if pointed else None

    def to_send(self, directory: str) -> str:
        """Return the session that `ctx send` uses. It is never one of another project."""
        unused = "default" if not self.session("default").exists() else fresh_name()
        return self.default_in(directory) or unused

    def to_read(self, directory: str) -> Session:
        """Return the session that a command reads: the default here, else any here, else any."""
        current = (name for name in self._indexed("current") if self.session(name).exists())
        name = self.default_in(directory) or next(self.in_directory(directory), None)
        if not (name := name or next(itertools.chain(current, self.newest_first()), None)):
            remedy = f"start one: ctx send {self._agent} TASK" if self._agent else ""
            raise CtxError("ENOENT", "there is no session yet", remedy)
        return self.session(name)
