"""A folder's files as a value, and plain `git merge` as the oracle for a merge of such values."""

import os
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

GIT_VARIABLES = {"PATH": "/usr/local/bin:/usr/bin:/bin", "GIT_EDITOR": "true"}
GIT_VARIABLES |= {f"GIT_{role}_NAME": "U" for role in ("AUTHOR", "COMMITTER")}
GIT_VARIABLES |= {f"GIT_{role}_EMAIL": "u@example.org" for role in ("AUTHOR", "COMMITTER")}


class File(NamedTuple):
    data: bytes
    kind: str = "plain"
    """Or `executable`, or `link`."""


def git(top, *words, check=True, stdin=b""):
    command = ["git", "-C", top, "-c", "gc.auto=0", "-c", "maintenance.auto=false", *words]
    done = subprocess.run(command, input=stdin, capture_output=True, env=GIT_VARIABLES)
    assert not (check and done.returncode), done
    return done


def read_files(top):
    """Return every file and link below `top`, but for git's own."""
    found = {}
    for folder, folders, names in os.walk(top):
        folders[:] = [name for name in folders if name != ".git"]
        for path in (Path(folder, name) for name in (*folders, *names)):
            name = str(path.relative_to(top))
            if path.is_symlink():
                found[name] = File(os.fsencode(path.readlink()), "link")
            elif path.is_file():
                kind = "executable" if path.stat().st_mode & 0o100 else "plain"
                found[name] = File(path.read_bytes(), kind)
    return found


def write_files(top, files):
    for name, (data, kind) in files.items():
        (path := Path(top, name)).parent.mkdir(parents=True, exist_ok=True)
        if kind == "link":
            path.symlink_to(os.fsdecode(data))
        else:
            path.write_bytes(data)
            path.chmod(0o755 if kind == "executable" else 0o644)


def _commit(branch, files, parent=b""):
    """Return one commit for `git fast-import`."""
    text = b"commit refs/heads/%s\ncommitter U <u@example.org> 0 +0000\ndata 0\n" % branch
    if parent:
        text += b"from refs/heads/%s\ndeleteall\n" % parent
    for name, (data, kind) in files.items():
        mode = {"plain": b"100644", "executable": b"100755", "link": b"120000"}[kind]
        text += b"M %s inline %s\ndata %d\n%s\n" % (mode, name.encode(), len(data), data)
    return text


def _new_repository(top):
    shutil.rmtree(top, ignore_errors=True)
    top.mkdir()
    git(top, "init", "-q", "--template=")


def git_merge(top, base, ours, theirs):
    """Return the files that `git merge` leaves in a new repository, or None if it conflicts."""
    _new_repository(top)
    sides = _commit(b"ours", ours, b"base") + _commit(b"theirs", theirs, b"base")
    git(top, "fast-import", stdin=_commit(b"base", base) + sides)
    git(top, "checkout", "-q", "ours")
    return None if git(top, "merge", "theirs", check=False).returncode else read_files(top)


def git_apply(top, base, patch):
    """Return the files that a patch makes of `base`."""
    _new_repository(top)
    write_files(top, base)
    if patch:
        git(top, "apply", stdin=patch)
    return read_files(top)
