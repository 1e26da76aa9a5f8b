"""Resolve the paths in the mount that users give to ctx."""

import os

from cortexfs.abi.errors import invalid
from cortexfs.abi.layout import ROOT_ENTRIES, PathInfo, classify
from cortexfs.abi.paths import within
from cortexfs.service.instance import Instance


def inside(instance: Instance, path: str) -> str:
    """Return the absolute path in the mount that `path` names.

    A relative path starts at the mount's root. So does an absolute path that does not lead into the
    mount, if it is `/` or starts with an entry of the root, such as `/agent`.
    """
    full = os.path.normpath(os.path.join(instance.root, path))
    if not within(full, instance.root):
        full = os.path.realpath(full)
    if within(full, instance.root):
        return full
    relative = os.path.normpath(path).lstrip("/")
    if os.path.isabs(path) and relative.partition("/")[0] in ("", *ROOT_ENTRIES):
        return os.path.normpath(f"{instance.root}/{relative}")
    raise invalid(f"{path} is not below {instance.root}", "give a path like agent/coder.d/model")


def path_info(instance: Instance, full: str) -> PathInfo:
    """Return what an absolute path in the mount is."""
    return classify(tuple(filter(None, full.removeprefix(instance.root).split("/"))))
