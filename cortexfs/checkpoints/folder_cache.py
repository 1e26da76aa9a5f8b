"""What the last scan found in each folder, and which folders the next scan must visit.

It takes one lstat to tell that a file is unchanged, and in a large tree those are most of a scan.
So they are done first, on several cores where that is safe. The scan then skips every subtree in
which nothing has changed.
"""

import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from operator import attrgetter

import msgspec
from msgspec import Struct

from cortexfs.checkpoints.database import Tree, TreeEntry
from cortexfs.host.tree_copy import FOLDER

Stamp = tuple[int, int, int]
stamp_of = attrgetter("st_ctime_ns", "st_mtime_ns", "st_size")

_FOLDERS_FOR_A_PROCESS = 400
_MAX_PROCESSES = 8
_WITH_RULES = frozenset((b".gitignore", b".git"))


class CachedFolder(Struct, array_like=True):
    """What the last scan found in a folder."""

    stamp: Stamp | None
    files: list[bytes]
    folders: list[bytes]
    layers: bytes = b""
    """A hash of the ignore rules that applied here."""
    stamps: int = 0
    """A hash of the files' stamps, or 0 if one was too recent to trust."""
    known: bytes = b""
    """Each file's stamp and entry, decoded only if something has changed."""
    ignored: list[bytes] = []
    below: Tree = {}
    hash: bytes = b""
    ignored_files: list[bytes] = []
    large: list[bytes] = []
    stored: list[bytes] = []
    """Those of the ignored files and folders that were stored."""


# By each folder's path, which is empty or ends in a slash.
FolderCache = dict[bytes, CachedFolder]

decode_folder = msgspec.msgpack.Decoder(CachedFolder).decode
decode_known = msgspec.msgpack.Decoder(dict[bytes, tuple[Stamp, TreeEntry]]).decode


def is_settled(stamp: Stamp, now_ns: int) -> bool:
    """Whether a stamp is old enough to trust. Within one clock tick, a change may not show."""
    tick = 50_000_000 if stamp[0] % 10**9 else 3 * 10**9
    return stamp[0] < now_ns - tick


def _is_unchanged(top: int, path: bytes, record: CachedFolder) -> bool:
    """A link above the folder does no harm here: it leads to other stamps, and nothing is read."""
    try:
        fd = os.open(path.rstrip(b"/") or b".", FOLDER, dir_fd=top)
    except OSError:
        return False
    try:
        if stamp_of(os.fstat(fd)) != record.stamp:
            return False
        stamps = [stamp_of(os.lstat(name, dir_fd=fd)) for name in record.files]
        return hash(tuple(stamps)) == record.stamps
    except OSError:
        return False
    finally:
        os.close(fd)


def _check(top: int, cache: FolderCache, paths: list[bytes]) -> bytes:
    return bytes(_is_unchanged(top, path, cache[path]) for path in paths)


def _check_in_child(top: int, cache: FolderCache, paths: list[bytes]) -> tuple[int, int]:
    """Returns the child's id, and the pipe with its answer."""
    answer, writer = os.pipe()
    try:
        if not (pid := os.fork()):
            try:
                with open(writer, "wb") as pipe:
                    pipe.write(_check(top, cache, paths))
            finally:
                os._exit(0)
    except OSError:
        os.close(answer)
        raise
    finally:
        os.close(writer)
    return pid, answer


def _process_count(folders: int) -> int:
    wanted = min(folders // _FOLDERS_FOR_A_PROCESS, len(os.sched_getaffinity(0)), _MAX_PROCESSES)
    # Only a process without threads can fork safely, such as a command.
    return wanted if wanted > 1 and len(os.listdir("/proc/self/task")) == 1 else 1


def unchanged_folders(
    top: int, cache: FolderCache, touched: Collection[bytes] | None = None
) -> set[bytes]:
    """Return the cached folders whose own entries and files are as the cache has them.

    If `touched` is given, the others are taken to be, unless their stamps were too recent to keep.
    """
    if touched is not None:
        return {path for path, old in cache.items() if old.stamp and old.stamps} - set(touched)
    paths, count = list(cache), _process_count(len(cache))
    shares = [paths[number::count] for number in range(count)]
    children = []
    with suppress(OSError):  # A share that no child answers for is left to the scan.
        for share in shares[1:]:
            children.append(_check_in_child(top, cache, share))
    answers = [_check(top, cache, shares[0])]
    for pid, answer in children:
        with open(answer, "rb") as pipe, suppress(ChildProcessError):
            answers.append(pipe.read())
            os.waitpid(pid, 0)
    return {
        path
        for share, flags in zip(shares, answers, strict=False)
        for path, is_unchanged in zip(share, flags, strict=False)
        if is_unchanged
    }


def _parent(path: bytes) -> bytes:
    return path[: path.rfind(b"/", 0, -1) + 1]


def never_skipped(cache: FolderCache, paths: Iterable[bytes], ruled: set[bytes]) -> set[bytes]:
    """Return those of the folders that a scan must see even if they have not changed.

    They have ignore rules of their own, such as the `ruled` ones, or an entry that the cache says
    nothing about.
    """
    found = set()
    for path in paths:
        record, above = cache[path], cache.get(_parent(path))
        has_rules = not _WITH_RULES.isdisjoint(record.files) or b".git" in record.folders
        has_rules = has_rules or path in ruled or not above or above.layers != record.layers
        is_plain = len(record.below) == len(record.folders)
        if is_plain and record.below:
            is_plain = all(entry.kind == "folder" for entry in record.below.values())
        if has_rules or not is_plain:
            found.add(path)
    return found


def with_those_above(paths: Iterable[bytes]) -> set[bytes]:
    found = {b""}
    for path in paths:
        while path not in found:
            found.add(path)
            path = _parent(path)
    return found


class KeptCache(Struct):
    """The cache as a run's last scan has left it. Reading it would be most of a small scan."""

    version: object = None
    """What identifies the stored cache, and the rules, as they were after that scan."""
    folders: FolderCache = {}
    never_skipped: set[bytes] = set()
