"""Formatting changes as a patch that `git apply` takes. git itself compares the contents."""

import hashlib
import os
import re
import subprocess
from contextlib import ExitStack, suppress
from typing import NamedTuple

from cortexfs.abi.errors import CtxError
from cortexfs.checkpoints.database import Change, CheckpointDatabase, TreeEntry
from cortexfs.checkpoints.differences import is_folder

_BLOCK = 4096
_SECTION = re.compile(rb"^diff --git a/(\d+) .*\nindex .*\n(?:--- .*\n\+\+\+ .*\n)?", re.MULTILINE)


class FileChange(NamedTuple):
    """A change of one file or link, with both contents. It needs no database."""

    change: Change
    old: bytes
    new: bytes


def isolated_git_variables() -> dict[str, str]:
    """No setting, attribute or repository of the user's may shape the output, or run a program."""
    unset = dict.fromkeys(("GIT_CONFIG_SYSTEM", "GIT_CONFIG_GLOBAL", "GIT_DIR"), os.devnull)
    return unset | {"PATH": os.environ.get("PATH", os.defpath)}


def load(db: CheckpointDatabase, changes: list[Change]) -> list[FileChange]:
    """Return the changes that a patch can show, which leaves out folders and unstored files."""
    loaded = []
    for path, *pair in changes:
        old, new = (None if is_folder(entry) else entry for entry in pair)
        if (old or new) and all(entry.is_stored for entry in (old, new) if entry):
            is_replaced = old and new and old.kind != new.kind
            for sides in [(old, None), (None, new)] if is_replaced else [(old, new)]:
                contents = (db.get(entry.hash) if entry else b"" for entry in sides)
                loaded.append(FileChange(Change(path, *sides), *contents))
    return loaded


def _git_mode(entry: TreeEntry) -> bytes:
    return b"120000" if entry.kind == "link" else b"10%04o" % entry.mode


def _quoted(path: bytes) -> bytes:
    """Quote a name as git does, if it would otherwise break the patch."""
    special = {byte for byte in path if byte < 32 or byte in b'"\\'}
    body = b"".join(b"\\%03o" % byte if byte in special else bytes([byte]) for byte in path)
    return b'"%s"' % body if special else path


def _blob_id(entry: TreeEntry | None, data: bytes) -> bytes:
    blob = b"blob %d\0%s" % (len(data), data)
    return hashlib.sha1(blob, usedforsecurity=False).hexdigest().encode() if entry else b"0" * 40


def _place_for(size: int) -> str:
    """Return where to write that much. A user with a full disk needs a diff to see what to drop."""
    for folder in (os.environ.get("TMPDIR") or "/tmp", "/dev/shm"):
        with suppress(OSError):
            disk = os.statvfs(folder)
            if disk.f_bavail * disk.f_frsize > size + 8 * _BLOCK and os.access(folder, os.W_OK):
                return os.path.abspath(folder)
    return "/var/tmp"


def _bodies(files: list[FileChange], binary: bool) -> dict[int, bytes]:
    """Compare all contents in one run of git, under numbers in place of their names."""
    size = sum(len(file.old) + len(file.new) + 2 * _BLOCK for file in files)
    # tempfile and the modules that it loads would take longer than git does.
    folder = f"{_place_for(size)}/cortexfs-diff-{os.urandom(8).hex()}"
    with ExitStack() as removal:
        for made in (folder, f"{folder}/a", f"{folder}/b"):
            os.mkdir(made, 0o700)
            removal.callback(os.rmdir, made)
        for number, file in enumerate(files):
            for side, content in (("a", file.old), ("b", file.new)):
                with open(f"{folder}/{side}/{number}", "xb") as copy:
                    removal.callback(os.unlink, copy.name)
                    copy.write(content)
        command = ["git", "diff", "--no-index", "--no-prefix", "--no-renames"]
        command += ["--binary", "a", "b"] if binary else ["a", "b"]
        variables = isolated_git_variables()
        done = subprocess.run(command, cwd=folder, env=variables, capture_output=True)
    if done.returncode not in (0, 1):
        raise CtxError("EIO", f"git diff failed: {done.stderr.decode(errors='replace').strip()}")
    parts = _SECTION.split(done.stdout)
    return dict(zip(map(int, parts[1::2]), parts[2::2], strict=True))


def count_lines(files: list[FileChange]) -> tuple[int, int]:
    """Return how many lines were added and removed."""
    bodies = _bodies(files, binary=False).values() if files else []
    return sum(body.count(b"\n+") for body in bodies), sum(body.count(b"\n-") for body in bodies)


def format_patch(files: list[FileChange], *, binary: bool) -> bytes:
    """Without `binary`, a binary file gets only a line that says that it differs."""
    bodies, pieces = _bodies(files, binary) if files else {}, []
    for number, ((path, old, new), before, after) in enumerate(files):
        left, right = _quoted(b"a/" + path), _quoted(b"b/" + path)
        pieces.append(b"diff --git %s %s\n" % (left, right))
        if old and new and old.mode != new.mode:
            pieces.append(b"old mode %s\nnew mode %s\n" % (_git_mode(old), _git_mode(new)))
        elif entry := (None if old and new else old or new):
            pieces.append(b"%s file mode %s\n" % (b"deleted" if old else b"new", _git_mode(entry)))
        left, right = left if old else b"/dev/null", right if new else b"/dev/null"
        body = bodies.get(number, b"")
        if body.startswith(b"@@"):
            pieces.append(b"--- %s\n+++ %s\n%s" % (left, right, body))
        elif body.startswith(b"GIT binary patch"):
            pieces.append(b"index %s..%s\n%s" % (_blob_id(old, before), _blob_id(new, after), body))
        elif body:
            pieces.append(b"Binary files %s and %s differ\n" % (left, right))
    return b"".join(pieces)
