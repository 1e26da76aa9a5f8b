"""Making a private copy's files, without what no sandbox may show."""

import os
from collections.abc import Callable
from functools import partial

from cortexfs.abi.errors import invalid
from cortexfs.abi.paths import within
from cortexfs.checkpoints.differences import ancestors
from cortexfs.copies import companions, making
from cortexfs.copies.store import WorkspaceCopy, renamed_git_folders
from cortexfs.sandbox.spec import HideLists, SandboxPolicy
from cortexfs.sandbox.workspace.link_targets import LinkTargets
from cortexfs.sandbox.workspace.masks import git_text_to_show
from cortexfs.sandbox.workspace.search import Search, find_hidden, hiding_line
from cortexfs.sandbox.workspace_paths import check_present, check_unmoved, never_scanned
from cortexfs.service.instance import Instance


def check_git_directory(workspace: str, hide: HideLists) -> None:
    """An agent may have pointed `.git` at any folder, whose files the copy would show unmasked."""
    for folder in renamed_git_folders(workspace):
        remedy = "correct .git, or work without --isolate"
        if folder == workspace:
            raise invalid(f"{workspace}/.git names the workspace as its git directory", remedy)
        for hidden in find_hidden(workspace, hide, []):
            if within(hidden.path, folder) or within(folder, hidden.path):
                cause = (
                    f"a copy of the git directory {folder!r} would show the hidden {hidden.path!r}"
                )
                raise invalid(cause, remedy)


def made_copy(
    instance: Instance, copy_id: str, hide: HideLists, report: Callable[[str], None]
) -> WorkspaceCopy:
    """Return a copy, and make its files first if need be. This blocks. `report` may raise."""
    if (copy := WorkspaceCopy.load(instance, copy_id)).is_made:
        return copy
    check_present(copy.workspace)
    check_unmoved(copy.workspace)
    check_git_directory(copy.workspace, hide)
    # The copy may get a hidden link's target without the link, as when it starts at a commit.
    Search(copy.workspace, hide, never_scanned(instance)).remember_links(
        LinkTargets(instance, copy.workspace)
    )
    return making.make(copy, never_scanned(instance), partial(git_text_to_show, hide), report)


def made_companions(
    instance: Instance, copy: WorkspaceCopy, policy: SandboxPolicy, report: Callable[[str], None]
) -> list[WorkspaceCopy]:
    """Return the copies of further repositories. Each that `policy` makes writable has one."""
    registered = companions.register(copy, policy.mounts)
    return [made_copy(instance, other.id, policy.hide, report) for other in registered]


def hidden_paths(
    instance: Instance, workspace: str, hide: HideLists, skipped: list[str]
) -> Callable[[bytes], bool]:
    """Return a test of whether a relative path is hidden: by its name, or as a link's target."""
    search = Search(workspace, hide, skipped)
    masks = search.remember_links(LinkTargets(instance, workspace))
    found = {os.fsencode(os.path.relpath(mask.path, workspace)) for mask in masks}

    def is_hidden(path: bytes) -> bool:
        is_found = not found.isdisjoint((path, *ancestors(path)))
        return is_found or bool(hiding_line(hide, os.fsdecode(path)))

    return is_hidden
