"""Applying `hide` to the folders that are shown for the caller's tools.

A repository, such as a project whose `bin` is on the PATH, is searched like a workspace. An
installation has thousands of folders of other people's files, so only those near its top are.

Credentials are recognised by their names and shapes. In an installation that is not a repository,
`hide` is applied to the 100 folders nearest to its top, and contents are searched only in the top
folder and in `etc`, `conf`, `config` and `.git`. The versions that a version manager has installed
are not searched.
"""

import operator
import os
from collections.abc import Iterable
from functools import partial
from pathlib import PurePath

from cortexfs.abi.paths import within
from cortexfs.abi.patterns import lazy_pattern
from cortexfs.sandbox.assumptions import assume
from cortexfs.sandbox.spec import SandboxSpec
from cortexfs.sandbox.toolchains.host_view import HostView
from cortexfs.sandbox.workspace.link_targets import LinkTargets
from cortexfs.sandbox.workspace.protector import Protector
from cortexfs.sandbox.workspace.search import Search

_INSTALLATION_FOLDERS = 100
_INSTALLED = lazy_pattern(
    r"/(?:nix|gnu)/store/.*|.*/(?:lib/python[\d.]+t?|Cellar/[^/]+|(?:versions|toolchains|installs)"
    r"/[^/]*\d[^/]*|plugins/(?:python|ruby|node)-build)"
)


class _ToolchainSearch(Search):
    is_of_work_tree = False

    def enters(self, folder: str) -> bool:
        return super().enters(folder) and not _INSTALLED.fullmatch(folder)


def _is_in_repository(folder: str, view: HostView) -> bool:
    # A home that is a repository of dotfiles does not make every installation a project.
    above = (str(path) for path in PurePath(folder).parents)
    tops = (folder, *(path for path in above if not within(view.home, path)))
    return any(os.path.exists(f"{top}/.git") for top in tops)


def add(spec: SandboxSpec, view: HostView, caches: Iterable[str]) -> None:
    """Mask what `hide` matches in the folders of `view`, apart from the package caches."""
    skipped = [*caches, *spec.instance_folders]
    protector = next(monitor for monitor in spec.monitors if isinstance(monitor, Protector))
    for folder in view.outermost():
        is_cache = any(within(folder, cache) for cache in skipped)
        if is_cache or not (os.path.isdir(folder) and os.access(folder, os.R_OK | os.X_OK)):
            continue
        search = _ToolchainSearch(folder, spec.policy.hide, skipped)
        if _is_in_repository(folder, view):
            search.look_further(LinkTargets(spec.instance, folder))
        else:
            search.max_folders = _INSTALLATION_FOLDERS
        # Only finding nothing can be assumed, since a mask's stand-in belongs to one sandbox.
        key = "hidden", folder, spec.policy.hide
        spec.protections += assume(spec, key, partial(protector.search, search), operator.not_)
