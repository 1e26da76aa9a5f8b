"""What the prompt says about the sandbox. It comes from the policy, so that it is true."""

import os
import platform
import time
from collections.abc import Iterator
from contextlib import suppress

from cortexfs.abi.policy import Right
from cortexfs.abi.text import one_line
from cortexfs.agents.definition import Permissions
from cortexfs.copies.store import WorkspaceCopy
from cortexfs.host import git_status
from cortexfs.sandbox.spec import HOME, SandboxPolicy

_STATUS_SECONDS = 2

PRIVATE_COPY = "a private copy: the user reviews and applies your changes."
PROJECT_CHECK = "The project's tests are run with `{}`, from its top."
OWN_GIT = (
    "Its git repository is your own: you may commit, branch, stash and rebase, and the user can"
    " take your commits. Uncommitted changes that you did not make are the user's, so keep them."
)


def _system(policy: SandboxPolicy) -> str:
    name = "Linux"
    with suppress(OSError):
        name = name if policy.root else platform.freedesktop_os_release()["PRETTY_NAME"]
    return f"{name} on {os.uname().machine}"


def _git_state(workspace: str) -> str:
    if not (lines := git_status.status(workspace, _STATUS_SECONDS)):
        return "The workspace is a git repository."
    heading, *changed = lines
    branch = heading.removeprefix("## ").removeprefix("No commits yet on ").partition("...")[0]
    paths = f"{len(changed)} path{'s' if len(changed) > 1 else ''}"
    state = f"the user had uncommitted changes in {paths}" if changed else "was clean"
    return f"When this was written, git was on `{one_line(branch, 80)}`, and {state}."


def _repository(policy: SandboxPolicy, workspace: str, copy: WorkspaceCopy | None) -> str:
    if not os.path.lexists(f"{copy.tree if copy else workspace}/.git"):
        return "The workspace is not a git repository."
    if copy:
        is_writable = policy.access("mount", "workspace") == "write"
        return OWN_GIT if is_writable else "The workspace is a git repository."
    state = _git_state(workspace)
    if policy.access("mount", "git") == policy.access("mount", "workspace") == "write":
        return f"{state} You may commit; do so only when the task asks for it."
    return f"{state} .git is read-only: status, diff and log work; add, commit and stash do not."


def _network(permissions: Permissions, policy: SandboxPolicy) -> str:
    if policy.network:
        return "You have the network."
    hosts = sorted(right.name for right in permissions.rights() if right.kind == "network")
    reach = f"You can reach only {', '.join(hosts)}" if hosts else "You have no network"
    if "default" in hosts:
        return "You can reach any host, but only through the proxy in $https_proxy."
    if policy.secrets and not hosts:
        reach = "You can reach only the hosts below"
    return f"{reach}. A connection to another host may ask the user, or is refused with a note."


def _secrets(permissions: Permissions, policy: SandboxPolicy) -> Iterator[str]:
    for secret in policy.secrets:
        hosts = ", ".join(str(host).removesuffix(":443") for host in secret.hosts)
        text = f"Your requests to {hosts} are signed in for you, so look for no token."
        if permissions.refusal(Right("secret", secret.name, "write")):
            text += " One that changes something, such as a push, needs the user's yes."
        yield text


def _paths(policy: SandboxPolicy) -> str:
    shown = [f"{mount.target}{'' if mount.writable else ' (read-only)'}" for mount in policy.mounts]
    for space in policy.spaces:
        is_writable = policy.access("shared", space) == "write"
        shown.append(f"/ctx/shared/{space}/data{'' if is_writable else ' (read-only)'}")
    programs = "the user's PATH and project venv" if policy.access("mount", "toolchain") else "/usr"
    others = f" You also have {', '.join(shown)}." if shown else ""
    return f"You can write in /tmp and {HOME}, and run the programs of {programs}.{others}"


def facts(
    permissions: Permissions, policy: SandboxPolicy, workspace: str, copy_id: str, has_shell: bool
) -> Iterator[str]:
    yield f"Today is {time.strftime('%Y-%m-%d')}. You work in a sandbox, on {_system(policy)}."
    if workspace and policy.access("mount", "workspace"):
        copy = WorkspaceCopy.load(permissions.agent.instance, copy_id) if copy_id else None
        yield _repository(policy, workspace, copy)
        if check := permissions.project.granted.check:
            yield PROJECT_CHECK.format(check)
        if any(policy.hide):
            yield "Files that may hold secrets show a placeholder instead of their content."
    if has_shell:
        yield _network(permissions, policy)
        yield from _secrets(permissions, policy)
        yield _paths(policy)
