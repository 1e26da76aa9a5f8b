"""A workspace on the host: which folder it is, its git directories, and its hidden files.

An agent can write here, so nothing found here may widen what its next sandbox shows.
"""

import fnmatch
import os
import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.mounts import is_plain_path, within
from cortexfs.sandbox.spec import HideLists, Protection
from cortexfs.service.instance import Instance, mounted, running, user_home

KERNEL_FOLDERS = ("/proc", "/sys", "/dev")
# These hold other people's files, among them test keys and CA bundles that must stay readable.
_UNSEARCHED = (".git", "node_modules", "site-packages")


def instance_folders(instance: Instance) -> list[str]:
    """Return the root, state and runtime directories, of this instance and of any other."""
    folders = {path for other in (instance, *running()) for path in other[:3]}
    return sorted(map(str, folders | set(mounted())))


def check_source(instance: Instance, path: str, what: str) -> None:
    for folder in instance_folders(instance):
        if within(path, folder):
            raise CtxError(
                "EACCES",
                f"{what} {path} is in {folder}, which CortexFS never shows to an agent",
                "use a folder outside it; a shared space is granted with a shared: rule",
            )


def check_workspace(instance: Instance, path: str) -> str:
    """Check a folder that was named as a workspace, and return its real path."""
    real = os.path.realpath(path) if is_plain_path(path) else path
    if not is_plain_path(real):
        cause = f"the path of the workspace {real!r} holds a control character, or is not UTF-8"
        raise invalid(cause, "rename the folder")
    if not path.startswith("/") or not os.path.isdir(real):
        raise invalid(f"the workspace {path!r} is not a directory", "name one by its absolute path")
    check_source(instance, real, "the workspace")
    if any(within(real, folder) for folder in ("/proc", "/sys")) or real == "/dev":
        raise invalid(f"{real} cannot be a workspace")
    return real


def check_unmoved(workspace: str) -> None:
    """Refuse a workspace that now leads through a link, which another agent could have made."""
    if (real := os.path.realpath(workspace)) != workspace:
        raise invalid(
            f"the workspace {workspace} has become a link to {real!r}",
            "to work there, name a new session",
        )


def resolve_once(path: str) -> str:
    """Resolve the folder of `path`, and `path` itself if it is a link, but no second link."""
    above, name = os.path.split(path)
    folder = os.path.realpath(above)
    named = os.readlink(path) if os.path.islink(path) else name
    return os.path.normpath(os.path.join(folder, named))


def workspace_for(instance: Instance, directory: str, home: str = "") -> str:
    """Return the workspace for a caller in `directory`: its git root, or else the directory."""
    homes = {os.path.realpath(path) for path in (home, user_home()) if path}

    def too_wide(folder: str) -> bool:
        return any(within(path, folder) for path in homes)

    if not directory:
        raise invalid("the current directory no longer exists", "cd to a project")
    if too_wide(directory):
        raise CtxError(
            "EACCES",
            f"{directory} is too wide to become a workspace unasked",
            f"cd to a project, or insist with --workspace {shlex.quote(directory)}",
        )
    folder = directory
    while not too_wide(folder):
        if os.path.lexists(f"{folder}/.git"):
            return check_workspace(instance, folder)
        folder = os.path.dirname(folder)
    return check_workspace(instance, directory)


def read_head(path: str) -> str:
    """Read the start of a file that may be anything, even a pipe. Returns "" if that fails."""
    with suppress(OSError, ValueError):
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            return os.fsdecode(os.read(fd, 65536)).replace("\0", "")
        finally:
            os.close(fd)
    return ""


def git_folders(workspace: str) -> list[str]:
    """Return the real paths that make up the workspace's `.git`.

    One outside the workspace counts only if it points back.
    """
    entry = os.path.realpath(f"{workspace}/.git")
    if not within(entry, workspace) or not os.path.exists(entry):
        return []
    pointer = re.match(r"gitdir: *(.+)", read_head(entry)) if os.path.isfile(entry) else None
    if not pointer:
        return [entry]
    folder = os.path.realpath(os.path.join(workspace, pointer[1].strip()))

    def leads(text: str) -> str:
        return os.path.realpath(os.path.join(folder, text.strip()))

    if not os.path.isdir(folder):
        return [entry]
    common = os.path.dirname(os.path.dirname(folder))
    is_worktree = os.path.basename(os.path.dirname(folder)) == "worktrees"
    # `folder` may be forged, if it was a workspace once. What is around it is not.
    is_worktree &= os.path.isfile(f"{common}/HEAD") and os.path.isdir(f"{common}/objects")
    # For a forged folder inside the workspace, `common` could be the workspace's parent.
    escapes = within(folder, workspace) and not within(common, workspace)
    if is_worktree and not escapes and leads(read_head(f"{folder}/gitdir")) == entry:
        return [entry, common]
    submodule = re.search(r"^\s*worktree *= *(.+)", read_head(f"{folder}/config"), re.MULTILINE)
    if within(folder, workspace) or (submodule and leads(submodule[1]) == workspace):
        return [entry, folder]
    return [entry]


@lru_cache(16)
def hide_matcher(lists: HideLists) -> Callable[[str], bool]:
    """Return a test of whether a relative path is hidden. A folder's path ends in a slash."""
    import pathspec  # Slow to import, and a run with no tool call may never need it.

    try:
        specs = [pathspec.GitIgnoreSpec.from_lines(patterns) for patterns in lists]
    except (ValueError, re.error) as error:
        raise invalid(f"the agent's `hide` file is not usable: {error}") from None
    return lambda path: any(spec.match_file(path) for spec in specs)


def find_hidden(workspace: str, lists: HideLists, skipped: list[str]) -> Iterator[Protection]:
    """Yield a protection for everything that `lists` hide, outside the `skipped` folders."""
    patterns = (pattern for patterns in lists for pattern in patterns)
    wanted = [pattern.rstrip("/") for pattern in patterns if not pattern.startswith("!")]
    if not wanted:
        return
    names = (pattern.rpartition("/")[2] if "\\" not in pattern else "*" for pattern in wanted)
    may_match = re.compile("|".join(fnmatch.translate(n.replace("[^", "[!")) for n in names)).match
    pending = [workspace]
    while pending:
        try:
            # The dot makes it fail for a folder that can be listed but not entered.
            os.stat(f"{(folder := pending.pop())}/.")
            entries = list(os.scandir(folder))
        except PermissionError:
            if folder == workspace:
                cause = f"{folder} cannot be searched for the files to hide"
                raise CtxError("EACCES", cause, f"chmod u+rx {shlex.quote(folder)}") from None
            # An agent could have locked it, to open it again once its files are unmasked.
            if os.access(folder, os.X_OK) or os.lstat(folder).st_uid == os.getuid():
                yield Protection(folder, "hide-folder")
            continue
        except OSError:
            continue
        for entry in entries:
            if entry.path in skipped:
                continue
            if may_match(entry.name):
                real, is_folder = os.path.realpath(entry.path), os.path.isdir(entry.path)
                is_venv = os.path.exists(f"{entry.path}/pyvenv.cfg") and entry.name == ".env"
                relative = os.path.relpath(entry.path, workspace) + "/" * is_folder
                dangles = entry.is_symlink() and not os.path.exists(real)
                if hide_matcher(lists)(relative) and not dangles and not is_venv:
                    if within(real, workspace) and real != workspace:
                        yield Protection(real, "hide-folder" if is_folder else "hide-file")
                    continue
            if entry.is_dir(follow_symlinks=False) and entry.name not in _UNSEARCHED:
                pending.append(entry.path)
