"""Building a `SandboxSpec` from a policy and a session, by looking at the host.

Each part of the sandbox has a module with an `add(spec)`, and `fill_spec` calls them in order.
"""

import os
from collections.abc import Iterator
from pathlib import PurePath

from cortexfs.abi.errors import CtxError
from cortexfs.abi.paths import within
from cortexfs.host.executables import SYSTEM_PATH
from cortexfs.sandbox import (
    devices,
    interactive_programs,
    resource_limits,
    secret_variables,
    system_mounts,
    user_skills,
    workspace_paths,
)
from cortexfs.sandbox.binds import mount_binds, real_source
from cortexfs.sandbox.spec import (
    HOME,
    PROXY_ADDRESS,
    Bind,
    Protection,
    SandboxPolicy,
    SandboxSpec,
    Tmpfs,
)
from cortexfs.sandbox.toolchains import toolchain_mounts
from cortexfs.sandbox.workspace import copy_view, workspace_mounts
from cortexfs.service.instance import Instance
from cortexfs.tools import catalog
from cortexfs.tools.protocol import LIVE_FILES

_VARIABLES = {
    "PATH": f"/ctx/bin:{SYSTEM_PATH}",
    "HOME": HOME,
    "USER": "agent",
    "LOGNAME": "agent",
    "LANG": "C.UTF-8",
    "TERM": "dumb",
    "CTX_ROOT": "/ctx",
    "CTX_PATH": "/ctx/tool",
}


def _tool_folders(instance: Instance, policy: SandboxPolicy) -> Iterator[str]:
    """Yield the tool folders outside the mount, and those that a tool's `.d` link leads to."""
    for folder in dict.fromkeys(policy.tools):
        if folder not in instance.tool_folders():
            yield folder
        yield from map(workspace_paths.resolve_once, catalog.links_in(instance, folder))


def _protect_tools(spec: SandboxSpec, instance: Instance, policy: SandboxPolicy) -> None:
    """Make tool folders read-only: they decide what the runtime reads and starts on the host."""
    writable = [step.source for step in spec.steps if isinstance(step, Bind) and step.writable]
    # What the agent writes in a copy reaches the real tree with an apply.
    writable += [copy.workspace for copy in spec.copies]
    for folder in _tool_folders(instance, policy):
        way = [os.path.realpath(step) for step in (PurePath(folder), *PurePath(folder).parents)]
        in_reach = any(within(step, source) for step in way for source in writable)
        if in_reach and not os.path.isdir(real_source(instance, folder, "the folder of tools")):
            cause = f"the folder of tools {folder} is missing, and {policy.agent} could make it"
            raise CtxError("ENOENT", cause, "make it, or remove the `path` line or link to it")
        spec.protections.append(Protection(way[0], "readonly"))


def _add_home(spec: SandboxSpec) -> None:
    if spec.session.persistent_home:
        home = f"{spec.instance.private()}/home/{spec.policy.agent}"
        os.makedirs(home, 0o700, exist_ok=True)
        spec.steps.append(Bind(home, HOME, writable=True, own=True))
    else:
        spec.steps.append(Tmpfs(HOME))


def _proxy_variables() -> dict[str, str]:
    url = "http://{}:{}".format(*PROXY_ADDRESS)
    variables = {
        "http_proxy": url,
        "https_proxy": url,
        "no_proxy": "localhost,127.0.0.1,::1,0.0.0.0",
    }
    variables |= {name.upper(): value for name, value in variables.items()}
    return variables | {"NODE_USE_ENV_PROXY": "1"}


def fill_spec(spec: SandboxSpec) -> None:
    """Add everything that the sandbox shows. This looks at the host, so call it in a thread."""
    instance, policy = spec.instance, spec.policy
    spec.environment |= _VARIABLES
    system_mounts.add(spec, policy.root and real_source(instance, policy.root, "the root"))
    ours = filter(os.path.lexists, spec.instance_folders)
    spec.protections += [Protection(folder, "hide-folder") for folder in ours]
    spec.steps += [Tmpfs("/tmp"), Tmpfs("/dev/shm"), Bind(f"{spec.folder}/ctx", "/ctx", own=True)]
    spec.steps.append(Bind(spec.live_files, LIVE_FILES, own=True))
    if spec.shown_tools:
        spec.steps.append(Bind(spec.shown_tools, "/ctx/tool", own=True))
    _add_home(spec)
    mount_lines = workspace_mounts.add(spec, list(mount_binds(instance, policy, spec.workspace)))
    user_skills.add(spec)
    toolchain_mounts.add(spec)
    spec.steps += mount_lines
    system_mounts.add_defaults(spec)
    _protect_tools(spec, instance, policy)
    for copy in spec.copies:
        spec.protections += list(copy_view.carried_over(copy, spec.protections))
    devices.add(spec)
    resource_limits.add(spec)
    interactive_programs.add(spec)
    secret_variables.add(spec)
    spec.environment |= (_proxy_variables() if spec.has_proxy else {}) | dict(policy.env)
    if spec.copy:
        spec.copy.wait()
