"""Paths as people give them to ctx."""

import os

from cortexfs.abi.errors import invalid
from cortexfs.abi.layout import PathInfo, classify
from cortexfs.abi.mounts import within
from cortexfs.service.instance import Instance


def inside(instance: Instance, path: str) -> str:
    """An absolute path in the mount, from one that may be relative to its root."""
    full = os.path.normpath(os.path.join(instance.root, path))
    if not within(full, instance.root):
        full = os.path.realpath(full)
    if not within(full, instance.root):
        raise invalid(
            f"{path} is not below {instance.root}", "give a path like agent/coder.d/model"
        )
    return full


def place_of(instance: Instance, full: str) -> PathInfo:
    return classify(tuple(filter(None, full.removeprefix(instance.root).split("/"))))
