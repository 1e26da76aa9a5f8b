"""An agent's terms and its session's setting, looked up on the host, as a view."""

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


def _workspace_binds(sandbox_policy: SandboxPolicy, setting: SessionEnvironment) -> Iterator[Bind]:
    access = sandbox_policy.access("mount", "workspace")
    if access and setting.workspace:
        yield Bind(setting.workspace, WORKSPACE, access == "write")
        if _fits_at_own_path(setting.workspace):
            yield Bind(setting.workspace, setting.workspace, access == "write")


def _source(instance: Instance, path: str, what: str) -> str:
    """The real path of a source. Only a link in / is followed, such as a /home that was moved."""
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


def _mount_binds(instance: Instance, sandbox_policy: SandboxPolicy) -> Iterator[Bind]:
    for mount in sandbox_policy.mounts:
        source = _source(instance, mount.source, "the mount source")
        if not os.access(source, os.R_OK):
            code: ErrorCode = "EACCES" if os.path.exists(source) else "ENOENT"
            raise CtxError(
                code,
                f"the mount source {mount.source} is missing, or this user cannot read it",
                f"correct {instance.root}/agent/{sandbox_policy.agent}.d/mount",
            )
        yield Bind(source, mount.target, mount.writable, "noexec" in mount.options)


def check_cwd(
    instance: Instance, sandbox_policy: SandboxPolicy, setting: SessionEnvironment, cwd: str
) -> None:
    """Refuse a starting directory that is not in the view, and say what is."""
    steps: list[Step] = [Tmpfs(HOME), Tmpfs("/tmp"), Tmpfs("/ctx"), Bind("/usr", "/usr")]
    steps += [*_workspace_binds(sandbox_policy, setting), *_mount_binds(instance, sandbox_policy)]
    usable = cwd.startswith("/") and cwd.isprintable()
    cover = covering(steps, os.path.normpath(cwd)) if usable else None
    if isinstance(cover, Bind):
        usable = os.path.isdir(cover.host_path(os.path.normpath(cwd)))
    elif cover is not None:
        usable = cover.target != "/tmp" or os.path.normpath(cwd) == "/tmp"
    if cover is None or not usable:
        raise invalid(
            f"the directory {cwd!r} is not in the view of {sandbox_policy.agent}",
            f"it sees: {', '.join(sorted(step.target for step in steps))}",
        )


def _git_identity(setting: SessionEnvironment) -> Iterator[tuple[str, str]]:
    environment = {"PATH": SYSTEM_PATH, "HOME": setting.environment.get("HOME", user_home())}
    for key in ("user.name", "user.email"):
        with suppress(OSError, subprocess.SubprocessError):
            command = ["git", "-C", setting.workspace, "config", "--get", key]
            value = subprocess.check_output(command, env=environment, timeout=5)
            for role in ("AUTHOR", "COMMITTER"):
                yield f"GIT_{role}_{key[5:].upper()}", value.decode(errors="replace").strip()


def _add_workspace(
    view: SandboxSpec,
    instance: Instance,
    sandbox_policy: SandboxPolicy,
    setting: SessionEnvironment,
) -> None:
    binds = list(_workspace_binds(sandbox_policy, setting))
    if not binds:
        return
    workspace.named(instance, setting.workspace)
    workspace.check_unmoved(setting.workspace)
    view.steps += binds
    writable = binds[0].writable and sandbox_policy.access("mount", "git") == "write"
    skipped = [*workspace.instance_folders(instance), *workspace.KERNEL_FOLDERS]
    for folder in workspace.git_folders(setting.workspace):
        if not within(folder, setting.workspace) and _fits_at_own_path(folder):
            view.steps.append(Bind(folder, folder, writable))
            if ".git" not in folder.split("/"):  # It may hold other working trees.
                view.guards += workspace.hidden(
                    folder, sandbox_policy.hide, [*skipped, setting.workspace]
                )
        if not writable:
            view.guards.append(Protection(folder, "readonly"))
    if writable:
        view.environment.update(_git_identity(setting))
    else:
        view.environment["GIT_OPTIONAL_LOCKS"] = "0"
    view.guards += workspace.hidden(setting.workspace, sandbox_policy.hide, skipped)
    if setting.workspace == "/":
        view.guards += [Protection(folder, "hide-folder") for folder in workspace.KERNEL_FOLDERS]


def _add_own_files(view: SandboxSpec, sandbox_policy: SandboxPolicy, box: str) -> None:
    """`box` is this sandbox's folder on the host, where we put what we generate for it."""
    view.blank_file = f"{box}/blank"
    files = {} if sandbox_policy.root else system.etc_files(sandbox_policy.network)
    for name, text in (files | {"blank": _BLANK}).items():
        with open(f"{box}/{name}", "w") as file:
            file.write(text)
    view.steps += [Bind(f"{box}/{name}", f"/etc/{name}", own=True) for name in files]
    view.steps += [Bind(f"{box}/ctx", "/ctx", own=True), Bind(f"{box}/channel", CHANNEL, own=True)]


def _add_spaces(
    view: SandboxSpec, instance: Instance, sandbox_policy: SandboxPolicy, box: str
) -> None:
    for space in sandbox_policy.spaces:
        data = f"{instance.root}/shared/{space}/data"
        # A member of the space could have made it a link to anywhere.
        if os.path.isdir(data) and os.path.realpath(data) == data and os.access(data, os.R_OK):
            os.makedirs(f"{box}/ctx/shared/{space}/data")
            writable = sandbox_policy.access("shared", space) == "write"
            view.steps.append(Bind(data, f"/ctx/shared/{space}/data", writable, own=True))


def _tool_folders(instance: Instance, sandbox_policy: SandboxPolicy) -> Iterator[str]:
    """Those that the mount does not keep from agents, with the targets of links to a tool's."""
    for folder in dict.fromkeys(sandbox_policy.tools):
        if folder not in instance.tool_folders():
            yield folder
        with suppress(OSError):
            links = [one.path for one in os.scandir(folder) if one.is_symlink()]
            yield from (workspace.one_hop(link) for link in links if link.endswith(".d"))


def _guard_tools(view: SandboxSpec, instance: Instance, sandbox_policy: SandboxPolicy) -> None:
    """Whoever writes a tool's folder chooses what the runtime reads and starts on the host."""
    writable = [step.source for step in view.steps if isinstance(step, Bind) and step.writable]
    for folder in _tool_folders(instance, sandbox_policy):
        way = [os.path.realpath(step) for step in (PurePath(folder), *PurePath(folder).parents)]
        in_reach = any(within(step, source) for step in way for source in writable)
        if in_reach and not os.path.isdir(_source(instance, folder, "the folder of tools")):
            cause = (
                f"the folder of tools {folder} is missing, and {sandbox_policy.agent} could make it"
            )
            raise CtxError("ENOENT", cause, "make it, or remove the `path` line or link to it")
        view.guards.append(Protection(way[0], "readonly"))


def _environment(setting: SessionEnvironment, path: list[str]) -> dict[str, str]:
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
    zone = setting.environment.get("TZ")
    return variables | {"TZ": zone} if zone else variables


def build_spec(
    instance: Instance, sandbox_policy: SandboxPolicy, setting: SessionEnvironment, box: str
) -> SandboxSpec:
    view = SandboxSpec(network=sandbox_policy.network)
    root = sandbox_policy.root and _source(instance, sandbox_policy.root, "the root")
    own = system.own_code(has_host_usr=not root)
    view.steps += [*system.system_steps(root, sandbox_policy.network), *own.steps, Tmpfs("/tmp")]
    view.guards += own.guards
    ours = filter(os.path.lexists, workspace.instance_folders(instance))
    view.guards += [Protection(folder, "hide-folder") for folder in ours]
    _add_own_files(view, sandbox_policy, box)
    if setting.persistent_home:
        home = f"{instance.private()}/home/{sandbox_policy.agent}"
        os.makedirs(home, 0o700, exist_ok=True)
        view.steps.append(Bind(home, HOME, writable=True, own=True))
    else:
        view.steps.append(Tmpfs(HOME))
    _add_workspace(view, instance, sandbox_policy, setting)
    _add_spaces(view, instance, sandbox_policy, box)
    path: list[str] = []
    if sandbox_policy.access("mount", "toolchain"):
        seen = setting.workspace if sandbox_policy.access("mount", "workspace") else ""
        found = toolchains.find(setting.environment, seen, user_home(), not sandbox_policy.network)
        view.steps += sorted(found.steps, key=lambda step: step.target.count("/"))
        view.guards += found.guards
        view.environment |= found.variables
        path = found.path
    view.steps += _mount_binds(instance, sandbox_policy)
    _guard_tools(view, instance, sandbox_policy)
    view.environment |= _environment(setting, path) | dict(sandbox_policy.env)
    return view
