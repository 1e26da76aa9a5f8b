"""A workspace on the host: which folder it is, and whether it may be one.

An agent can write here, so nothing found here may widen what its next sandbox shows.
"""

import os
import shlex

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.paths import is_plain_path, within
from cortexfs.sandbox import made_repositories
from cortexfs.service.instance import Instance, mounted, running, user_home

KERNEL_FOLDERS = ("/proc", "/sys", "/dev")


def instance_folders(instance: Instance) -> list[str]:
    """Return the root, state and runtime directories, of this instance and of any other."""
    mounts = mounted()
    folders = {path for other in (instance, *running(mounts)) for path in other[:3]}
    return sorted(map(str, folders | set(mounts)))


def never_scanned(instance: Instance) -> list[str]:
    """Return the folders that no checkpoint enters."""
    return [*instance_folders(instance), *KERNEL_FOLDERS]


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


def check_present(workspace: str) -> None:
    if not os.path.isdir(workspace):
        cause = f"the session's workspace {workspace} no longer exists"
        raise CtxError("ENOENT", cause, "if you have moved it, move it back")


def resolve_once(path: str) -> str:
    """Resolve the folder of `path`, and `path` itself if it is a link, but no second link."""
    above, name = os.path.split(path)
    folder = os.path.realpath(above)
    named = os.readlink(path) if os.path.islink(path) else name
    return os.path.normpath(os.path.join(folder, named))


def workspace_for(instance: Instance, directory: str, home: str = "") -> str:
    """Return the workspace for a caller in `directory`: its git root, or else the directory.

    A repository that an agent has made counts only if it lies in no other.
    """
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
    folder = chosen = directory
    while not too_wide(folder):
        if os.path.lexists(f"{folder}/.git"):
            chosen = folder
            if not made_repositories.has(instance, folder):
                break
        folder = os.path.dirname(folder)
    return check_workspace(instance, chosen)
