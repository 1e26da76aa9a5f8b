"""Run git on the user's repository, with an index and an object store that are thrown away.

So the attributes, filters and merge drivers that apply are the user's, no hook runs, and the
repository gains nothing until `publish` is called. A workspace without one gets an empty one.
"""

import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, NamedTuple

from cortexfs.abi.errors import CtxError
from cortexfs.abi.text import one_line
from cortexfs.checkpoints.database import TreeEntry
from cortexfs.checkpoints.differences import ancestors
from cortexfs.copies.record import CopyDatabase, Entries
from cortexfs.host import files, git
from cortexfs.host.tree_copy import copy_file

_SETTINGS = (
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.safecrlf=false",
    "core.sparseCheckout=false",
    "core.splitIndex=false",
    "core.untrackedCache=false",
    "index.sparse=false",
)
_IDENTITY = b"CortexFS <cortexfs@localhost> 0 +0000"
_ATTRIBUTES = b".gitattributes"
REFLOG_MESSAGE = "ctx agent apply"
LINK, SUBMODULE = b"120000", b"160000"


class Blob(NamedTuple):
    """A file in a git tree."""

    mode: bytes
    id: str


class TreeMerge(NamedTuple):
    """The result of merging two git trees."""

    tree: str
    conflicts: dict[bytes, set[int]]
    """For each path, which versions it has: 1 is the base's, 2 ours and 3 theirs."""
    labels: tuple[str, str] = ("", "")
    """What the markers call the two sides."""


class ScratchGit:
    """It is valid only inside `scratch_git`. Paths are relative to the workspace."""

    def __init__(self, db: CopyDatabase, folder: str) -> None:
        self._db, self._folder, self._top = db, folder, db.copy.workspace
        self._count = 0
        self.settings = list(_SETTINGS)
        self._own = {k: v for k, v in os.environ.items() if k[:4] != "GIT_" or _is_personal(k)}
        self._own |= {"GIT_ALLOW_PROTOCOL": "", "GIT_NO_REPLACE_OBJECTS": "1"}
        asked = ("--absolute-git-dir", "--show-toplevel", "--git-path", "objects", "--show-prefix")
        answer = git.query(self._top, "rev-parse", *asked, variables=self._own)
        self.is_repository, self._prefix = answer is not None, b""
        borrowed = [
            f"{db.copy.top_of_snapshot(shared)}/objects"
            for stores in db.copy.object_stores
            for shared in stores
            if shared.path == b"objects"
        ]
        if answer is None:
            directory, borrowed = f"{folder}/git", []
            git.query(folder, "init", "--quiet", "--bare", "--template=", directory)
        else:
            directory, self._top, objects, prefix = os.fsdecode(answer).split("\n")[:4]
            borrowed.append(os.path.join(db.copy.workspace, objects))
            self._prefix = os.fsencode(prefix)
        self._own |= {"GIT_DIR": directory, "GIT_WORK_TREE": self._top}
        os.makedirs(f"{folder}/objects/info")
        with open(f"{folder}/objects/info/alternates", "wb") as file:
            file.write(os.fsencode("".join(f"{path}\n" for path in borrowed)))
        # With no index, attributes come from the user's files alone.
        self._scratch = {"GIT_OBJECT_DIRECTORY": f"{folder}/objects"}
        self._scratch["GIT_INDEX_FILE"] = f"{folder}/no-index"

    def _call(
        self,
        words: tuple[str | bytes, ...],
        variables: dict[str, str],
        stdin: bytes | IO[bytes] = b"",
        stdout: IO[bytes] | int = subprocess.PIPE,
        allowed: tuple[int, ...] = (0,),
    ) -> subprocess.CompletedProcess[bytes]:
        options = [word for setting in self.settings for word in ("-c", setting)]
        variables = self._own | variables
        done = subprocess.run(
            ["git", "--literal-pathspecs", *options, *words],
            cwd=variables["GIT_WORK_TREE"],
            env=variables,
            input=stdin if isinstance(stdin, bytes) else None,
            stdin=None if isinstance(stdin, bytes) else stdin,
            stdout=stdout,
            stderr=subprocess.PIPE,
        )
        if done.returncode in allowed:
            return done
        if done.stderr.startswith(b"usage: git merge-tree <base-tree>"):
            raise CtxError("ENXIO", "a merge needs git 2.38 or later", "upgrade git")
        reason = one_line(done.stderr.decode(errors="replace").strip(), 400)
        raise CtxError("EIO", f"nothing was changed, as git {os.fsdecode(words[0])} said: {reason}")

    def run(
        self,
        *words: str | bytes,
        stdin: bytes | IO[bytes] = b"",
        stdout: IO[bytes] | int = subprocess.PIPE,
    ) -> bytes:
        return self._call(words, self._scratch, stdin, stdout).stdout or b""

    def answers(self, *words: str) -> str | None:
        """Return the output of a command that may fail, or None if it does."""
        done = self._call(words, self._scratch, allowed=(0, 1, 128, 129))
        return None if done.returncode else os.fsdecode(done.stdout).strip()

    def is_ancestor(self, older: str, newer: str) -> bool:
        return self.answers("merge-base", "--is-ancestor", older, newer) is not None

    def _new_place(self) -> str:
        self._count += 1
        return f"{self._folder}/{self._count}"

    @contextmanager
    def temporary_file(self) -> Iterator[IO[bytes]]:
        with open(self._new_place(), "w+b", buffering=0) as file:
            yield file

    def tree_of(self, commit: str) -> str:
        """Return a commit's tree, or the empty one if there is no commit."""
        if commit:
            return self.run("rev-parse", f"{commit}^{{tree}}").decode().strip()
        return self.run("mktree").decode().strip()

    def tree_if_there(self, commit: str) -> str:
        """Like `tree_of`, for a commit that may have been pruned: a subfolder has no snapshot."""
        found = commit and self.answers("rev-parse", "--verify", "--quiet", f"{commit}^{{tree}}")
        return found or self.tree_of("")

    def empty_file(self) -> Blob:
        return Blob(b"100644", self.run("hash-object", "-w", "--stdin").decode().strip())

    def _write_file(self, name: bytes, path: bytes, entry: TreeEntry) -> None:
        os.makedirs(os.path.dirname(name), exist_ok=True)
        if entry.is_stored:
            with open(name, "wb") as file:
                file.write(self._db.get(entry.hash))
        else:
            *folders, last = os.fsdecode(path).split("/")
            with (
                files.open_folder(None, self._db.copy.tree, *folders) as source,
                files.open_folder(None, os.fsdecode(os.path.dirname(name))) as target,
            ):
                copy_file(source, target, os.fsencode(last))
        os.chmod(name, 0o700 if entry.mode & 0o100 else 0o600)

    def _add_attributes(self, work_tree: bytes, paths: list[bytes]) -> None:
        """Give each folder the user's attributes, or empty ones, lest git take the index's."""
        for folder in {b"", *(folder for path in paths for folder in ancestors(path))}:
            name = os.path.join(folder, _ATTRIBUTES)
            with suppress(IsADirectoryError), open(os.path.join(work_tree, name), "wb") as file:
                file.write(files.read(f"{self._top}/{os.fsdecode(name)}") or b"")

    def tree_with(self, tree: str, entries: Entries) -> str:
        """Return a git tree with these files in it, as `git add` would store them.

        A large file is read from the copy's folder.
        """
        if not entries:
            return tree
        work_tree = self._new_place()
        os.mkdir(work_tree)
        variables = self._scratch | {
            "GIT_WORK_TREE": work_tree,
            "GIT_INDEX_FILE": self._new_place(),
        }
        added, gone, rows = [], [], []
        for path, entry in entries.items():
            full = self._prefix + path
            if not entry:
                gone.append(full)
            elif entry.kind == "link" or os.path.basename(path) == _ATTRIBUTES:
                mode = b"100755" if entry.mode & 0o100 else b"100644"
                words = ("hash-object", "-w", "--no-filters", "--stdin")
                blob = self.run(*words, stdin=self._db.get(entry.hash)).strip()
                rows.append(b"%s %s\t%s\0" % (LINK if entry.kind == "link" else mode, blob, full))
            else:
                self._write_file(os.path.join(os.fsencode(work_tree), full), path, entry)
                added.append(full)
        self._add_attributes(os.fsencode(work_tree), added)
        removals = [b"0 %s\t%s\0" % (b"0" * len(tree), path) for path in gone]
        update = ("update-index", "--add", "--replace", "-z")
        self._call(("read-tree", tree), variables)
        self._call((*update, "--index-info"), variables, b"".join(removals + rows))
        if added:
            self._call((*update, "--stdin"), variables, b"\0".join(added) + b"\0")
        return self._call(("write-tree",), variables).stdout.decode().strip()

    def tree_with_blobs(self, tree: str, blobs: dict[bytes, Blob | None]) -> str:
        variables = self._scratch | {"GIT_INDEX_FILE": self._new_place()}
        nothing = Blob(b"0", "0" * len(tree))
        rows = sorted(
            b"%s %s\t%s\0" % (blob.mode, blob.id.encode(), self._prefix + path)
            for path, given in blobs.items()
            for blob in [given or nothing]
        )
        self._call(("read-tree", tree), variables)
        words = ("update-index", "--add", "--replace", "-z", "--index-info")
        self._call(words, variables, b"".join(rows))
        return self._call(("write-tree",), variables).stdout.decode().strip()

    def differences(self, old: str, new: str) -> dict[bytes, tuple[Blob | None, Blob | None]]:
        """Return the two versions of each file of the workspace that differs between two trees."""
        if old == new:
            return {}
        fields = self.run("diff-tree", "-r", "-z", "--no-renames", old, new).split(b"\0")
        found = {}
        for info, path in zip(fields[::2], fields[1::2], strict=False):
            *modes, old_id, new_id, _ = info[1:].split()
            sides = [Blob(m, i.decode()) for m, i in zip(modes, (old_id, new_id), strict=True)]
            before, after = (blob if blob.mode != b"000000" else None for blob in sides)
            if path.startswith(self._prefix):
                found[path.removeprefix(self._prefix)] = before, after
        return found

    def renamed(self, old: str, new: str) -> set[bytes]:
        """Return the paths of one tree whose files the other has under a new name."""
        words = ("diff-tree", "-r", "-z", "-M", "--diff-filter=R", "--name-status", old, new)
        return {path.removeprefix(self._prefix) for path in self.run(*words).split(b"\0")[1::3]}

    def distance(self, old: str, new: str) -> int:
        """Return in how many lines two trees differ. A binary file counts as one."""
        rows = self.run("diff-tree", "-r", "--numstat", old, new).splitlines()
        return sum(1 if row[:1] == b"-" else sum(map(int, row.split()[:2])) for row in rows)

    def submodules(self, tree: str) -> set[bytes]:
        rows = self.run("ls-tree", "-r", "-d", "-z", tree).split(b"\0")
        found = (row.partition(b"\t")[2] for row in rows if row.startswith(SUBMODULE))
        return {path.removeprefix(self._prefix) for path in found}

    def content(self, path: bytes, blob: Blob) -> bytes:
        """Return a file as a checkout would write it."""
        if blob.mode == LINK:
            return self.run("cat-file", "blob", blob.id)
        return self.run("cat-file", "--filters", b"--path=" + self._prefix + path, blob.id)

    def write_commit(self, tree: str, parents: list[str], rest: bytes) -> str:
        """Store a commit. `rest` is all of its text from the author on."""
        start = "".join([f"tree {tree}\n", *(f"parent {parent}\n" for parent in parents)])
        words = ("hash-object", "-w", "-t", "commit", "--stdin")
        return self.run(*words, stdin=start.encode() + rest).decode().strip()

    def merge(self, base: str, ours: str, theirs: str) -> TreeMerge:
        """Merge two trees, as `git merge` would if `base` were their common ancestor."""
        if theirs in (base, ours):
            return TreeMerge(ours, {})
        if ours == base:
            return TreeMerge(theirs, {})
        # Before version 2.40, merge-tree takes only commits.
        rest = b"author %s\ncommitter %s\n\n" % (_IDENTITY, _IDENTITY)
        start = self.write_commit(base, [], rest)
        labels = self.write_commit(ours, [start], rest), self.write_commit(theirs, [start], rest)
        words = ("merge-tree", "--write-tree", "--no-messages", "-z", *labels)
        done = self._call(words, self._scratch, allowed=(0, 1))
        tree, *rows = done.stdout.split(b"\0")
        conflicts: dict[bytes, set[int]] = {}
        for row in filter(None, rows):
            info, _, path = row.partition(b"\t")
            conflicts.setdefault(path.removeprefix(self._prefix), set()).add(int(info[-1:]))
        if done.returncode and not conflicts:
            # A folder was renamed in two ways, so git does not know where the new files belong.
            added = (path for path, (old, _) in self.differences(base, theirs).items() if not old)
            conflicts = {path: {3} for path in added}
        return TreeMerge(tree.decode(), conflicts, labels)

    def check_out(self, commit: str, work_tree: str, index: str) -> None:
        """Write a commit's files into an empty folder, and their index into a new file."""
        files.remove_if_exists(index)
        variables = self._scratch | {"GIT_WORK_TREE": work_tree, "GIT_INDEX_FILE": index}
        self._call(("read-tree", "--reset", "-u", "--no-recurse-submodules", commit), variables)

    def publish(self, commits: list[str]) -> None:
        """Give the user's repository the objects that these commits need."""
        with self.temporary_file() as pack:
            wanted = "".join(f"{commit}\n" for commit in commits).encode()
            known = self.run("for-each-ref", "--format=^%(objectname)")
            self.run("pack-objects", "--revs", "--stdout", "-q", stdin=wanted + known, stdout=pack)
            pack.seek(0)
            self._call(("unpack-objects", "-q"), {}, pack)

    def set_branches(self, branches: dict[str, str], earlier: dict[str, str]) -> None:
        """Set branches of the user's. Each must be at its `earlier` commit, or else be new."""
        rows = "".join(
            f"update refs/heads/{name}\0{id}\0{earlier.get(name, '0' * len(id))}\0"
            for name, id in branches.items()
        )
        words = ("update-ref", "--create-reflog", "-m", REFLOG_MESSAGE, "-z", "--stdin")
        self._call(words, {}, os.fsencode(rows))


def _is_personal(variable: str) -> bool:
    """Whether one of git's variables is about the user, and not about one repository."""
    return re.match(r"GIT_(?:AUTHOR|COMMITTER|CONFIG)_|GIT_EXEC_PATH", variable) is not None


@contextmanager
def scratch_git(db: CopyDatabase) -> Iterator[ScratchGit]:
    import tempfile  # Most applies merge no file.

    with tempfile.TemporaryDirectory(prefix="cortexfs-git-") as folder:
        yield ScratchGit(db, os.path.realpath(folder))
