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


def status(top: str, seconds: float) -> list[str]:
    """Return the branch line and a line for each changed path, or nothing if git fails."""
    # To compare a file, git would run its filter. So each one that is configured is emptied.
    names = query(top, "config", "-z", "--name-only", "--list")
    if names is None:
        return []
    filters = {os.fsdecode(name) for name in names.split(b"\0") if name.startswith(b"filter.")}
    variables = {"GIT_CONFIG_COUNT": str(len(filters))}
    for number, key in enumerate(filters):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": ""}
    flags = ("--porcelain", "--branch", "--no-ahead-behind", "--ignore-submodules=all")
    listing = query(top, "status", *flags, seconds=seconds, variables=variables)
    return (listing or b"").decode(errors="replace").splitlines()
