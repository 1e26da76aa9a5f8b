"""The host folders that a policy shows, and whether a starting directory is among them."""

import os
from collections.abc import Iterator

from cortexfs.abi.errors import CtxError, ErrorCode, invalid
from cortexfs.abi.paths import is_plain_path
from cortexfs.sandbox import workspace_paths
from cortexfs.sandbox.bwrap_arguments import covering
from cortexfs.sandbox.spec import (
    HOME,
    WORKSPACE,
    Bind,
    SandboxPolicy,
    SessionEnvironment,
    Step,
    Tmpfs,
    fits_at_own_path,
    working_path,
)
from cortexfs.service.instance import Instance


def workspace_binds(policy: SandboxPolicy, session: SessionEnvironment) -> Iterator[Bind]:
    """Yield the binds of the workspace: at /workspace, and at its host path if that fits."""
    access = policy.access("mount", "workspace")
    if access and session.workspace:
        yield Bind(session.workspace, WORKSPACE, access == "write")
        if fits_at_own_path(session.workspace):
            yield Bind(session.workspace, session.workspace, access == "write")


def real_source(instance: Instance, path: str, what: str) -> str:
    """Return a source's real path. Only a link in / is followed, such as a /home that was moved."""
    real = os.path.realpath(path)
    workspace_paths.check_source(instance, real, what)
    top, slash, rest = path[1:].partition("/")
    if real != os.path.normpath(os.path.realpath(f"/{top}") + slash + rest):
        raise CtxError(
            "EACCES",
            f"{what} {path} leads through a symlink, which an agent could have made",
            f"if you mean {real!r}, name that",
        )
    return real


def mount_binds(instance: Instance, policy: SandboxPolicy, top: str) -> Iterator[Bind]:
    """Yield the binds of the agent's `mount` file, for the workspace `top`."""
    for mount in policy.mounts:
        source = real_source(instance, mount.source, "the mount source")
        if not os.access(source, os.R_OK):
            code: ErrorCode = "EACCES" if os.path.exists(source) else "ENOENT"
            raise CtxError(
                code,
                f"the mount source {mount.source} is missing, or this user cannot read it",
                f"correct {instance.root}/agent/{policy.agent}.d/mount",
            )
        # A line below /workspace must also appear where the agent works.
        for target in dict.fromkeys((mount.target, working_path(mount.target, top))):
            yield Bind(source, target, mount.writable, "noexec" in mount.options)


def check_cwd(
    instance: Instance, policy: SandboxPolicy, environment: SessionEnvironment, cwd: str
) -> None:
    """Refuse a starting directory that the sandbox does not show, and say what it shows."""
    steps: list[Step] = [Tmpfs(HOME), Tmpfs("/tmp"), Tmpfs("/ctx"), Bind("/usr", "/usr")]
    steps += [*workspace_binds(policy, environment)]
    steps += mount_binds(instance, policy, environment.workspace)
    usable = cwd.startswith("/") and is_plain_path(cwd)
    cover = covering(steps, os.path.normpath(cwd)) if usable else None
    if isinstance(cover, Bind):
        usable = os.path.isdir(cover.host_path(os.path.normpath(cwd)))
    elif cover is not None:
        usable = cover.target != "/tmp" or os.path.normpath(cwd) == "/tmp"
    if cover is None or not usable:
        raise invalid(
            f"the directory {cwd!r} is not in the view of {policy.agent}",
            f"it sees: {', '.join(sorted(step.target for step in steps))}",
        )
