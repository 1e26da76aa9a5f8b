"""Rewrite the agent's commits without the user's uncommitted work, on a commit of the user's.

A copy starts with that work in its files, and `git commit -a` sweeps it up. So each commit is first
seen as if it had swept up all of it. The difference between a commit and its parent, both seen so,
is then the agent's alone, and is merged onto the parent's replacement. A commit whose tree and
parents come out the same keeps its id.

Lines of the user's that the agent has copied elsewhere, or kept when it resolved a conflict, count
as its own.
"""

import os
import re
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from cortexfs.abi.errors import CtxError
from cortexfs.checkpoints.differences import is_folder
from cortexfs.copies import repository
from cortexfs.copies.changes import git_folder_of
from cortexfs.copies.record import CopyDatabase, Entries, GitStart
from cortexfs.copies.scratch_git import ScratchGit, TreeMerge

_SIGNATURE = re.compile(rb"^(?:gpgsig|gpgsig-sha256|mergetag) .*\n(?: .*\n)*", re.MULTILINE)
_TREE_AND_PARENTS = re.compile(rb"\Atree .*\n(?:parent .*\n)*")


class AgentsCommit(NamedTuple):
    """A commit that only the copy has."""

    id: str
    parents: list[str]


def fetch(db: CopyDatabase, git: ScratchGit, tips: set[str]) -> None:
    """Bring the agent's commits out of the sandbox, as a pack that git checks."""
    known = repository.users_commits(db)
    asked = "".join(f"{commit}\n" for commit in known).encode()
    # The agent may have pruned what it no longer needed.
    listed = repository.run_git(db.copy, "cat-file", "--batch-check=%(objectname)", stdin=asked)
    given = repository.revisions(tips, set(filter(str.isalnum, listed.decode().splitlines())))
    with git.temporary_file() as pack:
        words = ("pack-objects", "--revs", "--stdout", "-q")
        repository.run_git(db.copy, *words, stdin=given, stdout=pack)
        pack.seek(0)
        git.run("index-pack", "--strict", "--stdin", stdin=pack)


def commits_of(git: ScratchGit, tip: str, known: set[str]) -> list[AgentsCommit]:
    """Return the commits that `tip` has and the `known` ones lack, parents first."""
    words = ("rev-list", "--topo-order", "--reverse", "--parents", "--ignore-missing", "--stdin")
    listing = git.run(*words, stdin=repository.revisions({tip}, known)).decode()
    return [AgentsCommit(row[0], row[1:]) for row in map(str.split, listing.splitlines())]


def _seen_from(git: ScratchGit, start: GitStart, tip: str) -> GitStart:
    """Leave out of a start the agent's commits that `tip` lacks. An amend may have dropped them."""
    if start.tip == start.head or git.is_ancestor(start.tip, tip):
        return start
    return GitStart(start.head, start.tree, start.head)


def start_of_head(db: CopyDatabase, git: ScratchGit, tip: str) -> GitStart:
    """A sync replays HEAD's commits, so any other that it has was made after the last start."""
    return _seen_from(git, db.record.starts[-1], tip)


def start_of(db: CopyDatabase, git: ScratchGit, tip: str, tree: str) -> GitStart:
    """Return the start after which a side branch or a stash was made. `tree` has its files.

    A sync replays only HEAD, and the user may have made no commit between two starts. So of those
    that it descends from, this is the one whose files it is nearest to.
    """
    starts = db.record.starts
    earlier = [start for start in starts if start.head and git.is_ancestor(start.head, tip)]
    if len(earlier) < 2:
        return _seen_from(git, (earlier or starts)[0], tip)
    paths = {path for start in earlier for path in touched_paths(git, start, [tree])}

    def distance(start: GitStart) -> int:
        return git.distance(git.tree_with(tree, files_of(db, start.tree, paths, b"")), tree)

    return _seen_from(git, min(reversed(earlier), key=distance), tip)


def files_of(db: CopyDatabase, tree: bytes, paths: set[bytes], now: bytes) -> Entries:
    """Return what a checkpoint has at these paths, where git can be given that.

    A large file is not stored, so it can be given only if the copy, as of `now`, has it unchanged.
    """
    entries: Entries = {}
    for path in paths:
        entry = db.entry_in(tree, path)
        if git_folder_of(path):
            raise CtxError("EINVAL", f"a commit holds {os.fsdecode(path)}, which git forbids")
        if (
            not entry
            or entry.kind in ("file", "link")
            or (entry.kind == "large" and now and entry == db.entry_in(now, path))
        ):
            entries[path] = entry
        elif is_folder(entry) and b".git" not in db.tree(entry.hash) and db.tree(entry.hash):
            entries[path] = None  # Any other folder may stand for a submodule.
    return entries


def _preferring(git: ScratchGit, merged: TreeMerge, side: str) -> str:
    """Return a merge's tree, with each conflicting file as the tree `side` has it."""
    if not merged.conflicts:
        return merged.tree
    differing = git.differences(merged.tree, side)
    blobs = {path: differing[path][1] for path in merged.conflicts if path in differing}
    return git.tree_with_blobs(merged.tree, blobs)


class Replay:
    """Replays commits that were made after one start, onto one commit."""

    def __init__(
        self, db: CopyDatabase, git: ScratchGit, start: GitStart, users_tree: str, onto: str
    ) -> None:
        """`users_tree` is the git tree of the start's commit with the user's uncommitted work."""
        self.conflicts: set[bytes] = set()
        """The files that a replayed commit has as its new parent does, since they did not merge."""
        self._git, self._start, self._onto = git, start, onto
        self._replayed = set(db.record.replayed)
        self._tree_of = cache(git.tree_of)
        self._new: dict[str, str] = {start.head: onto}
        self._users_tree = self._on_tip(users_tree)
        added = git.differences(self._tree_of(start.tip), self._users_tree)
        self._uncommitted_files = {path for path, (old, _) in added.items() if not old}
        self._moved: dict[str, set[bytes]] = {}
        """For a commit, which of those files it, or one before it, has under another name."""

    def _on_tip(self, users_tree: str) -> str:
        """Return the user's files together with the commits that the last sync has replayed."""
        git = self._git
        head, tip = self._tree_of(self._start.head), self._tree_of(self._start.tip)
        if head == tip:
            return users_tree
        # A new name that the user has already was applied, so no edit follows a rename to it.
        own = git.differences(head, users_tree)
        added = {path: new for path, (old, new) in git.differences(head, tip).items() if not old}
        base = git.tree_with_blobs(head, {path: added[path] for path in added.keys() & own.keys()})
        return _preferring(git, git.merge(base, tip, users_tree), users_tree)

    def _note_moved(self, commit: AgentsCommit) -> None:
        moved = {path for parent in commit.parents for path in self._moved.get(parent, ())}
        if self._uncommitted_files:
            renamed = self._git.renamed(self._users_tree, self._tree_of(commit.id))
            moved |= renamed & self._uncommitted_files
        self._moved[commit.id] = moved

    def _with_users_work(self, commit: str) -> str:
        tree = self._tree_of(commit)
        merged = self._git.merge(self._tree_of(self._start.tip), self._users_tree, tree)
        whole = _preferring(self._git, merged, tree)
        # With its old name back, a renamed file of the user's would pass for a new one.
        if moved := self._moved.get(commit):
            own = self._git.differences(whole, tree)
            return self._git.tree_with_blobs(whole, {p: own[p][1] for p in moved & own.keys()})
        return whole

    def _pick(self, base: str, parent: str, tree: str) -> str:
        merged = self._git.merge(base, self._tree_of(parent), tree)
        self.conflicts |= merged.conflicts.keys()
        return _preferring(self._git, merged, self._tree_of(parent))

    def _replay(self, commit: AgentsCommit) -> str:
        first = commit.parents[0] if commit.parents else ""
        parents = [self._new.get(parent, parent) for parent in commit.parents or [""]]
        seen = self._tree_of if commit.id in self._replayed else self._with_users_work
        conflicts = len(self.conflicts)
        tree = self._pick(seen(first), parents[0], seen(commit.id))
        parents = list(dict.fromkeys(filter(None, parents)))
        if tree == self._tree_of(commit.id) and parents == commit.parents:
            return commit.id
        was_empty = self._tree_of(commit.id) == self._tree_of(first)
        is_empty = len(parents) == 1 and tree == self._tree_of(parents[0])
        if is_empty and not was_empty and conflicts == len(self.conflicts):
            return parents[0]  # It held only the user's work, or the user has its change by now.
        head, _, message = self._git.run("cat-file", "commit", commit.id).partition(b"\n\n")
        rest = _SIGNATURE.sub(b"", _TREE_AND_PARENTS.sub(b"", head + b"\n"))
        return self._git.write_commit(tree, parents, rest + b"\n" + message)

    def move_from_ancestors(self, commits: list[AgentsCommit]) -> None:
        """Also move the commits that build on any ancestor of the new parent."""
        own = {commit.id for commit in commits}
        for parent in {commit.parents[0] for commit in commits if commit.parents} - own:
            if self._git.is_ancestor(parent, self._onto):
                self._new[parent] = self._onto

    def commits(self, commits: list[AgentsCommit], tip: str) -> str:
        """Replay the commits, and return the one that takes the place of `tip`."""
        for commit in commits:
            self._note_moved(commit)
            self._new[commit.id] = self._replay(commit)
        return self._new.get(tip, tip)

    def rest(self, tip: str, new_tip: str, files: str) -> str:
        """Return the tree of `new_tip` with what is not committed. `files` is the copy's tree."""
        return self._pick(self._with_users_work(tip), new_tip, files)

    def squashed(self, files: str) -> str:
        """Return the tree of `onto` with the agent's whole change. `files` is the copy's tree."""
        start = self._start
        moved = self._pick(self._tree_of(start.head), self._onto, self._tree_of(start.tip))
        merged = self._git.merge(self._users_tree, moved, files)
        self.conflicts |= merged.conflicts.keys()
        return merged.tree


def touched_paths(git: ScratchGit, start: GitStart, trees: Iterable[str]) -> set[bytes]:
    """Return the paths in which one of these commits or trees differs from the start's."""
    head = git.tree_of(start.head)
    return {path for tree in trees for path in git.differences(head, tree)}
