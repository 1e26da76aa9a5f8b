"""Put a copy's work on new branches of the user's repository, and touch no file and no index."""

import os
from collections.abc import Callable
from typing import NamedTuple

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.mounts import PLACEHOLDER
from cortexfs.abi.text import one_line
from cortexfs.checkpoints.database import Change
from cortexfs.checkpoints.differences import ancestors
from cortexfs.copies import repository
from cortexfs.copies.changes import CopyChanges
from cortexfs.copies.record import CopyDatabase, Entries, GitStart
from cortexfs.copies.replay import (
    Replay,
    commits_of,
    fetch,
    files_of,
    start_of,
    start_of_head,
    touched_paths,
)
from cortexfs.copies.scratch_git import REFLOG_MESSAGE, ScratchGit, scratch_git

# Returns the message for a commit that is made here. It is called only if one is.
MessageSource = Callable[[], str]


class BranchConflict(CtxError):
    """The work cannot be put on the branch without a conflict."""


class EarlierWorkConflict(BranchConflict):
    """It conflicts with the other copies' work that the branch holds already."""


class NewBranch(NamedTuple):
    """A branch that was made from a copy."""

    name: str
    commit: str
    commits: int
    """How many of its commits are new."""


class PlannedBranches(NamedTuple):
    """Commits that the user's repository has, and that no branch leads to yet."""

    branches: list[NewBranch]
    earlier: dict[str, str]
    """The commit of the branch that is extended, if one is."""
    tips: list[str]
    """The copy's own commits that they hold."""


def _names(paths: set[bytes]) -> str:
    return one_line(", ".join(map(os.fsdecode, sorted(paths))), 400)


def _sides(changes: list[Change]) -> tuple[Entries, Entries]:
    """Return the files before and after. Where the old one is not stored, the commit's serves."""
    before: Entries = {}
    after: Entries = {}
    for path, old, new in changes:
        if not old or old.is_stored:
            before[path] = None if old and old.kind == "folder" else old
        after[path] = None if new and new.kind == "folder" else new
    return before, after


class _Brancher:
    """Makes the commits for the branches of one copy. None is in the user's repository yet."""

    def __init__(self, found: CopyChanges, git: ScratchGit, changes: list[Change]) -> None:
        self._found, self._db, self._git = found, found.db, git
        self._before, self._after = _sides([change for change in changes if change.has_file])
        self._known = repository.users_commits(found.db)
        self._head = git.answers("rev-parse", "--verify", "--quiet", "HEAD") or ""

    def _commit(self, tree: str, parent: str, message: MessageSource) -> str:
        if tree == self._git.tree_of(parent):
            return parent
        parents = ("-p", parent) if parent else ()
        text = (message().rstrip("\n") + "\n").encode()
        return self._git.run("commit-tree", tree, *parents, stdin=text).decode().strip()

    def _check_outside_submodules(self, start: GitStart) -> None:
        """Refuse a file of a submodule, as git would put it in place of the whole submodule."""
        above = {folder for path in self._after for folder in ancestors(path)}
        if found := self._git.submodules(self._git.tree_of(start.head)) & above:
            cause = f"a branch cannot hold the changes in the submodule {_names(found)}"
            raise invalid(cause, "name the other paths, or apply without --branch")

    def _refusal(self, conflicts: set[bytes]) -> CtxError:
        cause = "no branch was made, as the change builds on your uncommitted work in"
        remedy = "commit that work and try again, or name the other paths"
        return BranchConflict("EBUSY", f"{cause} {_names(conflicts)}", remedy)

    def of_files(self, message: MessageSource) -> str:
        """Commit the waiting changes on top of HEAD, or if they conflict there, of the start."""
        git, start = self._git, self._db.record.starts[-1]
        if start.head and not git.answers("cat-file", "-t", start.head):
            start = GitStart(self._head, start.tree, self._head)  # A subfolder's may be pruned.
        self._check_outside_submodules(start)
        base = git.tree_with(git.tree_of(start.head), self._before)
        changed = git.tree_with(base, self._after)
        for parent in dict.fromkeys([self._head, start.head]):
            merged = git.merge(base, git.tree_of(parent), changed)
            if not merged.conflicts:
                return self._commit(merged.tree, parent, message)
        raise self._refusal(set(merged.conflicts))

    def _files(self, start: GitStart, tip: str, paths: set[bytes]) -> str:
        """Return the tree of `tip`, with the copy's files at these paths."""
        db, now, refused = self._db, self._found.tree, self._found.refused.keys()
        # What the agent has added although git ignores it stays as it was committed.
        unlisted = (path for path in paths if not db.entry_in(now, path))
        ignored = {path for path in unlisted if db.copy.top_of(os.fsdecode(path))}
        entries = files_of(db, now, paths - ignored - refused, now)
        entries |= files_of(db, start.tree, paths & refused, now)
        return self._git.tree_with(self._git.tree_of(tip), entries | self._after)

    def _paths(self, start: GitStart, trees: list[str]) -> set[bytes]:
        """Return the paths that matter. An untracked file that was renamed is in no tree."""
        return touched_paths(self._git, start, trees) | self._found.changed_since(start.tree)

    def _first_that_merges(
        self,
        start: GitStart,
        paths: set[bytes],
        parents: list[str],
        build: Callable[[Replay, str], tuple[str, str]],
    ) -> tuple[str, str]:
        """Return the tree and the parent that `build` gives, for the first parent that it suits."""
        users_files = files_of(self._db, start.tree, paths, self._found.tree)
        users_tree = self._git.tree_with(self._git.tree_of(start.head), users_files)
        conflicts: dict[str, set[bytes]] = {}
        for onto in dict.fromkeys(parents):
            replay = Replay(self._db, self._git, start, users_tree, onto)
            built = build(replay, onto)
            if not replay.conflicts:
                return built
            conflicts[onto] = replay.conflicts
        raise self._refusal(conflicts[start.head])

    def of_commits(
        self, tip: str, message: MessageSource, *, with_files: bool, squash: bool
    ) -> str:
        """Keep the commits where they are, or if that fails, move them to HEAD.

        `with_files` adds a commit for what the agent has not committed.
        """
        git, files = self._git, ""
        if with_files:
            start = start_of_head(self._db, git, tip)
        else:
            start = start_of(self._db, git, tip, git.tree_of(tip))
        commits = commits_of(git, tip, self._known)
        paths = self._paths(start, [commit.id for commit in commits])
        if with_files:
            self._check_outside_submodules(start)
            paths |= self._after.keys()
            files = self._files(start, tip, paths)
        if squash:
            return self._squashed(start, paths, files or self._git.tree_of(tip), message)

        def build(replay: Replay, onto: str) -> tuple[str, str]:
            new_tip = replay.commits(commits, tip)
            tree = replay.rest(tip, new_tip, files) if files else self._git.tree_of(new_tip)
            return tree, new_tip

        tree, parent = self._first_that_merges(start, paths, [start.head, self._head], build)
        return self._commit(tree, parent, message)

    def _squashed(
        self, start: GitStart, paths: set[bytes], files: str, message: MessageSource
    ) -> str:
        tree, parent = self._first_that_merges(
            start, paths, [self._head, start.head], lambda replay, on: (replay.squashed(files), on)
        )
        return self._commit(tree, parent, message)

    def of_stash(self, stash: str, message: MessageSource) -> str:
        """Make one commit of a stash, whose third parent holds its untracked files."""
        git = self._git
        untracked = git.answers("rev-parse", "--verify", "--quiet", f"{stash}^3") or ""
        files = git.merge(git.tree_of(""), git.tree_of(stash), git.tree_of(untracked)).tree
        start = start_of(self._db, git, stash, files)
        return self._squashed(start, self._paths(start, [files]), files, message)

    def merged_into(self, earlier: str, branch: NewBranch) -> NewBranch:
        git, commit = self._git, branch.commit
        if git.is_ancestor(earlier, commit):
            return branch
        base = git.answers("merge-base", earlier, commit) or ""
        merged = git.merge(git.tree_of(base), git.tree_of(earlier), git.tree_of(commit))
        if merged.conflicts:
            cause = f"it conflicts with the branch {branch.name} in {_names(set(merged.conflicts))}"
            raise EarlierWorkConflict("EBUSY", cause, "add --fix, or take it onto its own branch")
        text = f"Merge the task {self._db.copy.session}\n".encode()
        made = git.run("commit-tree", merged.tree, "-p", earlier, "-p", commit, stdin=text)
        return branch._replace(commit=made.decode().strip())

    def describe(self, name: str, commit: str) -> NewBranch:
        given = repository.revisions({commit}, {*self._known, self._head} - {""})
        words = ("--ignore-missing", "--stdin")
        placeholder = "^" + PLACEHOLDER.strip()
        listed = ("--format=", "--name-only", "-z", "--no-textconv", "--diff-filter=A")
        if masked := self._git.run("log", *listed, f"-G{placeholder}", *words, stdin=given):
            names = _names(set(masked.strip(b"\0\n").split(b"\0")))
            cause = f"no branch was made, as a commit adds a hidden file's placeholder: {names}"
            raise CtxError("EBUSY", cause, "add --squash, which leaves it out")
        return NewBranch(
            name, commit, int(self._git.run("rev-list", "--count", *words, stdin=given))
        )


def _check_name(git: ScratchGit, branch: str) -> None:
    # git expands a name such as @{-1}, so compare its answer.
    if branch == "@" or git.answers("check-ref-format", "--branch", branch) != branch:
        raise invalid(f"{branch!r} cannot be the name of a branch", "name another")
    if git.answers("rev-parse", "--verify", "--quiet", f"refs/heads/{branch}"):
        raise CtxError("EEXIST", f"there already is a branch {branch}", "name a new one")


def _own_branch(git: ScratchGit, name: str) -> str:
    """Return the commit of a branch that we were the last to move, and that is not checked out."""
    ref = f"refs/heads/{name}"
    if git.answers("check-ref-format", ref) is None:
        return ""
    last = git.answers("reflog", "show", "-1", "--format=%gs", ref, "--")
    if last != REFLOG_MESSAGE or git.answers("for-each-ref", "--format=%(worktreepath)", ref):
        return ""
    return git.answers("rev-parse", "--verify", "--quiet", ref) or ""


def plan_branches(
    found: CopyChanges,
    changes: list[Change],
    name: str,
    message: MessageSource,
    *,
    squash: bool,
    is_whole: bool,
    may_extend: bool = False,
) -> PlannedBranches:
    """Plan the branch `name`, and one for each other branch or stash that has commits of its own.

    Unless `changes` is the copy's whole change, there is one commit, with only those. With
    `may_extend`, the work is merged into the branch if that holds only other copies' work.
    """
    db = found.db
    tips = repository.own_tips(db) if is_whole else {}
    with scratch_git(db) as git:
        if not git.is_repository:
            raise invalid(
                f"{db.copy.workspace} is not in a git repository", "apply without --branch"
            )
        earlier = _own_branch(git, name) if may_extend else ""
        if not earlier:
            _check_name(git, name)
        brancher, commits = _Brancher(found, git, changes), {}
        if tips:
            fetch(db, git, set(tips.values()))
        if "HEAD" in tips:
            commits[name] = brancher.of_commits(
                tips["HEAD"], message, with_files=True, squash=squash
            )
        elif any(change.has_file for change in changes):
            commits[name] = brancher.of_files(message)
        others = {ref: tip for ref, tip in tips.items() if ref != "HEAD"}
        for ref, tip in others.items():
            short = ref.removeprefix("refs/").removeprefix("heads/").replace("/", "-")
            other = name if len(others) == 1 and not commits else f"{name}-{short}"
            _check_name(git, other)
            if ref.startswith("refs/stash-"):
                commits[other] = brancher.of_stash(tip, message)
            else:
                commits[other] = brancher.of_commits(tip, message, with_files=False, squash=squash)
        branches = [brancher.describe(*pair) for pair in commits.items() if pair[1]]
        if not (branches := [branch for branch in branches if branch.commits]):
            raise CtxError(
                "ENODATA", "the copy has no change to commit", "for ignored files, add --ignored"
            )
        if earlier and branches[0].name == name:
            branches[0] = brancher.merged_into(earlier, branches[0])
        git.publish([branch.commit for branch in branches])
    return PlannedBranches(branches, {name: earlier} if earlier else {}, list(tips.values()))


def make_branches(db: CopyDatabase, planned: PlannedBranches) -> None:
    with scratch_git(db) as git:
        for name, commit in planned.earlier.items():
            if _own_branch(git, name) != commit:
                raise CtxError("EBUSY", f"the branch {name} has changed meanwhile", "try again")
        git.set_branches({new.name: new.commit for new in planned.branches}, planned.earlier)
    db.record.tips_on_branch += planned.tips
