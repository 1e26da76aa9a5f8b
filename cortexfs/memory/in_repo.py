"""Moving a project's records into its repository."""

import os

from cortexfs.abi.errors import CtxError
from cortexfs.host import files
from cortexfs.memory import lessons
from cortexfs.memory.projects import IN_REPO
from cortexfs.memory.scope import MemoryScope
from cortexfs.memory.search.index import consult, refresh


def adopt(view: MemoryScope) -> int:
    """Returns how many were moved. Lessons' reviews and notes of sessions stay private."""
    assert view.place
    home, repo = view.folder(private=True), os.path.join(view.place.root, IN_REPO)
    own = [one for one in consult(view, lambda index: index.records()) if one.home == home]
    private = ("lesson", "preferences")
    moving = [r for r in own if r.kind not in private and not r.id.startswith("session-")]
    targets = {one.file: f"{repo}/{os.path.relpath(one.file, home)}" for one in moving}
    for file, target in targets.items():
        if os.path.lexists(target) and files.read(target) != files.read(file):
            raise CtxError("EEXIST", f"{target} differs from {file}", "rename one; nothing moved")
    files.write(f"{repo}/.gitkeep", "")
    for file, target in targets.items():
        with open(file, "rb") as original:
            files.write(target, original.read())
            found = os.fstat(original.fileno())
        # A plain file's date is its modification time.
        os.utime(target, ns=(found.st_atime_ns, found.st_mtime_ns), follow_symlinks=False)
        os.unlink(file)
    for record in own:
        if record.kind == "lesson" and not record.marks:
            lessons.share(repo, record)
    refresh(view)
    return len(targets)
