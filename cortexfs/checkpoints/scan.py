"""Take a checkpoint of a workspace.

The database caches what the last scan found in each folder. A file is read again only if its
timestamps or size have changed, so an unchanged folder costs one lstat for each file.

Of the files that git ignores, it stores those that fit a budget (`stored_choice`). The choice is
part of the rules, so all scans of one run agree on it.

An agent may be writing during the scan, so every step uses a descriptor and follows no link.
"""

import errno
import hashlib
import os
import stat
import time
from collections.abc import Callable, Collection

import msgspec

from cortexfs.abi import ignore
from cortexfs.abi.errors import CtxError
from cortexfs.abi.ignore import Layers
from cortexfs.abi.limits import MIB
from cortexfs.abi.text import decode
from cortexfs.checkpoints import large_files, stored_choice
from cortexfs.checkpoints.database import CheckpointDatabase, TreeEntry, unstored_entry
from cortexfs.checkpoints.folder_cache import (
    CachedFolder,
    KeptCache,
    Stamp,
    decode_folder,
    decode_known,
    is_settled,
    never_skipped,
    stamp_of,
    unchanged_folders,
    with_those_above,
)
from cortexfs.checkpoints.ignore_rules import Rules, outdated
from cortexfs.checkpoints.stored_choice import MAX_FILE_BYTES
from cortexfs.host.files import closing_fd, open_folder
from cortexfs.host.tree_copy import FOLDER, MAX_DEPTH

MAX_FILES = 300_000
MAX_NEW_BYTES = 2048 * MIB

# The rules inside an ignored folder, where no other rule counts.
_ALL_IGNORED: Layers = ((b"", "*"),)

Pause = Callable[[], None]


def _read(fd: int, name: bytes, limit: int) -> bytes | None:
    """Return a file's bytes, or None if it is unreadable, too large or no longer a regular file."""
    try:
        file = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=fd)
    except OSError:
        return None
    try:
        info = os.fstat(file)
        if not stat.S_ISREG(info.st_mode) or info.st_size > limit:
            return None
        # A read allocates all that it asks for, so only a changing file gets the whole limit.
        data = os.read(file, info.st_size + 1)
        if len(data) != info.st_size:
            with open(file, "rb", closefd=False) as rest:
                data = (data + rest.read(limit))[:limit]
        return data
    except OSError:
        return None
    finally:
        os.close(file)


def _safe_mode(info: os.stat_result) -> int:
    """Return the mode without another owner's set-id bits.

    A restored file belongs to us, so such a bit would make it run with our identity.
    """
    foreign = stat.S_ISUID if info.st_uid != os.geteuid() else 0
    foreign |= stat.S_ISGID if info.st_gid != os.getegid() else 0
    return stat.S_IMODE(info.st_mode) & ~foreign


def read_entry(
    fd: int, name: bytes, info: os.stat_result, store: Callable[[bytes], bytes]
) -> TreeEntry | None:
    """Describe a file or link, and pass its content to `store`. Other kinds give None."""
    is_link = stat.S_ISLNK(info.st_mode)
    if not is_link and not stat.S_ISREG(info.st_mode):
        return None
    if info.st_size > MAX_FILE_BYTES:
        return unstored_entry("large", info)
    data = os.readlink(name, dir_fd=fd) if is_link else _read(fd, name, MAX_FILE_BYTES)
    if data is None:
        return unstored_entry("unreadable", info)
    return TreeEntry("link" if is_link else "file", _safe_mode(info), store(data))


def entry_in(fd: int, name: str, store: Callable[[bytes], bytes]) -> TreeEntry | None:
    """Describe one entry of an open folder, if it is there. A folder's entry has no hash."""
    try:
        info = os.lstat(name or ".", dir_fd=fd)
        if stat.S_ISDIR(info.st_mode):
            return TreeEntry("folder", stat.S_IMODE(info.st_mode), b"")
        return read_entry(fd, os.fsencode(name), info, store) or unstored_entry("unreadable", info)
    except FileNotFoundError:
        return None


def entry_at(database: CheckpointDatabase, path: bytes, top: str = "") -> TreeEntry | None:
    """Store and describe what is at one path of the workspace, or of `top`. No link is followed."""
    *folders, name = os.fsdecode(path).split("/")
    try:
        with open_folder(None, top or database.workspace, *folders) as fd:
            return entry_in(fd, name, database.put)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except PermissionError:
        return TreeEntry("unreadable", 0, b"")


class _Scan:
    """The state of one pass over a workspace."""

    def __init__(
        self,
        database: CheckpointDatabase,
        rules: Rules | None,
        skipped: Collection[str],
        pause: Pause,
        kept: KeptCache | None = None,
    ) -> None:
        self.database = database
        self.frozen = rules is not None
        self.rules = rules or database.outer_rules(b"") or Rules()
        self._pause = pause
        self._root = os.fsencode(database.workspace.rstrip("/") + "/")
        self._skipped = {os.fsencode(path) for path in skipped} | {self._root + b".git"}
        if kept:
            self._cache = kept.folders
        else:
            rows = database.db.execute("select path, record from folders")
            self._cache = {path: decode_folder(record) for path, record in rows}
        self._ruled: set[bytes] = set()
        self._never_skipped = kept.never_skipped if kept else None
        self._unchanged: set[bytes] = set()
        self._visited: set[bytes] = set()
        self._tracked: set[bytes] = set()
        if not self.frozen and database.stores_ignored:  # The last choice most often still holds.
            self.rules.stored = {
                path: old.stored for path, old in self._cache.items() if old.stored
            }
        self._scanned = dict(self._cache)
        self.met: set[bytes] = set()
        """The folders that the scan has entered."""
        # A record that was cached without its ignored and large files must not be used.
        self._salt = b"stores ignored" if database.stores_ignored else b""
        self._track(b"", self.rules.tracked)
        self._started = time.time_ns()
        self._files = self._bytes = 0

    def _track(self, top: bytes, paths: list[bytes]) -> None:
        """Note the paths that a repository tracks in spite of a rule, and their folders."""
        for path in (top + path for path in paths):
            slashes = (at + 1 for at, byte in enumerate(path) if byte == ord("/"))
            self._tracked.update(path[:end] for end in (len(path), *slashes))
        self._salt = hashlib.sha256(self._salt + b"\0".join(paths)).digest()

    def _is_settled(self, stamp: Stamp) -> bool:
        return is_settled(stamp, self._started)

    def _listing(self, fd: int, old: CachedFolder | None) -> CachedFolder:
        stamp = stamp_of(os.fstat(fd))
        if old and old.stamp == stamp:
            return CachedFolder(stamp, old.files, old.folders)
        record = CachedFolder(stamp if self._is_settled(stamp) else None, [], [])
        for entry in os.scandir(fd):
            is_folder = entry.is_dir(follow_symlinks=False)
            (record.folders if is_folder else record.files).append(os.fsencode(entry.name))
        return record

    def _layers(self, fd: int, path: bytes, record: CachedFolder, layers: Layers) -> Layers:
        if layers is _ALL_IGNORED:
            return layers
        if b".git" in path.split(b"/"):
            return ()
        is_nested = path and b".git" in (*record.files, *record.folders)
        if is_nested and not self.frozen and (nested := self.database.outer_rules(path)):
            self.rules.nested[path] = nested.outside, nested.tracked
        if path in self.rules.nested:  # The rules around a nested repository do not apply in it.
            outside, tracked = self.rules.nested[path]
            layers = ((path, outside),)
            self._track(path, tracked)
        if not self.frozen and b".gitignore" in record.files:
            data = _read(fd, b".gitignore", MIB) or b""
            self.rules.files[path] = decode(data)
        return (*layers, (path, text)) if (text := self.rules.files.get(path)) else layers

    def _ignored(self, layers: Layers, path: bytes) -> bool:
        if layers is _ALL_IGNORED:
            return True
        if (is_ignored := self.database.is_ignored(path.rstrip(b"/"))) is not None:
            return is_ignored
        return path not in self._tracked and ignore.is_ignored(layers, path)

    def _store(self, data: bytes) -> bytes:
        self._pause()
        size = self._bytes + len(data)
        if size > MAX_NEW_BYTES and self.database.is_limited:
            raise CtxError("EFBIG", f"it has over {MAX_NEW_BYTES // MIB} MiB to store")
        self._bytes = size
        return self.database.put(data)

    def _store_ignored(self, data: bytes) -> bytes:
        self._pause()
        return self.database.put(data)

    def _entry(
        self, fd: int, name: bytes, info: os.stat_result, is_ignored: bool, is_chosen: bool
    ) -> TreeEntry | None:
        if not is_ignored:
            return read_entry(fd, name, info, self._store)
        if is_chosen:
            return read_entry(fd, name, info, self._store_ignored)
        if stat.S_ISLNK(info.st_mode) or stat.S_ISREG(info.st_mode):
            return unstored_entry("ignored", info)
        return None

    def _scan_files(
        self, fd: int, path: bytes, record: CachedFolder, old: CachedFolder | None, layers: Layers
    ) -> None:
        """Fill in `known` and `stamps`, reading only the files that have changed."""
        before = decode_known(old.known) if old and old.layers == record.layers else {}
        known, stamps, chosen = {}, [], set(record.stored)
        was_ignored = set(old.ignored_files) if old else set()
        for name in record.files:
            try:
                info = os.lstat(name, dir_fd=fd)
                stamps.append(stamp := stamp_of(info))
                if name in before and before[name][0] == stamp:
                    known[name] = before[name]
                    if name in was_ignored:
                        record.ignored_files.append(name)
                elif self._root + path + name not in self._skipped:
                    if is_ignored := self._ignored(layers, path + name):
                        record.ignored_files.append(name)
                    if entry := self._entry(fd, name, info, is_ignored, name in chosen):
                        known[name] = stamp if self._is_settled(stamp) else (0, 0, 0), entry
            except OSError as error:
                if error.errno not in (errno.ENOENT, errno.EINVAL):
                    raise
        record.large = [name for name, (_, entry) in known.items() if entry.kind == "large"]
        record.known = msgspec.msgpack.encode(known)
        record.stamps = hash(tuple(stamps)) if all(map(self._is_settled, stamps)) else 0

    def _can_skip(self, path: bytes, name: bytes, record: CachedFolder, old: CachedFolder) -> bool:
        """Whether nothing has changed at or below a subfolder, and the same rules apply to it."""
        inner = path + name + b"/"
        if inner in self._visited or inner not in self._unchanged or name in record.ignored:
            return False
        cached, entry = self._cache[inner], old.below.get(name)
        return cached.layers == record.layers and bool(entry and entry.hash == cached.hash)

    def _subfolder(
        self, fd: int, path: bytes, name: bytes, layers: Layers, ignored: bool
    ) -> TreeEntry:
        info = os.lstat(name, dir_fd=fd)
        if ignored:
            if name not in self.rules.stored.get(path, ()):
                return unstored_entry("ignored", info)
            layers = _ALL_IGNORED
        if path.count(b"/") > MAX_DEPTH or not os.access(name, os.R_OK | os.X_OK, dir_fd=fd):
            return unstored_entry("unreadable", info)
        with closing_fd(os.open(name, FOLDER, dir_fd=fd)) as inner:
            digest = self.folder(inner, path + name + b"/", layers)
        return TreeEntry("folder", stat.S_IMODE(info.st_mode), digest)

    def folder(self, fd: int, path: bytes, layers: Layers) -> bytes:
        """Store the tree at `path`, which is empty or ends in a slash, and return its hash."""
        old = self._cache.get(path)
        record = self._listing(fd, old)
        if layers is not _ALL_IGNORED:
            self._files += len(record.files)
        if self._files > MAX_FILES and self.database.is_limited:
            raise CtxError("EFBIG", f"it has over {MAX_FILES} files that git would not ignore")
        layers = self._layers(fd, path, record, layers)
        record.stored = self.rules.stored.get(path, [])
        in_force = (layers, path, record.stored) if record.stored else layers
        record.layers = hashlib.sha256(repr(in_force).encode() + self._salt).digest()
        if (
            old
            and path in self._unchanged
            and (old.layers, old.stamp) == (record.layers, record.stamp)
        ):
            record.known, record.stamps = old.known, old.stamps
            record.ignored_files, record.large = old.ignored_files, old.large
        else:
            self._scan_files(fd, path, record, old, layers)
        if old and (old.layers, old.folders) == (record.layers, record.folders):
            record.ignored = old.ignored
        else:
            record.ignored = [n for n in record.folders if self._ignored(layers, path + n + b"/")]
        record.below = {}
        for name in record.folders:
            if self._root + path + name in self._skipped:
                continue
            if old and self._can_skip(path, name, record, old):
                record.below[name] = old.below[name]
            else:
                try:
                    entry = self._subfolder(fd, path, name, layers, name in record.ignored)
                    record.below[name] = entry
                except (FileNotFoundError, NotADirectoryError):
                    record.stamp = None
        if old and (old.known, old.below) == (record.known, record.below):
            record.hash = old.hash
        else:
            files = {name: entry for name, (_, entry) in decode_known(record.known).items()}
            record.hash = self.database.put_tree(files | record.below)
        self._scanned[path] = record
        self.met.add(path)
        if record != old:
            row = path, msgspec.msgpack.encode(record)
            self.database.db.execute("insert or replace into folders values (?, ?)", row)
        return record.hash

    def workspace(self, touched: Collection[bytes] | None = None) -> bytes:
        with closing_fd(os.open(self.database.workspace, FOLDER)) as fd:
            self._unchanged = unchanged_folders(fd, self._cache, touched)
            self._ruled = {*self.rules.files, *self.rules.nested, *self.rules.stored}
            if self._never_skipped is None:
                self._never_skipped = never_skipped(self._cache, self._cache, self._ruled)
            changed = self._cache.keys() - self._unchanged
            self._visited = with_those_above(changed | self._never_skipped)
            return self.folder(fd, b"", ((b"", self.rules.outside),) if self.rules.outside else ())

    def keep(self, kept: KeptCache, rules: bytes) -> None:
        """Leave the cache for the next scan with these rules."""
        kept.version, kept.folders = (rules, self.database.folders_version()), self._scanned
        kept.never_skipped = (self._never_skipped or set()) - self.met
        kept.never_skipped |= never_skipped(self._scanned, self.met, self._ruled)

    def choose(self) -> stored_choice.Choice:
        """Return what fits the budget, of the ignored and large files that this scan has met."""
        return stored_choice.choose(self.database, self._scanned, self._skipped)


def _store_chosen(
    walk: _Scan, root: bytes, skipped: Collection[str], pause: Pause
) -> tuple[bytes, Rules]:
    """Store the ignored and large files that fit the budget. Returns the tree and its rules."""
    choice = walk.choose()
    rules = msgspec.structs.replace(walk.rules, stored=choice.ignored, unlisted=choice.unlisted)
    # The cache also has the choices for folders that are gone.
    met = {path: names for path, names in walk.rules.stored.items() if path in walk.met}
    if choice.ignored != met:
        root = _Scan(walk.database, rules, skipped, pause).workspace()
    large_files.keep_present(walk.database, choice.large)
    return root, rules


def scan_and_choose_again(
    database: CheckpointDatabase, rules: bytes, skipped: Collection[str]
) -> tuple[bytes, bytes]:
    """Scan with an earlier scan's rules, but also store the ignored and large files made since."""
    frozen = msgspec.msgpack.decode(database.get(rules), type=Rules)
    walk = _Scan(database, frozen, skipped, lambda: None)
    root = walk.workspace()
    choice = walk.choose()
    # What the run has deleted must stay among the chosen, which tell what is ignored.
    stored = dict(frozen.stored)
    for path, names in choice.ignored.items():
        stored[path] = sorted({*names, *stored.get(path, ())})
    wider = msgspec.structs.replace(frozen, stored=stored, unlisted=choice.unlisted)
    if stored != frozen.stored:
        root = _Scan(database, wider, skipped, lambda: None).workspace()
    large_files.keep_present(database, choice.large)
    return root, database.put(msgspec.msgpack.encode(wider))


def scan(
    database: CheckpointDatabase,
    rules: bytes | None,
    skipped: Collection[str],
    pause: Pause = lambda: None,
    touched: Collection[bytes] | None = None,
    kept: KeptCache | None = None,
) -> tuple[bytes, bytes]:
    """Take a checkpoint, and return the hashes of its tree and of the ignore rules that it used.

    Pass an earlier scan's `rules` hash to use the same rules. `pause` may raise to cancel the scan.
    If `touched` is given, no other folder has changed since a scan with those rules. A caller
    that scans often with the same rules passes the same `kept` each time.
    """
    frozen = msgspec.msgpack.decode(database.get(rules), type=Rules) if rules else None
    is_kept = kept is not None and kept.version == (rules, database.folders_version())
    walk = _Scan(database, frozen, skipped, pause, kept if is_kept else None)
    root = walk.workspace(touched)
    if kept is not None and rules:
        walk.keep(kept, rules)
    if not frozen and outdated(database.workspace, walk.rules):
        root = (walk := _Scan(database, None, skipped, pause)).workspace()
    if rules:
        return root, rules
    used = walk.rules
    if database.stores_ignored:
        root, used = _store_chosen(walk, root, skipped, pause)
    return root, database.put(msgspec.msgpack.encode(used))
