"""git's listing of the settings that apply in a workspace, kept while its files are unchanged.

It is kept only where we can name every file that git reads: in a plain repository, and with no
includes. Otherwise git is asked each time.
"""

import os
import shutil

from cortexfs.host import git
from cortexfs.host.file_versions import FileVersions

_MAX_KEPT = 64
_kept: dict[tuple[object, ...], tuple[FileVersions, bytes]] = {}


def _usual_files(top: str, variables: dict[str, str]) -> list[str]:
    known = dict(os.environ) | variables
    home = known["HOME"]
    prefix = os.path.dirname(os.path.dirname(os.path.realpath(shutil.which("git") or "/")))
    return [
        *("/etc/gitconfig", f"{prefix}/etc/gitconfig"),
        *(f"{top}/.git/config", f"{top}/.git/config.worktree"),
        os.path.join(top, variables.get("GIT_CONFIG_GLOBAL", f"{home}/.gitconfig")),
        f"{known.get('XDG_CONFIG_HOME') or f'{home}/.config'}/git/config",
    ]


def _comes_only_from(listed: bytes, top: str, paths: list[str]) -> bool:
    fields = os.fsdecode(listed).split("\0")
    origins = {os.path.join(top, name[5:]) for name in fields[1::3] if name.startswith("file:")}
    has_include = any(entry.startswith(("include.", "includeif.")) for entry in fields[2::3])
    return f"{top}/.git/config" in origins and origins <= set(paths) and not has_include


def listing(top: str, variables: dict[str, str]) -> bytes:
    """Return what `git.settings` does, or the settings outside if the repository's are broken."""
    key = top, *variables.items()
    if (kept := _kept.get(key)) and kept[0].are_current():
        return kept[1]
    versions, paths = FileVersions(), _usual_files(top, variables)
    versions.add(f"{top}/.git", *paths)
    listed = git.settings(top, variables)
    if listed is None:
        return git.settings("/", variables) or b""
    if _comes_only_from(listed, top, paths):
        if len(_kept) >= _MAX_KEPT:
            _kept.clear()
        _kept[key] = versions, listed
    return listed
