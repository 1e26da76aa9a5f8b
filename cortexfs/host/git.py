"""Asking git about a repository whose config an agent may have written.

Ask only what reads the index or objects: other commands run hooks and filters.
"""

import os
import subprocess

_SAFELY = ("--literal-pathspecs", "--no-optional-locks", "-c", "core.fsmonitor=false")
# A missing object would start a fetch, by a command that the repository's config may name.
_OFFLINE = {"GIT_ALLOW_PROTOCOL": "", "GIT_NO_LAZY_FETCH": "1"}


def ask(top: str, *words: str, given: bytes = b"", seconds: float = 10) -> bytes | None:
    """None if git fails, which must not pass for an empty file's content."""
    environment = {key: value for key, value in os.environ.items() if key[:4] != "GIT_"}
    command = ["git", "-C", top, *_SAFELY, *words]
    try:
        done = subprocess.run(
            command, input=given, capture_output=True, env=environment | _OFFLINE, timeout=seconds
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return None if done.returncode else done.stdout
