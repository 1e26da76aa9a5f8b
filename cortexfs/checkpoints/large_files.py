"""Keep the files that are too large for the database beside it, by their path and stamp."""

import os
from contextlib import suppress

from cortexfs.checkpoints.database import CheckpointDatabase, TreeEntry, unstored_entry
from cortexfs.host.files import closing_fd, open_folder, temporary_name
from cortexfs.host.tree_copy import copy_file


def keep(db: CheckpointDatabase, fd: int, name: str, path: bytes, entry: TreeEntry) -> bool:
    """Keep a file of the open folder `fd`. Returns False if it is no longer that entry."""
    kept = db.kept_file(path, entry)
    with suppress(FileNotFoundError):
        os.chmod(kept, 0o600)  # This renews its ctime, by which unused files are removed.
        return True
    folder, kept_name = os.path.split(kept)
    partial = temporary_name(kept_name)
    with open_folder(None, folder) as store:
        try:
            with suppress(FileNotFoundError):
                os.unlink(partial, dir_fd=store)
            info = copy_file(fd, store, os.fsencode(name), os.fsencode(partial))
            if not info or unstored_entry("large", info).hash != entry.hash:
                return False
            with closing_fd(os.open(partial, os.O_RDONLY | os.O_NOFOLLOW, dir_fd=store)) as file:
                os.fchmod(file, 0o600)
                os.fsync(file)
            os.rename(partial, kept_name, src_dir_fd=store, dst_dir_fd=store)
            return True
        finally:
            with suppress(FileNotFoundError):
                os.unlink(partial, dir_fd=store)


def keep_present(db: CheckpointDatabase, paths: list[bytes]) -> None:
    """Keep these files as they are now, in place of the versions that no run can bring back.

    One that cannot be kept, as on a full disk, is named by an undo that needs it.
    """
    present = set()
    for path in paths:
        *folders, name = os.fsdecode(path).split("/")
        with suppress(OSError), open_folder(None, db.workspace, *folders) as fd:
            entry = unstored_entry("large", os.lstat(name, dir_fd=fd))
            if keep(db, fd, name, path, entry):
                present.add(db.kept_file(path, entry))
    others = set(db.kept_files()) - present
    # A run that is going on may yet change a file of which it has only an older version.
    if others and all(span.after is not None or span.undoes for span in db.spans()):
        for unneeded in others - db.replaced_files():
            os.unlink(unneeded)
