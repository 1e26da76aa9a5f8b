"""Plan how to bring one side's changes since the base into the other side's files.

An apply brings the copy's into the real tree, and a sync the real tree's into the copy. A file that
the target has not changed is simply taken. Otherwise git merges, so that renames, line ends and
`merge` attributes work as they do there. Nothing is written here.
"""

from collections.abc import Callable, Collection
from functools import cache
from typing import NamedTuple

from cortexfs.checkpoints.database import Change, TreeEntry
from cortexfs.checkpoints.differences import ancestors, in_order, is_folder
from cortexfs.checkpoints.scan import entry_at
from cortexfs.checkpoints.undo_plan import blocked_by_contents
from cortexfs.copies.record import CopyDatabase, Entries, MergePlan
from cortexfs.copies.scratch_git import LINK, Blob, ScratchGit, TreeMerge, scratch_git


class Direction(NamedTuple):
    """The words for the target's side and for the incoming one: in a reason, and in markers."""

    target: str
    incoming: str
    labels: tuple[bytes, bytes]
    writes_conflicts: bool
    """Whether a conflict without markers is written as git would leave it, or not at all."""


# Whether the agent may not read the incoming file at a path.
IsHidden = Callable[[bytes], bool]

APPLY = Direction("here", "in the copy", (b"yours", b"agent"), writes_conflicts=False)
SYNC = Direction("in the copy", "in the real tree", (b"agent", b"yours"), writes_conflicts=True)


def _file(entry: TreeEntry | None) -> TreeEntry | None:
    """Return an entry as a merge compares it: without set-id bits, and None for a folder."""
    return entry._replace(mode=entry.mode & 0o777) if entry and not is_folder(entry) else None


def _stages(*versions: TreeEntry | None) -> set[int]:
    """Return git's numbers for those of the base's, the target's and the incoming that exist."""
    return {number for number, entry in enumerate(versions, 1) if entry}


def displacing_steps(steps: list[Change], incoming: list[Change]) -> list[Change]:
    """Return the steps that remove a version of the target's own, since the merge has moved it."""
    bases = {change.path: _file(change.old) for change in incoming}
    removals = (step for step in steps if _file(step.old) and not _file(step.new))
    return [step for step in removals if _file(step.old) != bases.get(step.path)]


class _Planner:
    """Plans one merge."""

    def __init__(
        self,
        db: CopyDatabase,
        top: str,
        incoming: list[Change],
        direction: Direction,
        dropped: Collection[bytes],
        is_hidden: IsHidden,
    ) -> None:
        self._is_hidden = is_hidden
        self._db, self._top, self._incoming, self._direction = db, top, incoming, direction
        self._dropped = set(dropped)
        self._entry = cache(self._read_entry)
        self._files = {
            c.path: Change(c.path, _file(c.old), _file(c.new)) for c in incoming if c.has_file
        }
        self._wanted: Entries = {}
        self._held: set[bytes] = set()
        """The incoming paths that stay with their side."""
        self._plan = MergePlan()

    def _read_entry(self, path: bytes) -> TreeEntry | None:
        if self._dropped and not self._dropped.isdisjoint((path, *ancestors(path))):
            return None
        return entry_at(self._db, path, self._top)

    def _current(self, path: bytes) -> TreeEntry | None:
        return _file(self._entry(path))

    def _conflict(self, path: bytes, stages: set[int], detail: str = "") -> None:
        target, incoming = self._direction[:2]
        if {2, 3} <= stages:
            reason = f"changed {target} and {incoming}"
        elif stages == {1, 2}:
            reason = f"changed {target}, deleted {incoming}"
        elif stages == {1, 3}:
            reason = f"deleted {target}, changed {incoming}"
        else:
            reason = "moved on one side, in the way of a change on the other"
        self._plan.conflicts[path] = reason + detail

    def _may_have_moved(self) -> bool:
        """Whether git might move a file: after a rename, or out of a folder's way.

        Only a scan of the target shows that.
        """
        for path, old, new in self._incoming:
            if is_folder(old) or (old and not self._current(path)):
                return True
            if _file(new) and is_folder(self._entry(path)):
                return True
            if new and any(map(self._current, ancestors(path))):
                return True
            parent = path.rpartition(b"/")[0]
            had_parent = not old and parent and self._db.entry_in(self._db.record.base, parent)
            if new and had_parent and not is_folder(self._entry(parent)):
                return True
        return False

    def _mode(self, path: bytes, blob: Blob) -> int:
        current, change = self._current(path), self._files.get(path)
        mode = current.mode if current and current.kind == "file" else 0o644
        if change and change.new and change.new.kind == "file":
            is_new_mode = not (change.old and current) or change.old.mode != change.new.mode
            mode = change.new.mode if is_new_mode else mode
        if blob.mode == b"100755":
            return mode if mode & 0o100 else mode | mode >> 2 & 0o111
        return mode & ~0o111 if mode & 0o100 else mode

    def _merged_entry(
        self, git: ScratchGit, merged: TreeMerge, path: bytes, blob: Blob
    ) -> TreeEntry:
        data = git.content(path, blob)
        if path in merged.conflicts and b" " + merged.labels[1].encode() in data:
            self._plan.marked.append(path)
            for label, name in zip(merged.labels, self._direction.labels, strict=True):
                data = data.replace(b" " + label.encode(), b" " + name)
        if blob.mode == LINK:
            return TreeEntry("link", 0o777, self._db.put(data))
        return TreeEntry("file", self._mode(path, blob), self._db.put(data))

    def _renamed(self, merged: TreeMerge, path: bytes) -> bytes:
        """Return the name for a file that git has moved out of a folder's way."""
        for label, name in zip(merged.labels, self._direction.labels, strict=True):
            if label and path.endswith(b"~" + label.encode()):
                path = path.removesuffix(label.encode()) + name
                while self._entry(path) or path in self._files:
                    path += b"_"
        return path

    def _file_that_stays(self, folder: bytes, paths: set[bytes]) -> bytes | None:
        """Return a file of the base that lies below a folder, and is none of `paths`."""
        entry = self._db.entry_in(self._db.record.base, folder)
        if not entry or not is_folder(entry):
            return None
        for name, inner in self._db.tree(entry.hash).items():
            path = folder + b"/" + name
            if is_folder(inner):
                if found := self._file_that_stays(path, paths):
                    return found
            elif inner.kind in ("file", "link", "large") and path not in paths:
                return path
        return None

    def _base_tree(self, git: ScratchGit, bases: Entries) -> str:
        """Return the base as a git tree, with no more of it than the merge needs."""
        paths, empty = set(bases), git.tree_of("")
        # git converts no line ends of a file that is committed with CRLF, so it must see those.
        committed = git.differences(empty, git.tree_if_there(self._db.record.starts[-1].head))
        blobs = {path: committed[path][1] for path in paths & committed.keys() if bases[path]}
        # Without a file that stays, git would take a folder whose others have moved for renamed.
        folders = {folder for path in paths for folder in ancestors(path)}
        staying = filter(None, (self._file_that_stays(folder, paths) for folder in folders))
        blobs |= dict.fromkeys(staying, git.empty_file())
        return git.tree_with(git.tree_with_blobs(empty, blobs), bases)

    def _merge_with_git(self, paths: set[bytes], bases: Entries) -> None:
        """Merge the incoming files, with the target's version of each of `paths`."""
        incoming = {path: self._files[path].new for path in paths & self._files.keys()}
        with scratch_git(self._db) as git:
            git.settings.append("core.fileMode=true")
            base = self._base_tree(git, bases)
            own = {path: self._current(path) for path in paths}
            ours = git.tree_with(base, {p: entry for p, entry in own.items() if entry != bases[p]})
            theirs = git.tree_with(base, incoming)
            merged = git.merge(base, ours, theirs)
            to_write = git.differences(ours, merged.tree)
            not_incoming = git.differences(theirs, merged.tree)
            for path in to_write.keys() | incoming.keys():
                if path in incoming and path not in not_incoming and own[path] == bases[path]:
                    self._wanted[path] = incoming[path]
                elif path in to_write:
                    blob = to_write[path][1]
                    entry = blob and self._merged_entry(git, merged, path, blob)
                    self._wanted[self._renamed(merged, path)] = entry
        for path, stages in merged.conflicts.items():
            is_binary = {2, 3} <= stages and path not in self._plan.marked
            detail = ", and not text that git merges" if is_binary else ""
            self._conflict(self._renamed(merged, path), stages, detail)
        for path in self._wanted.keys() - paths:
            if self._current(path) and path not in self._files:  # git did not know of this file.
                self._conflict(path, set())
                del self._wanted[path]

    def _hold_back(self, contested: set[bytes]) -> None:
        """Leave alone the conflicts without markers, and any rename that they may be a half of."""
        unmarked = self._plan.conflicts.keys() - self._plan.marked
        if not unmarked:
            return
        for path in unmarked:
            self._wanted.pop(path, None)
        self._held |= unmarked
        for path, (_, _, new) in self._files.items():
            is_removal = path in contested and path in self._wanted and not self._wanted[path]
            if is_removal or (path not in self._wanted and self._current(path) != new):
                self._wanted.pop(path, None)
                self._held.add(path)

    def _plan_hidden(self, changes: list[Change]) -> None:
        """Keep each hidden file to its own name, where it is masked. A rename would show it."""
        edited: Entries = {}
        for path, old, new in changes:
            current = self._current(path)
            if current == old:
                self._wanted[path] = new
            elif current == new:
                continue
            elif current and new and all(e.kind == "file" for e in (old or new, current, new)):
                edited[path] = old
            else:
                self._conflict(path, _stages(old, current, new))
                if not current:
                    self._wanted[path] = new
        if edited:
            self._merge_with_git(set(edited), edited)

    def _plan_files(self, own_changes: Callable[[], list[Change]]) -> None:
        mergeable: Entries = {}
        contested = set()
        hidden = []
        for path, old, new in self._files.values():
            current = self._current(path)
            if self._is_hidden(path):
                hidden.append(Change(path, old, new))
            elif all(not entry or entry.is_stored for entry in (old, new, current)):
                mergeable[path] = old
                # What both sides lack, one may have renamed and the other deleted.
                if current not in (old, new) or not (current or new):
                    contested.add(path)
            elif current == old:
                self._wanted[path] = new
            elif current != new:
                self._conflict(path, _stages(old, current, new))
        moves: Entries = {}
        if self._may_have_moved():
            for path, old, _ in own_changes():
                old, current = _file(old), self._current(path)
                is_stored = all(not entry or entry.is_stored for entry in (old, current))
                if path not in self._files and is_stored and bool(old) != bool(current):
                    moves[path] = old
        if contested or moves:
            self._merge_with_git(mergeable.keys() | moves.keys(), mergeable | moves)
        else:
            self._wanted |= {path: self._files[path].new for path in mergeable}
        self._plan_hidden(hidden)
        if not self._direction.writes_conflicts:
            self._hold_back(contested)

    def _plan_folders(self) -> None:
        for path, old, new in self._incoming:
            current = self._entry(path)
            if is_folder(new) and (not current or self._wanted.get(path, current) is None):
                self._wanted[path] = new
            elif is_folder(old) and is_folder(current) and not new:
                self._wanted[path] = None

    def _make_room(self, path: bytes, steps: dict[bytes, Change]) -> bool:
        """Plan the folders above `path` that the target lacks. False if a file is in the way."""
        missing = []
        for folder in ancestors(path):
            current = self._entry(folder)
            if is_folder(current) and not self._wanted.get(folder):
                steps.pop(folder, None)  # If it was to go, this file keeps it.
            elif folder in steps and is_folder(steps[folder].new):
                break
            elif _file(self._wanted.get(folder, current)):
                return False
            else:
                missing.append(Change(folder, current, TreeEntry("folder", 0o755, b"")))
        steps |= {step.path: step for step in missing}
        return True

    def _plan_steps(self) -> None:
        steps: dict[bytes, Change] = {}
        removed_folders = {change.path for change in self._incoming if is_folder(change.old)}
        for path, _, wanted in in_order(Change(p, None, e) for p, e in self._wanted.items()):
            current = self._entry(path)
            if is_folder(current) and not wanted:
                if path in removed_folders:
                    steps[path] = Change(path, current, None)
            elif wanted == (_file(current) or current):
                continue
            elif wanted and not self._make_room(path, steps):
                self._plan.conflicts[path] = f"below a link or a file {self._direction.target}"
                self._held.add(path)
            else:
                steps[path] = Change(path, current, wanted)
        for step in blocked_by_contents(self._top, list(steps.values())):
            del steps[step.path]
            target, incoming = self._direction[:2]
            self._plan.conflicts[step.path] = (
                f"a folder with other files {target}, a file {incoming}"
            )
            self._held.add(step.path)
        self._plan.steps = in_order(steps.values())

    def _keep_displaced(self) -> None:
        """Leave the target's own files where they are, as their new places may not be written."""
        if displacing := displacing_steps(self._plan.steps, self._incoming):
            for step in displacing:
                self._wanted.pop(step.path, None)
                self._held.add(step.path)
            self._plan_steps()

    def run(self, own_changes: Callable[[], list[Change]]) -> MergePlan:
        self._plan_files(own_changes)
        self._plan_folders()
        self._plan_steps()
        if self._held:
            self._keep_displaced()
        self._plan.taken = [change for change in self._incoming if change.path not in self._held]
        return self._plan


def plan_merge(
    db: CopyDatabase,
    top: str,
    incoming: list[Change],
    own_changes: Callable[[], list[Change]],
    direction: Direction,
    dropped: Collection[bytes] = (),
    is_hidden: IsHidden = lambda path: False,
) -> MergePlan:
    """Plan to merge `incoming` into the tree at `top`. Every content is stored in `db`.

    `own_changes` returns all that this tree has changed since the base, if that is needed.
    The `dropped` files and folders will be gone from it before the plan is written.
    """
    return _Planner(db, top, incoming, direction, dropped, is_hidden).run(own_changes)


def taken_despite(plan: MergePlan, skipped: list[Change]) -> list[Change]:
    """Return the changes that the target has, if those steps of the plan were not written."""
    left, written = {step.path for step in skipped}, {step.path for step in plan.steps}
    taken = [change for change in plan.taken if change.path not in left]
    if left <= {change.path for change in plan.taken}:
        return taken
    # A skipped step stood for a change at another path, which the target had renamed.
    return [change for change in taken if change.path in written]
