"""The mounts of a workspace: the folder itself, its git directories, and the masks."""

import os

from cortexfs.abi.paths import within
from cortexfs.client.project_settings import hide_lists
from cortexfs.host.git_folders import git_folders
from cortexfs.sandbox import etc, workspace_paths
from cortexfs.sandbox.binds import workspace_binds
from cortexfs.sandbox.spec import (
    Bind,
    Protection,
    SandboxSpec,
    fits_at_own_path,
)
from cortexfs.sandbox.workspace import copy_view
from cortexfs.sandbox.workspace.autorun import Autorun
from cortexfs.sandbox.workspace.committed_files import CommittedFiles
from cortexfs.sandbox.workspace.explanations import Explanations
from cortexfs.sandbox.workspace.git_repositories import Repositories
from cortexfs.sandbox.workspace.git_settings import (
    GIT_FILES,
    REPOSITORIES,
    TRACE,
    GitSettings,
    config_text,
)
from cortexfs.sandbox.workspace.link_targets import LinkTargets
from cortexfs.sandbox.workspace.masks import Masks
from cortexfs.sandbox.workspace.protector import Protector
from cortexfs.sandbox.workspace.search import GitSearch, Search


def _add_git_settings(spec: SandboxSpec, settings: GitSettings) -> None:
    ours = [
        ("trace2.normalTarget", f"{GIT_FILES}/{TRACE}"),
        ("trace2.normalBrief", "true"),
        ("include.path", f"{GIT_FILES}/{REPOSITORIES}"),
    ]
    config = settings.write("config", config_text([*settings.for_sandbox(), *ours]))
    spec.environment["GIT_CONFIG_SYSTEM"] = config
    if not spec.policy.root:  # This one is for a git whose caller has cleared the variables.
        etc.add_file(spec, "gitconfig", config_text([("include.path", config)]))


def _add_binds(spec: SandboxSpec, git_is_writable: bool) -> list[str]:
    """Show the workspace and its git directories, and return the folders to search."""
    top = spec.workspace
    spec.steps += workspace_binds(spec.policy, spec.session)
    roots = [top]
    for folder in git_folders(top):
        if not within(folder, top) and fits_at_own_path(folder):
            spec.steps.append(Bind(folder, folder, git_is_writable))
            if ".git" not in folder.split("/"):  # It may hold other working trees.
                roots.append(folder)
    if top == "/":
        spec.protections += [
            Protection(path, "hide-folder") for path in workspace_paths.KERNEL_FOLDERS
        ]
    return roots


def _add_copies(spec: SandboxSpec, mount_lines: list[Bind], is_writable: bool) -> list[Bind]:
    """Show the session's copies in place of the real trees. Returns the redirected lines."""
    # This import loads SQLite, which a session without a copy should not pay for here.
    from cortexfs.sandbox.copy_mount import CopyMount
    from cortexfs.sandbox.workspace.copy_files import made_companions, made_copy

    report = spec.report_progress
    made = made_copy(spec.instance, spec.session.copy, spec.policy.hide, report)
    spec.copy = CopyMount(made, report, may_assume=spec.may_assume)
    if spec.may_assume:
        spec.assumptions.append(spec.copy.has_not_failed)
    spec.monitors.append(spec.copy)
    copy = spec.copy.copy
    for bind in workspace_binds(spec.policy, spec.session):
        spec.steps += copy_view.redirected(copy, bind)
    spec.steps += copy_view.git_binds(copy, is_writable)
    spec.copies.append(copy)
    for companion in made_companions(spec.instance, copy, spec.policy, report):
        tops = [line.source for line in mount_lines]
        if any(
            within(top, companion.workspace) or within(companion.workspace, top) for top in tops
        ):
            spec.monitors.append(held := CopyMount(companion, report))
            spec.copies.append(held.copy)
            may_write = any(b.writable and b.source == companion.workspace for b in mount_lines)
            spec.steps += copy_view.git_binds(held.copy, may_write)
    for shown in spec.copies:
        taken = {line.target for line in mount_lines} | {spec.workspace}
        mount_lines = [b for line in mount_lines for b in copy_view.redirected(shown, line, taken)]
    return mount_lines


def _protect(
    spec: SandboxSpec, masks: Masks, mount_lines: list[Bind], roots: list[str], read_only: str
) -> None:
    """Search the roots and the copy, and keep git right about what is masked in them."""
    top, hide = spec.workspace, spec.policy.hide
    steps = [*spec.steps, *mount_lines]
    shown = [step for step in steps if isinstance(step, Bind) and not step.own]
    writable = [bind.source for bind in shown if bind.writable]
    settings = GitSettings(spec, [*writable, *(copy.workspace for copy in spec.copies)])
    _add_git_settings(spec, settings)
    masks.committed = CommittedFiles(spec.copies)
    repositories = Repositories(settings, masks, steps, spec.copy_at, hide)
    if top:  # The agent may run `git init` there.
        for tree in [copy.tree for copy in spec.copies] or [top]:
            repositories.add(tree, is_read_only=False)
    protector = Protector(spec, masks, repositories, read_only)
    spec.monitors += [protector, Explanations(spec, masks, f"{settings.folder}/{TRACE}")]
    autorun = Autorun(spec, steps, settings)
    if writable and spec.policy.access("mount", "autorun") != "write":
        protector.on_folder, protector.on_entry = autorun.see_folder, autorun.see_entry
        spec.monitors.append(autorun)
    skipped = [
        *spec.instance_folders,
        *workspace_paths.KERNEL_FOLDERS,
        top,
        *(copy.workspace for copy in spec.copies),
    ]
    for root in roots:
        targets = LinkTargets(spec.instance, root)
        spec.protections += protector.search(
            Search(root, masks.hide_at(root), skipped).look_further(targets)
        )
    for copy in spec.copies:
        targets = LinkTargets(spec.instance, copy.workspace)
        search = copy_view.CopySearch(copy, copy.tree, masks.hide_at(copy.tree)).look_further(
            targets
        )
        spec.protections += protector.search(search)
        spec.protections += protector.protect(copy_view.in_snapshots(copy, hide, targets))
        if copy.git_at:  # It was cleaned by the `hide` file of its time, which may have shown more.
            spec.protections += protector.search(GitSearch(copy.git))
    spec.protections += autorun.protections()
    repositories.update()
    spec.protections += repositories.protections.values()


def _add_spaces(spec: SandboxSpec) -> list[str]:
    """Show the data of the shared spaces, and return the folders to search."""
    roots = []
    for space in spec.policy.spaces:
        data = f"{spec.instance.root}/shared/{space}/data"
        # A member of the space could have made it a link to anywhere.
        is_plain = os.path.isdir(data) and os.path.realpath(data) == data
        if is_plain and os.access(data, os.R_OK | os.X_OK):
            os.makedirs(f"{spec.folder}/ctx/shared/{space}/data")
            writable = spec.policy.access("shared", space) == "write"
            spec.steps.append(Bind(data, f"/ctx/shared/{space}/data", writable))
            roots.append(data)
    return roots


def add(spec: SandboxSpec, mount_lines: list[Bind]) -> list[Bind]:
    """Show the workspace and the spaces, and mask what is hidden there and in the `mount` lines.

    Returns the binds of those lines as the sandbox must have them.
    """
    policy, top = spec.policy, spec.workspace
    has_copy = bool(top and spec.session.copy)
    git_is_writable = policy.access("mount", "workspace") == "write" and (
        has_copy or policy.access("mount", "git") == "write"
    )
    masks = Masks(f"{spec.live_files}/masks", policy, git_is_writable)
    spec.blank_file = masks.blank_file
    sources = {line.source for line in mount_lines if os.path.isdir(line.source)}
    roots = [source for source in sorted(sources) if not (top and within(source, top))]
    if top:
        workspace_paths.check_workspace(spec.instance, top)
        workspace_paths.check_unmoved(top)
        if not git_is_writable:
            spec.environment["GIT_OPTIONAL_LOCKS"] = "0"
    if has_copy:
        mount_lines = _add_copies(spec, mount_lines, git_is_writable)
        roots = [root for root in roots if not any(within(root, c.workspace) for c in spec.copies)]
    elif top:
        roots = _add_binds(spec, git_is_writable) + roots
    further = {root: root for root in roots if root in sources and root != top}
    further |= {copy.tree: copy.workspace for copy in spec.copies[1:]}
    masks.further_lists = {at: hide_lists(spec.instance, real) for at, real in further.items()}
    roots += _add_spaces(spec)
    if top or roots or policy.access("mount", "toolchain"):
        _protect(spec, masks, mount_lines, roots, "" if git_is_writable else top)
    return mount_lines
