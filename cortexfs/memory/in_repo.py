"""Move a project's records from the user's memory store into the project's repository.

Reviews and the notes of sessions stay in the user's store. When the user accepts a lesson from the
repository, its text is copied there.
"""

import os

from cortexfs.abi.errors import CtxError
from cortexfs.host import files
from cortexfs.memory import lessons
from cortexfs.memory.projects import IN_REPO
from cortexfs.memory.scope import MemoryScope
from cortexfs.memory.search.index import refresh, with_index


def move_to_repo(scope: MemoryScope) -> int:
    """Move the project's records, and return how many were moved.

    Preferences, the reviews of lessons and the notes made from sessions stay private.
    """
    assert scope.location
    home, repo = scope.folder(private=True), os.path.join(scope.location.root, IN_REPO)
    indexed = with_index(scope, lambda index: index.records())
    own = [record for record in indexed if record.home == home]
    private = ("lesson", "preferences")
    moving = [r for r in own if r.kind not in private and not r.id.startswith("session-")]
    targets = {record.file: f"{repo}/{os.path.relpath(record.file, home)}" for record in moving}
    for file, target in targets.items():
        if os.path.lexists(target) and files.read(target) != files.read(file):
            raise CtxError("EEXIST", f"{target} differs from {file}", "rename one; nothing moved")
    files.write(f"{repo}/.gitkeep", "")
    scope.projects.allow_repo(scope.location)
    for file, target in targets.items():
        with open(file, "rb") as original:
            files.write(target, original.read())
            status = os.fstat(original.fileno())
        # A file without front matter is dated by its modification time, so preserve that.
        os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns), follow_symlinks=False)
        os.unlink(file)
    for record in own:
        if record.kind == "lesson" and not record.marks:
            lessons.share(repo, record)
    refresh(scope)
    return len(targets)
