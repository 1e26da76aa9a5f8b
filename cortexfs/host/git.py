"""Query a git repository whose configuration an agent may have written.

Use only commands that read the index or objects. Other commands run hooks and filters.
"""

import os
import subprocess

_SAFE_OPTIONS = ("--literal-pathspecs", "--no-optional-locks", "-c", "core.fsmonitor=false")
# A missing object would start a fetch, by a command that the repository's config may name.
_OFFLINE = {"GIT_ALLOW_PROTOCOL": "", "GIT_NO_LAZY_FETCH": "1"}


def query(
    top: str,
    *arguments: str,
    stdin: bytes = b"",
    seconds: float = 10,
    variables: dict[str, str] | None = None,
) -> bytes | None:
    """Run git and return its output. A failure gives None, to tell it from an empty file."""
    environment = {key: value for key, value in os.environ.items() if key[:4] != "GIT_"}
    environment |= variables or {}
    command = ["git", "-C", top, *_SAFE_OPTIONS, *arguments]
    try:
        result = subprocess.run(
            command, input=stdin, capture_output=True, env=environment | _OFFLINE, timeout=seconds
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return None if result.returncode else result.stdout


def settings(folder: str, variables: dict[str, str] | None = None) -> bytes | None:
    """List the settings that apply in a folder: each one's scope, file and entry, ended by NULs."""
    command = ("config", "--list", "-z", "--show-scope", "--show-origin")
    return query(folder, *command, variables=variables)
