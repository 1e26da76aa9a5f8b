"""Bring the user's own set-up of a coding agent into its sandbox."""

import glob
import os
from collections.abc import Sequence

from cortexfs.sandbox.spec import SandboxSpec
from cortexfs.sandbox.toolchains.host_view import HostView
from cortexfs.sandbox.workspace_paths import instance_folders
from cortexfs.service.instance import user_home

_MAX_HOME_FILES = 300


def add_home_files(spec: SandboxSpec, patterns: Sequence[str]) -> None:
    """Show some files of the user's home read-only, and link to them from the agent's."""
    from cortexfs.sandbox.toolchains import (
        toolchain_mounts,  # Slow, so a wake must not wait for it.
    )

    if not spec.policy.access("mount", "toolchain"):
        return
    writable = [spec.session.workspace, *instance_folders(spec.instance)]
    writable += [os.path.realpath(mount.source) for mount in spec.policy.mounts if mount.writable]
    view = HostView(spec.session.variables.get("HOME") or user_home(), filter(None, writable))
    names = [name for p in patterns for name in sorted(glob.glob(p, root_dir=view.home))]
    for name in names[:_MAX_HOME_FILES]:
        if not view.show(real := view.resolve(f"{view.home}/{name}")):
            continue
        toolchain_mounts.link_in_home(spec, name, real, renew=True)
    view.links.clear()
    spec.steps += view.steps()
