"""Give a new copy the old one's git files, and tell the user's commits from the agent's.

Refs are read as text, since no git may run on the host in what an agent has written.
"""

import os
import re
import tempfile

from cortexfs.copies import git_directory, snapshots
from cortexfs.copies.git_directory import UsersGit
from cortexfs.copies.real_tree import users_refs
from cortexfs.copies.record import CopyDatabase, GitStart, RefState
from cortexfs.copies.store import SharedFolder, WorkspaceCopy
from cortexfs.host import files
from cortexfs.migrations.private_copies.layer import lay_entry
from cortexfs.migrations.private_copies.old_copy import OldCopy
from cortexfs.migrations.private_copies.project import Project
from cortexfs.sandbox.workspace.masks import git_text_to_show

_MAX_BYTES = 1 << 30
_ID = r"[0-9a-f]{40}(?:[0-9a-f]{24})?"
_REFS = re.compile(rb"(?:.*/)?refs/")
# A login, a lock of a process that has ended, and what describes packs that are now elsewhere.
_LEFT_OUT = re.compile(
    rb"(?:.*/)?(?:FETCH_HEAD|gc\.pid|gc\.log|objects/info/.+|multi-pack-index.*)|commondir|gitdir"
)
_MAY_HOLD_LOGIN = re.compile(rb"(?:.*/)?(?:config|config\.worktree|logs/.+)")


def without_logins(path: str, text: str) -> str:
    """An agent's `hide` file is in the tree, which we may not read. So no line exempts these."""
    return git_text_to_show(((),), path, text)


def _git_entries(old: OldCopy) -> dict[bytes, bytes]:
    """Return the layer's path for each path in its git directory."""
    return {path[5:]: path for path in old.entries if path.startswith(b".git/")}


def has_own_objects(old: OldCopy) -> bool:
    return any(b"objects/" in name and old.has(path) for name, path in _git_entries(old).items())


def _empty_snapshot(copy: WorkspaceCopy, taker: snapshots.Snapshots) -> SharedFolder:
    """A sync brings the user's objects only to a repository that has such a snapshot already."""
    with tempfile.TemporaryDirectory(dir=copy.folder) as top:
        os.mkdir(f"{top}/objects")
        return taker.take(top, b"objects", "objects")


def start_full_copy(old: OldCopy, project: Project, copy: WorkspaceCopy) -> None:
    """Make the git directory of a full copy, if its project was the top of a repository."""
    users = UsersGit.of(copy.workspace) if project.is_present else None
    has_own = old.has_folder(b".git") and bool(users or old.record.head)
    if not has_own and not (users and old.has(b".git")):
        return
    copy.git_at = users.own if users else f"{copy.workspace}/.git"
    os.mkdir(f"{copy.tree}/.git")
    with snapshots.taking(copy) as taker:
        if users and not has_own:  # A linked worktree's copy had only the user's repository.
            git_directory.copy_directory(users, copy, without_logins)
            stores = git_directory.take_objects(users, taker)
        else:
            os.mkdir(copy.git)
            stores = git_directory.take_objects(users, taker) if users else []
            stores = [shared for shared in stores if old.has_folder(b".git/" + shared.path)]
        copy.object_stores = [stores or [_empty_snapshot(copy, taker)]]
    git_directory.write_alternates(copy)


def lay_git_files(old: OldCopy, copy: WorkspaceCopy) -> None:
    borrowed = [copy.top_of_snapshot(shared) for shared in copy.object_stores[0]]
    left_out: set[bytes] = set()
    for name, path in _git_entries(old).items():
        relative, is_folder = os.fsdecode(name), old.has_folder(path)
        is_borrowed = not is_folder and any(os.path.isfile(f"{t}/{relative}") for t in borrowed)
        is_useless = name.endswith(b".lock") or (
            _LEFT_OUT.fullmatch(name) and not _REFS.match(name)
        )
        if is_borrowed or is_useless or os.path.dirname(name) in left_out:
            left_out.add(name)
            continue
        lay_entry(old, path, target := f"{copy.git}/{relative}")
        if _MAY_HOLD_LOGIN.fullmatch(name) and (data := files.read(target, _MAX_BYTES)):
            shown = os.fsencode(without_logins(f"/{relative}", os.fsdecode(data)))
            if shown != data:
                files.replace(target, shown, durable=False)
    git_directory.write_alternates(copy)


def _text(path: str) -> str:
    return os.fsdecode(files.read(path, _MAX_BYTES) or b"")


def _packed_refs(git: str) -> dict[str, str]:
    rows = re.findall(rf"(?m)^({_ID}) (refs/\S+)$", _text(f"{git}/packed-refs"))
    return {name: commit for commit, name in rows}


def _ids_in(path: str) -> list[str]:
    """Return the ids that a file of refs or a reflog leads to."""
    return re.findall(rf"(?m)^(?:{_ID} )?({_ID})\b", _text(path))


def _branch_of(git: str) -> str:
    found = re.fullmatch(r"ref: (refs/\S+)\n?", _text(f"{git}/HEAD"))
    return found[1] if found else ""


def head_of(copy: WorkspaceCopy) -> str:
    """Return the commit that the new copy has checked out, or ""."""
    branch = _branch_of(copy.git)
    loose = _ids_in(f"{copy.git}/{branch or 'HEAD'}")
    return loose[0] if loose else _packed_refs(copy.git).get(branch, "")


class UsersCommits:
    """Those of the commits named in an old layer that are not the agent's."""

    def __init__(self, old: OldCopy, project: Project) -> None:
        self._old, self._project = old, project
        named, self.ids = {old.record.head}, set[str]()
        for name, path in _git_entries(old).items():
            if name in (b"HEAD", b"packed-refs") or name.startswith((b"refs/", b"logs/")):
                named.update(ids := _ids_in(old.place_of(path)))
                if self._is_from_start(path):  # The user may have dropped such a branch since.
                    self.ids.update(ids)
        self._in_project = project.objects_among(named)
        self.ids |= self._in_project | {old.record.head} - {""}

    def _is_from_start(self, path: bytes) -> bool:
        old = self._old
        return old.is_full and old.has(path) and old.entries[path].st_mtime < old.record.started

    def _fork_point(self) -> str:
        """Return the user's commit on which the agent has last begun to commit, or ""."""
        log = _ids_in(self._old.place_of(b".git/logs/HEAD"))
        if not log or log[-1] in self.ids:
            return ""
        return next((commit for commit in reversed(log) if commit in self._in_project), "")

    def heads(self) -> list[str]:
        """Return the commits that the copy starts from, of those that the project still has."""
        old = self._old
        if not self._project.is_present:
            return [old.record.head] if old.is_full and old.record.head else []
        heads = dict.fromkeys([old.record.head, self._fork_point()])
        return [commit for commit in heads if commit in self._in_project]

    def _refs_of_full_copy(self) -> RefState:
        """Return the user's refs as the copy has them. A sync updates these, and no others."""
        old, git = self._old, self._old.place_of(b".git")
        now = users_refs(self._project.workspace).refs if self._project.is_present else {}
        places = dict.fromkeys(refs := _packed_refs(git), b".git/packed-refs")
        for name, path in _git_entries(old).items():
            if name.startswith(b"refs/") and (ids := _ids_in(old.place_of(path))):
                refs[os.fsdecode(name)], places[os.fsdecode(name)] = ids[0], path
        state = RefState(old.record.head)
        for ref, commit in refs.items():
            is_users = ref in now or self._is_from_start(places[ref])
            if is_users and commit in self.ids and ref != "refs/stash":
                state.refs[ref] = commit
        branch = _branch_of(git)
        if branch in now or self._is_from_start(b".git/HEAD"):
            state.branch = branch
            state.refs.setdefault(branch, old.record.head)
        return state

    def note_in(self, db: CopyDatabase, users_files: bytes) -> None:
        """Store the copy's starts. `users_files` is the checkpoint that the agent began with."""
        record = db.record
        states = db.load(record.users_refs, list[RefState])
        if self._old.is_full and self._old.has_folder(b".git"):
            states.append(self._refs_of_full_copy())
        # Of any state but the last, only the ids count.
        record.users_refs = db.store([RefState(stashes=sorted(self.ids)), *states])
        heads = self.heads() or [states[0].head]
        record.starts = [GitStart(head, users_files, head) for head in heads]
