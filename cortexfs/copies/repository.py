"""Read and change a copy's git repository, by running git in a small sandbox.

The agent has written that repository: its config, its hooks and its objects. So git gets no
network and nothing of the host's but /usr. Where it may write, it does not see the copy's files,
since the masks of an agent's sandbox are not there.
"""

import hashlib
import os
import re
import subprocess
from collections.abc import Callable
from contextlib import suppress
from typing import IO

from cortexfs.abi.errors import CtxError
from cortexfs.abi.text import one_line
from cortexfs.copies.git_directory import has_reftable, object_mounts
from cortexfs.copies.record import CopyDatabase, RefState
from cortexfs.copies.store import WorkspaceCopy
from cortexfs.host import files
from cortexfs.host.executables import find_bwrap, find_program
from cortexfs.host.tree_copy import walk

_TOP = "/workspace"
_SYSTEM = ("/usr", "/bin", "/lib", "/lib64", "/etc/ld.so.cache", "/nix/store", "/gnu/store")
_OPTIONS = ("--literal-pathspecs", "-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false")
_VARIABLES = {
    "GIT_ALLOW_PROTOCOL": "",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_COMMITTER_NAME": "CortexFS",
    "GIT_COMMITTER_EMAIL": "cortexfs@localhost",
}
_SECONDS = 300
_REF_FILES = (b"HEAD", b"packed-refs", b"refs", b"reftable", b"logs/refs/stash")
_LOCKS = (b"HEAD.lock", b"ORIG_HEAD.lock", b"index.lock", b"packed-refs.lock", b"packed-refs.new")
IN_PROGRESS = {
    "rebase-merge": "a rebase",
    "rebase-apply": "a rebase",
    "MERGE_HEAD": "a merge",
    "CHERRY_PICK_HEAD": "a cherry-pick",
    "REVERT_HEAD": "a revert",
}


def _sandbox(copy: WorkspaceCopy, is_writable: bool, directory: str) -> list[str]:
    git = os.path.realpath(find_program("git") or "git")
    words = [find_bwrap(), "--unshare-all", "--unshare-user", "--cap-drop", "ALL"]
    words += ["--die-with-parent", "--new-session", "--dev", "/dev"]
    # Without /proc, a git such as conda's would not find the libraries beside it.
    words += ["--setenv", "LD_ORIGIN_PATH", os.path.dirname(git)]
    for path in (*_SYSTEM, git, os.path.normpath(f"{git}/../../lib")):
        words += ["--ro-bind-try", path, path]
    if not is_writable:
        words += ["--ro-bind", copy.tree, _TOP]
    if copy.git_at:
        words += ["--bind" if is_writable else "--ro-bind", copy.git, f"{_TOP}/.git"]
    for source, target in object_mounts(copy):
        words += ["--ro-bind", source, target]
    return [*words, "--remount-ro", "/", "--chdir", f"{_TOP}/{directory}", git, *_OPTIONS]


def run_git(
    copy: WorkspaceCopy,
    *words: str,
    stdin: bytes = b"",
    stdout: IO[bytes] | int = subprocess.PIPE,
    is_writable: bool = False,
    directory: str = "",
) -> bytes:
    """Run git on the copy's repository, or on the nested one at `directory`."""
    try:
        done = subprocess.run(
            [*_sandbox(copy, is_writable, directory), *words],
            input=stdin,
            stdout=stdout,
            stderr=subprocess.PIPE,
            env=_VARIABLES,
            timeout=_SECONDS,
        )
        if not done.returncode:
            return done.stdout or b""
        reason = one_line(done.stderr.decode(errors="replace").strip(), 300)
    except subprocess.TimeoutExpired:
        reason = "it did not end"
    cause = f"git {words[0]} failed in the private copy of {copy.session}: {reason}"
    raise CtxError("EIO", cause, "have the agent repair its repository")


def remove_locks(copy: WorkspaceCopy) -> None:
    """Remove what a killed git has left. No sandbox may be using the copy."""
    in_refs = [path for top in (b"refs", b"reftable") for path, _ in walk(copy.git, top)]
    for path in (*_LOCKS, *(path for path in in_refs if path.endswith(b".lock"))):
        *folders, name = os.fsdecode(path).split("/")
        with suppress(OSError), files.open_folder(None, copy.git, *folders) as fd:
            os.unlink(name, dir_fd=fd)


def read_refs(git: Callable[..., bytes]) -> RefState:
    """Return the refs of a repository. `git` runs a command in it, and returns the output."""
    state = RefState()
    for line in git("for-each-ref", "--format=%(HEAD)%(objectname) %(refname)").splitlines():
        commit, name = os.fsdecode(line[1:]).split(" ", 1)
        state.refs[name] = commit
        if line.startswith(b"*"):
            state.head, state.branch = commit, name
    if not state.head:
        state.head = git("rev-list", "-1", "--ignore-missing", "HEAD", "--").decode().strip()
    if state.refs.pop("refs/stash", None):
        state.stashes = git("rev-list", "--walk-reflogs", "refs/stash", "--").decode().split()
    return state


def refs_of(copy: WorkspaceCopy) -> RefState:
    return read_refs(lambda *words: run_git(copy, *words))


def head_in(git_folder: str) -> tuple[str, str]:
    """Return HEAD's commit and branch, where refs are files. What cannot be read is ""."""
    text, branch = os.fsdecode(files.read(f"{git_folder}/HEAD", 4096) or b"").strip(), ""
    if named := re.fullmatch(r"ref: (refs/heads/[^\s\0]+)", text):
        branch = named[1]
        text = os.fsdecode(files.read(f"{git_folder}/{branch}", 4096) or b"").strip()
        if not text:
            packed = os.fsdecode(files.read(f"{git_folder}/packed-refs") or b"")
            text = packed[: max(0, packed.find(f" {branch}\n"))].rpartition("\n")[2]
    return (text, branch) if re.fullmatch(r"[0-9a-f]{40,64}", text) else ("", "")


def head_of(copy: WorkspaceCopy) -> tuple[str, str]:
    """Return HEAD's commit and branch. Each step of a run asks, so git starts only if it must."""
    if not has_reftable(copy.git):
        return head_in(copy.git)
    try:
        state = refs_of(copy)
    except CtxError:
        return "", ""
    return state.head, state.branch


def point_head(copy: WorkspaceCopy, branch: str, commit: str) -> None:
    """Put HEAD on a branch or, with none, detach it at a commit."""
    if branch:
        run_git(copy, "symbolic-ref", "HEAD", branch, is_writable=True)
    else:
        run_git(copy, "update-ref", "--no-deref", "HEAD", commit, is_writable=True)


def refs_stamp(copy: WorkspaceCopy) -> bytes:
    """Return a hash that changes with any ref. git replaces a ref's file, and so its inode."""
    stamps = [
        (path, info.st_ino, info.st_ctime_ns, info.st_size)
        for name in _REF_FILES
        for path, info in walk(copy.git, name)
    ]
    return hashlib.sha256(repr(stamps).encode()).digest()


def users_commits(db: CopyDatabase) -> set[str]:
    """Return the commits that the user's refs have led to, at the start or at a sync."""
    states = db.load(db.record.users_refs, list[RefState])
    return {id for s in states for id in (s.head, *s.refs.values(), *s.stashes) if id}


def revisions(wanted: set[str], unwanted: set[str]) -> bytes:
    """Return the input of `git rev-list --stdin`."""
    return "".join([*(f"{id}\n" for id in wanted), *(f"^{id}\n" for id in unwanted)]).encode()


def _find_own_tips(db: CopyDatabase) -> dict[str, str]:
    state, known = refs_of(db.copy), users_commits(db)
    tips = {"HEAD": state.head} if state.head else {}
    for name, commit in state.refs.items():
        if name.startswith("refs/remotes/"):  # The agent has fetched it, or pushed it.
            known.add(commit)
        elif name != state.branch:
            tips[name] = commit
    tips |= {f"refs/stash-{number}": commit for number, commit in enumerate(state.stashes)}
    tips = {name: commit for name, commit in tips.items() if commit not in known}
    if not tips:
        return {}
    # A tag's own object stands in the way of its commit.
    asked = "".join(f"{commit}^{{commit}}\n" for commit in tips.values()).encode()
    peeled = run_git(db.copy, "cat-file", "--batch-check=%(objectname)", stdin=asked).decode()
    tips = {n: c for n, c in zip(tips, peeled.splitlines(), strict=True) if c.isalnum()}
    given = revisions(set(tips.values()), known)
    command = ("rev-list", "--parents", "--ignore-missing", "--stdin")
    rows = [line.split() for line in run_git(db.copy, *command, stdin=given).decode().splitlines()]
    # A ref that another one contains adds nothing.
    contained = {parent for row in rows for parent in row[1:]}
    new = {row[0] for row in rows}
    found: dict[str, str] = {}
    for name, commit in tips.items():
        if commit in new and (name == "HEAD" or commit not in (*contained, *found.values())):
            found[name] = commit
    return found


def own_tips(db: CopyDatabase) -> dict[str, str]:
    """Return the refs that lead to commits of the agent's. The current branch is called HEAD."""
    if not db.copy.git_at:
        return {}
    stamp = refs_stamp(db.copy)
    if not db.record.own_tips or db.record.own_tips[0] != stamp:
        db.record.own_tips = stamp, _find_own_tips(db)
    return db.record.own_tips[1]


def changed_submodules(copy: WorkspaceCopy) -> list[bytes]:
    """Return the git directories of the submodules to which the agent has added objects."""
    if not copy.object_stores:
        return []
    changed = []
    for shared in copy.object_stores[0]:
        if shared.path.startswith(b"modules/") and not shared.path.endswith(b"/lfs/objects"):
            inner = (path.removeprefix(shared.path) for path, _ in walk(copy.git, shared.path))
            if any(path.count(b"/") > 1 and not path.startswith(b"/info/") for path in inner):
                changed.append(b".git/" + shared.path.removesuffix(b"/objects"))
    return changed


def operation_in_progress(copy: WorkspaceCopy) -> str:
    """Return what git is in the middle of in the copy, such as "a rebase", or ""."""
    for name, operation in IN_PROGRESS.items():
        if os.path.lexists(f"{copy.git}/{name}"):
            return operation
    return ""
