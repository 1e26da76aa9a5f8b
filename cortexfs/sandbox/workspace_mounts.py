"""The mounts of a workspace: the folder itself, its git directories, and the masks."""

import subprocess
from collections.abc import Iterator
from contextlib import suppress

from cortexfs.abi.mounts import within
from cortexfs.sandbox import workspace
from cortexfs.sandbox.spec import (
    WORKSPACE,
    Bind,
    Protection,
    SandboxPolicy,
    SandboxSpec,
    SessionEnvironment,
    fits_at_own_path,
)
from cortexfs.service.instance import user_home
from cortexfs.service.lifecycle import SYSTEM_PATH

_BLANK = "# This file is hidden from the agent by its `hide` list.\n"


def binds(policy: SandboxPolicy, session: SessionEnvironment) -> Iterator[Bind]:
    """Yield the binds of the workspace: at /workspace, and at its host path if that fits."""
    access = policy.access("mount", "workspace")
    if access and session.workspace:
        yield Bind(session.workspace, WORKSPACE, access == "write")
        if fits_at_own_path(session.workspace):
            yield Bind(session.workspace, session.workspace, access == "write")


def _git_identity(session: SessionEnvironment) -> Iterator[tuple[str, str]]:
    variables = {"PATH": SYSTEM_PATH, "HOME": session.variables.get("HOME", user_home())}
    for key in ("user.name", "user.email"):
        with suppress(OSError, subprocess.SubprocessError):
            command = ["git", "-C", session.workspace, "config", "--get", key]
            value = subprocess.check_output(command, env=variables, timeout=5)
            for role in ("AUTHOR", "COMMITTER"):
                yield f"GIT_{role}_{key[5:].upper()}", value.decode(errors="replace").strip()


def add(spec: SandboxSpec, mount_lines: list[Bind]) -> None:
    """Show the workspace. `mount_lines` are the binds of the agent's `mount` file."""
    spec.blank_file = f"{spec.folder}/blank"
    with open(spec.blank_file, "w") as file:
        file.write(_BLANK)
    if not (top := spec.workspace):
        return
    workspace.check_workspace(spec.instance, top)
    workspace.check_unmoved(top)
    policy = spec.policy
    spec.steps += binds(policy, spec.session)
    writable = policy.access("mount", "workspace") == policy.access("mount", "git") == "write"
    skipped = [*workspace.instance_folders(spec.instance), *workspace.KERNEL_FOLDERS]
    for folder in workspace.git_folders(top):
        if not within(folder, top) and fits_at_own_path(folder):
            spec.steps.append(Bind(folder, folder, writable))
            if ".git" not in folder.split("/"):  # It may hold other working trees.
                spec.protections += workspace.find_hidden(folder, policy.hide, [*skipped, top])
        if not writable:
            spec.protections.append(Protection(folder, "readonly"))
    if writable:
        spec.environment.update(_git_identity(spec.session))
    else:
        spec.environment["GIT_OPTIONAL_LOCKS"] = "0"
    spec.protections += workspace.find_hidden(top, policy.hide, skipped)
    if top == "/":
        spec.protections += [Protection(path, "hide-folder") for path in workspace.KERNEL_FOLDERS]
