"""Merging one file three ways, with `git merge-file`."""

import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from cortexfs.checkpoints.patch import isolated_git_variables


class Merged(NamedTuple):
    """The result of a merge. If it is not clean, the text has conflict markers."""

    text: bytes
    is_clean: bool


def merge_text(base: bytes, yours: bytes, theirs: bytes) -> Merged | None:
    """Returns None for binary content, which cannot be merged."""
    with tempfile.TemporaryDirectory() as folder:
        sides = {"yours": yours, "base": base, "agent": theirs}
        for name, content in sides.items():
            Path(folder, name).write_bytes(content)
        command = ["git", "merge-file", "--stdout", *sides]
        done = subprocess.run(
            command, cwd=folder, env=isolated_git_variables(), capture_output=True
        )
    # The status is the number of conflicts, up to 127.
    return Merged(done.stdout, not done.returncode) if 0 <= done.returncode < 128 else None
