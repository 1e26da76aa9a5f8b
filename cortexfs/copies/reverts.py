"""Find where a copy's change takes back the work that the user had not committed.

`git checkout FILE`, `git stash` and `git clean` do that in passing, and in a patch it looks like
any other edit.
"""

import hashlib

from cortexfs.checkpoints.database import Change
from cortexfs.copies.record import CopyDatabase
from cortexfs.host import git


def _blob_id(data: bytes, like: bytes) -> bytes:
    algorithm = "sha1" if len(like) == 40 else "sha256"
    blob = b"blob %d\0%s" % (len(data), data)
    return hashlib.new(algorithm, blob, usedforsecurity=False).hexdigest().encode()


def reverted_work(db: CopyDatabase, changes: list[Change]) -> list[bytes]:
    """Return the files that the changes put back as committed, or delete though never committed."""
    head, kept = db.record.starts[-1].head, {change.new.hash for change in changes if change.new}
    candidates = [
        change
        for change in changes
        if change.old and change.old.kind == "file" and change.old.hash not in kept
        if b"\n" not in change.path
    ]
    if not (head and candidates):
        return []
    asked = b"".join(b"%s:./%s\n" % (head.encode(), change.path) for change in candidates)
    words = ("cat-file", "--batch-check=%(objectname)")
    answers = git.query(db.copy.workspace, *words, stdin=head.encode() + b"\n" + asked) or b""
    commit, *blobs = answers.split(b"\n")
    if not commit.isalnum():  # The user has pruned it.
        return []
    found = []
    for (path, _, new), blob in zip(candidates, blobs, strict=False):
        if not new:
            is_reverted = blob.endswith(b" missing")
        else:
            is_reverted = new.kind == "file" and _blob_id(db.get(new.hash), commit) == blob
        if is_reverted:
            found.append(path)
    return found
