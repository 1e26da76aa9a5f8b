"""Building a `SandboxSpec` from a policy and a session, by looking at the host.

A new rule about what a sandbox shows goes here.
"""

import os
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePath

from cortexfs.abi.errors import CtxError, ErrorCode, invalid
from cortexfs.abi.mounts import RESERVED_TARGETS, within
from cortexfs.sandbox import system, toolchains, workspace
from cortexfs.sandbox.plan import covering
from cortexfs.sandbox.spec import (
    HOME,
    WORKSPACE,
    Bind,
    Protection,
    SandboxPolicy,
    SandboxSpec,
    SessionEnvironment,
    Step,
    Tmpfs,
)
from cortexfs.service.instance import Instance, user_home
from cortexfs.service.lifecycle import SYSTEM_PATH
from cortexfs.tools.protocol import CHANNEL

_BLANK = "# This file is hidden from the agent by its `hide` list.\n"


def _fits_at_own_path(path: str) -> bool:
    """Whether a host folder can appear at its own path without covering the sandbox's own."""
    covers = any(within(own, path) for own in (*RESERVED_TARGETS, HOME, "/tmp", "/usr", "/etc"))
    inside = any(within(path, own) for own in (WORKSPACE, "/ctx", "/run/cortexfs"))
    return not covers and not inside


def _workspace_binds(policy: SandboxPolicy, environment: SessionEnvironment) -> Iterator[Bind]:
    access = policy.access("mount", "workspace")
    if access and environment.workspace:
        yield Bind(environment.workspace, WORKSPACE, access == "write")
        if _fits_at_own_path(environment.workspace):
            yield Bind(environment.workspace, environment.workspace, access == "write")


def _source(instance: Instance, path: str, what: str) -> str:
    """Return a source's real path. Only a link in / is followed, such as a /home that was moved."""
    real = os.path.realpath(path)
    workspace.check_source(instance, real, what)
    top, slash, rest = path[1:].partition("/")
    if real != os.path.normpath(os.path.realpath(f"/{top}") + slash + rest):
        raise CtxError(
            "EACCES",
            f"{what} {path} leads through a symlink, which an agent could have made",
            f"if you mean {real!r}, name that",
        )
    return real


def _mount_binds(instance: Instance, policy: SandboxPolicy) -> Iterator[Bind]:
    for mount in policy.mounts:
        source = _source(instance, mount.source, "the mount source")
        if not os.access(source, os.R_OK):
            code: ErrorCode = "EACCES" if os.path.exists(source) else "ENOENT"
            raise CtxError(
                code,
                f"the mount source {mount.source} is missing, or this user cannot read it",
                f"correct {instance.root}/agent/{policy.agent}.d/mount",
            )
        yield Bind(source, mount.target, mount.writable, "noexec" in mount.options)


def check_cwd(
    instance: Instance, policy: SandboxPolicy, environment: SessionEnvironment, cwd: str
) -> None:
    """Refuse a starting directory that the sandbox does not show, and say what it shows."""
    steps: list[Step] = [Tmpfs(HOME), Tmpfs("/tmp"), Tmpfs("/ctx"), Bind("/usr", "/usr")]
    steps += [*_workspace_binds(policy, environment), *_mount_binds(instance, policy)]
    usable = cwd.startswith("/") and cwd.isprintable()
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


def _git_identity(environment: SessionEnvironment) -> Iterator[tuple[str, str]]:
    variables = {"PATH": SYSTEM_PATH, "HOME": environment.variables.get("HOME", user_home())}
    for key in ("user.name", "user.email"):
        with suppress(OSError, subprocess.SubprocessError):
            command = ["git", "-C", environment.workspace, "config", "--get", key]
            value = subprocess.check_output(command, env=variables, timeout=5)
            for role in ("AUTHOR", "COMMITTER"):
                yield f"GIT_{role}_{key[5:].upper()}", value.decode(errors="replace").strip()


def _add_workspace(
    spec: SandboxSpec,
    instance: Instance,
    policy: SandboxPolicy,
    environment: SessionEnvironment,
) -> None:
    binds = list(_workspace_binds(policy, environment))
    if not binds:
        return
    workspace.check_workspace(instance, environment.workspace)
    workspace.check_unmoved(environment.workspace)
    spec.steps += binds
    writable = binds[0].writable and policy.access("mount", "git") == "write"
    skipped = [*workspace.instance_folders(instance), *workspace.KERNEL_FOLDERS]
    for folder in workspace.git_folders(environment.workspace):
        if not within(folder, environment.workspace) and _fits_at_own_path(folder):
            spec.steps.append(Bind(folder, folder, writable))
            if ".git" not in folder.split("/"):  # It may hold other working trees.
                spec.protections += workspace.find_hidden(
                    folder, policy.hide, [*skipped, environment.workspace]
                )
        if not writable:
            spec.protections.append(Protection(folder, "readonly"))
    if writable:
        spec.environment.update(_git_identity(environment))
    else:
        spec.environment["GIT_OPTIONAL_LOCKS"] = "0"
    spec.protections += workspace.find_hidden(environment.workspace, policy.hide, skipped)
    if environment.workspace == "/":
        spec.protections += [
            Protection(folder, "hide-folder") for folder in workspace.KERNEL_FOLDERS
        ]


def _add_own_files(spec: SandboxSpec, policy: SandboxPolicy, own_folder: str) -> None:
    """Generate the sandbox's /etc files in `own_folder`, and bind them, /ctx and the channel."""
    spec.blank_file = f"{own_folder}/blank"
    files = {} if policy.root else system.etc_files(policy.network)
    for name, text in (files | {"blank": _BLANK}).items():
        with open(f"{own_folder}/{name}", "w") as file:
            file.write(text)
    spec.steps += [Bind(f"{own_folder}/{name}", f"/etc/{name}", own=True) for name in files]
    spec.steps += [
        Bind(f"{own_folder}/ctx", "/ctx", own=True),
        Bind(f"{own_folder}/channel", CHANNEL, own=True),
    ]


def _add_spaces(
    spec: SandboxSpec, instance: Instance, policy: SandboxPolicy, own_folder: str
) -> None:
    for space in policy.spaces:
        data = f"{instance.root}/shared/{space}/data"
        # A member of the space could have made it a link to anywhere.
        if os.path.isdir(data) and os.path.realpath(data) == data and os.access(data, os.R_OK):
            os.makedirs(f"{own_folder}/ctx/shared/{space}/data")
            writable = policy.access("shared", space) == "write"
            spec.steps.append(Bind(data, f"/ctx/shared/{space}/data", writable, own=True))


def _tool_folders(instance: Instance, policy: SandboxPolicy) -> Iterator[str]:
    """Yield the tool folders outside the mount, and those that a tool's `.d` link leads to."""
    for folder in dict.fromkeys(policy.tools):
        if folder not in instance.tool_folders():
            yield folder
        with suppress(OSError):
            links = [entry.path for entry in os.scandir(folder) if entry.is_symlink()]
            yield from (workspace.resolve_once(link) for link in links if link.endswith(".d"))


def _protect_tools(spec: SandboxSpec, instance: Instance, policy: SandboxPolicy) -> None:
    """Make tool folders read-only: they decide what the runtime reads and starts on the host."""
    writable = [step.source for step in spec.steps if isinstance(step, Bind) and step.writable]
    for folder in _tool_folders(instance, policy):
        way = [os.path.realpath(step) for step in (PurePath(folder), *PurePath(folder).parents)]
        in_reach = any(within(step, source) for step in way for source in writable)
        if in_reach and not os.path.isdir(_source(instance, folder, "the folder of tools")):
            cause = f"the folder of tools {folder} is missing, and {policy.agent} could make it"
            raise CtxError("ENOENT", cause, "make it, or remove the `path` line or link to it")
        spec.protections.append(Protection(way[0], "readonly"))


def _environment(environment: SessionEnvironment, path: list[str]) -> dict[str, str]:
    variables = {
        "PATH": ":".join(dict.fromkeys(["/ctx/bin", *path, *SYSTEM_PATH.split(":")])),
        "HOME": HOME,
        "USER": "agent",
        "LOGNAME": "agent",
        "LANG": "C.UTF-8",
        "TERM": "dumb",
        "CTX_ROOT": "/ctx",
        "CTX_PATH": "/ctx/tool",
    }
    zone = environment.variables.get("TZ")
    return variables | {"TZ": zone} if zone else variables


def build_spec(
    instance: Instance, policy: SandboxPolicy, environment: SessionEnvironment, own_folder: str
) -> SandboxSpec:
    spec = SandboxSpec(network=policy.network)
    root = policy.root and _source(instance, policy.root, "the root")
    own = system.own_code(has_host_usr=not root)
    spec.steps += [*system.system_steps(root, policy.network), *own.steps, Tmpfs("/tmp")]
    spec.protections += own.protections
    ours = filter(os.path.lexists, workspace.instance_folders(instance))
    spec.protections += [Protection(folder, "hide-folder") for folder in ours]
    _add_own_files(spec, policy, own_folder)
    if environment.persistent_home:
        home = f"{instance.private()}/home/{policy.agent}"
        os.makedirs(home, 0o700, exist_ok=True)
        spec.steps.append(Bind(home, HOME, writable=True, own=True))
    else:
        spec.steps.append(Tmpfs(HOME))
    _add_workspace(spec, instance, policy, environment)
    _add_spaces(spec, instance, policy, own_folder)
    path: list[str] = []
    if policy.access("mount", "toolchain"):
        seen = environment.workspace if policy.access("mount", "workspace") else ""
        found = toolchains.find(environment.variables, seen, user_home(), not policy.network)
        spec.steps += sorted(found.steps, key=lambda step: step.target.count("/"))
        spec.protections += found.protections
        spec.environment |= found.variables
        path = found.path
    spec.steps += _mount_binds(instance, policy)
    _protect_tools(spec, instance, policy)
    spec.environment |= _environment(environment, path) | dict(policy.env)
    return spec
