"""What has changed in a copy since its base, and which of that waits for the user."""

import hashlib
import os
import re
from contextlib import suppress
from typing import NamedTuple

import msgspec

from cortexfs.abi.errors import CtxError
from cortexfs.abi.mounts import PLACEHOLDER
from cortexfs.abi.paths import within
from cortexfs.checkpoints import patch
from cortexfs.checkpoints.database import Change, TreeEntry
from cortexfs.checkpoints.differences import ancestors, between, is_folder
from cortexfs.checkpoints.scan import entry_at, scan
from cortexfs.copies import repository
from cortexfs.copies.ignored import IgnoredFiles, with_contents
from cortexfs.copies.record import CopyDatabase, UnfinishedSync
from cortexfs.copies.store import renamed_git_folders
from cortexfs.host import files, linux

_REPOSITORY = "a git directory"
_UNREADABLE = "unreadable"
_MASKED = "a copy of a hidden file's placeholder"
# Any name that git, on some file system, takes for its own folder.
_GIT = re.compile(rb"(?:^|/)(?:\.git|git~1)[. ]*(?=/|$)", re.IGNORECASE)
_MARKER = re.compile(rb"^(?:<{7,}|>{7,}) (?:agent|yours)\b", re.MULTILINE)


def git_folder_of(path: bytes) -> bytes:
    """Return the git directory that a path is or lies in, or an empty path."""
    found = _GIT.search(path)
    return path[: found.end()] if found else b""


def _is_placeholder(data: bytes) -> bool:
    """A tracked file's placeholder is cut or padded to that file's size."""
    placeholder, start = PLACEHOLDER.encode(), data[: len(PLACEHOLDER)]
    return start == placeholder or (len(start) > 2 and placeholder.startswith(data))


def _without_set_id(entry: TreeEntry | None) -> TreeEntry | None:
    return entry and entry._replace(mode=entry.mode & 0o777)


def source_changes(db: CopyDatabase, old: bytes, new: bytes) -> list[Change]:
    """Return the changes between two checkpoints that a merge takes, as git would.

    A folder is listed only if it goes, takes a file's place, or is new and empty.
    """
    found = []
    for path, before, after in between(db, old, new):
        if git_folder_of(path) or any(e and e.kind == "unreadable" for e in (before, after)):
            continue
        before, after = (None if e and e.kind == "ignored" else e for e in (before, after))
        if after and is_folder(after):
            if is_folder(before) or (not before and db.tree(after.hash)):
                continue
            after = TreeEntry("folder", 0o755, b"")
        if _without_set_id(before) != _without_set_id(after):
            found.append(Change(path, before, _without_set_id(after)))
    return found


def digest(changes: list[Change]) -> bytes:
    with_files = [change for change in changes if change.has_file]
    return hashlib.sha256(msgspec.msgpack.encode(with_files)).digest()


def version_of(db: CopyDatabase, tree: bytes) -> str:
    """Name a checkpoint's source files. Its own hash also changes with ignored ones."""
    first = db.record.starts[0].tree
    return hashlib.sha256(first + digest(source_changes(db, first, tree))).hexdigest()[:16]


class WaitingWork(NamedTuple):
    """What would be lost with a copy."""

    files: int
    added: int
    removed: int
    commits: list[str]
    """The refs and the nested repositories that have commits of the agent's."""
    ignored: list[str]

    def __str__(self) -> str:
        parts = []
        if self.files or not (self.commits or self.ignored):
            noun = "file" if self.files == 1 else "files"
            parts.append(f"{self.files} {noun}, +{self.added} -{self.removed}")
        if self.commits:
            parts.append(f"commits on {', '.join(self.commits[:3])}")
        if self.ignored:
            parts.append(f"ignored files: {', '.join(self.ignored[:3])}")
        return "; ".join(parts)


class CopyChanges:
    """One look at a copy. It is valid for as long as its database is open."""

    def __init__(self, db: CopyDatabase) -> None:
        self.db, self.copy = db, db.copy
        self.tree = scan(db, None, ())[0]
        self.changes: list[Change] = []
        """What an apply takes, each folder before its contents."""
        self.refused: dict[bytes, str] = {}
        """What the agent has written and an apply never takes, with the reason."""
        self._repositories: dict[bytes, None] = {}
        top = self.copy.workspace
        self._git_folders = [os.path.relpath(path, top) for path in renamed_git_folders(top)]
        self.ignored = IgnoredFiles(db, self._sort_out())
        for change in source_changes(db, db.record.base, self.tree):
            self._add(change)

    @property
    def version(self) -> str:
        return version_of(self.db, self.tree)

    def _sort_out(self) -> list[bytes]:
        """Note what is refused, and return the ignored entries that differ from the base's."""
        roots = []
        for path, old, new in between(self.db, self.db.record.base, self.tree):
            if folder := git_folder_of(path):
                is_routine = path.endswith((b"/index", b"/FETCH_HEAD"))
                if not is_routine:
                    self.refused[folder] = _REPOSITORY
                if new and new.kind == "file" and path.startswith(folder + b"/objects/"):
                    self._repositories[folder] = None
            elif new and new.kind == "unreadable":
                self.refused[path] = _UNREADABLE
            elif (new and new.kind == "ignored") or (old and old.kind == "ignored"):
                roots.append(path)
        return roots

    def _git_folder_of(self, change: Change) -> bytes:
        for folder in self._git_folders:
            if within(change.name, folder):
                return os.fsencode(folder)
        return git_folder_of(change.path)

    def _add(self, change: Change) -> None:
        path, old, new = change
        is_shown = not new and self.copy.top_of(change.name)  # A whiteout is not.
        still_there = entry_at(self.db, path) if is_shown else None
        if folder := self._git_folder_of(change):
            self.refused[folder] = _REPOSITORY
        elif still_there and not is_folder(still_there):
            # The scan's cache is older than the base, or the agent has put a pipe here.
            if still_there.kind == "unreadable":
                self.refused[path] = "a special file"
            elif still_there != old:
                self._add(Change(path, old, _without_set_id(still_there)))
        elif self._copies_a_mask(change):
            self.refused[path] = _MASKED
        else:
            self.changes.append(change)

    def _copies_a_mask(self, change: Change) -> bool:
        old, new = (
            entry and entry.kind == "file" and _is_placeholder(self.db.get(entry.hash))
            for entry in (change.old, change.new)
        )
        return bool(new and not old)

    def ignored_changes(self) -> list[Change]:
        """Return the changes of ignored files, with their contents."""
        found = []
        for root in self.ignored.roots:
            for change in self.ignored.changes(root):
                if folder := self._git_folder_of(change):
                    self.refused[folder] = _REPOSITORY
                    continue
                path, old, new = with_contents(self.db, change)
                if new and new.kind == "unreadable":
                    self.refused[path] = _UNREADABLE
                elif self._copies_a_mask(Change(path, None, new)):
                    self.refused[path] = _MASKED
                elif old != new:
                    found.append(Change(path, old, _without_set_id(new)))
        return found + self._removed_folders(found)

    def _removed_folders(self, ignored: list[Change]) -> list[Change]:
        """Return the deletions of the ignored folders that went with these files."""
        above = {folder for path, _, new in ignored if not new for folder in ancestors(path)}
        above -= {change.path for change in (*self.changes, *ignored)}
        gone = (folder for folder in above if not self.copy.top_of(os.fsdecode(folder)))
        return [Change(folder, TreeEntry("folder", 0o755, b""), None) for folder in gone]

    def ignored_names(self, *, with_caches: bool) -> list[str]:
        """Return the changed ignored files and folders. A folder ends in a slash."""
        names = []
        for name in map(os.fsdecode, self.ignored.changed_roots(with_caches=with_caches)):
            is_tree = any(
                os.path.isdir(f"{t}/{name}") for t in (self.copy.tree, self.copy.workspace)
            )
            names.append(f"{name}/" if is_tree else name)
        return names

    def _is_older_than_copy(self, path: bytes) -> bool:
        *folders, name = os.fsdecode(path).split("/")
        with suppress(OSError), files.open_folder(None, self.copy.tree, *folders) as fd:
            born = linux.birth_time(fd, name) or os.lstat(name, dir_fd=fd).st_mtime
            return born < self.db.record.made
        return False

    def moved_to_ignored(self, changes: list[Change]) -> dict[bytes, bytes]:
        """Return the deleted files that the agent has only moved to an ignored place, with that."""
        kept = {change.new.hash for change in self.changes if change.new}
        gone = [(path, old) for path, old, new in changes if old and not new and not is_folder(old)]
        by_content = {old.hash: path for path, old in gone if old.hash not in kept}
        by_content.pop(hashlib.sha256().digest(), None)
        by_name = {os.path.basename(path): path for path in by_content.values()}
        if not by_content:
            return {}
        moved = {}
        for root in self.ignored.changed_roots(with_caches=False):
            for path, _, new in self.ignored.changes(root):
                if not new or not (entry := entry_at(self.db, path)):
                    continue
                if entry.hash in by_content:
                    moved[by_content[entry.hash]] = path
                elif (name := os.path.basename(path)) in by_name and self._is_older_than_copy(path):
                    moved[by_name[name]] = path
        return moved

    def waiting_commits(self) -> list[str]:
        """Name the refs, and the nested repositories, whose commits are nowhere else."""
        tips, taken = repository.own_tips(self.db), self.db.record.tips_on_branch
        names = [name for name, commit in tips.items() if commit not in taken]
        names = [name.removeprefix("refs/").removeprefix("heads/") for name in names]
        nested = (*self._repositories, *repository.changed_submodules(self.copy))
        return [*names, *map(os.fsdecode, nested)]

    def waiting_files(self) -> list[Change]:
        if digest(self.changes) == self.db.record.on_branch:
            return []
        return [change for change in self.changes if change.has_file]

    def waits(self) -> bool:
        """Whether some of the agent's work is neither applied nor on a branch."""
        return bool(
            self.waiting_files()
            or self.db.record.unfinished
            or self.waiting_commits()
            or self.ignored.changed_roots(with_caches=False)
        )

    def waiting(self) -> WaitingWork | None:
        if not self.waits():
            return None
        changes = self.waiting_files()
        added, removed = patch.count_lines(patch.load(self.db, changes))
        commits, ignored = self.waiting_commits(), self.ignored_names(with_caches=False)
        return WaitingWork(len(changes), added, removed, commits, ignored)

    def note_shown(self) -> None:
        self.db.record.shown = self.tree, self.db.last_number()

    def changed_since_shown(self) -> set[bytes]:
        """Return the paths that have changed since the last diff, unless a new run has begun."""
        shown = self.db.record.shown
        if not shown or shown[1] != self.db.last_number():
            return set()
        return self.changed_since(shown[0])

    def changed_since(self, tree: bytes) -> set[bytes]:
        return {c.path for c in source_changes(self.db, tree, self.tree) if c.has_file}


def unresolved_conflicts(db: CopyDatabase) -> list[bytes]:
    """Return the conflicts of a sync that still have their markers, or that nobody has touched."""
    left = []
    for path, time_left in db.record.unresolved.items():
        name = f"{db.copy.tree}/{os.fsdecode(path)}"
        if not time_left:
            is_left = bool(_MARKER.search(files.read(name, 1 << 26) or b""))
        else:
            is_left = time_left == modified_at(name)
        if is_left:
            left.append(path)
    return left


def modified_at(path: str) -> int:
    """Return a file's time of modification, or -1 if there is no file."""
    with suppress(OSError):
        return os.lstat(path).st_mtime_ns
    return -1


def check_synced(db: CopyDatabase) -> None:
    """Refuse a copy whose sync was cut off, since its files are ahead of its base."""
    if isinstance(db.record.unfinished, UnfinishedSync):
        cause = f"a sync of the copy of {db.copy.session} was cut off"
        raise CtxError("EBUSY", cause, f"finish it: {db.copy.command('sync')}")
