"""Which of a project's settings apply. This is the one place that decides it.

Anyone who can commit to a project can write its `.ctx/project.toml`. So:

1. The file is always that of the real tree, and never that of a private copy.
2. `hide` and `approval` only restrict, and apply at once.
3. Every other key applies only while the file has the very bytes that this user has trusted at
   this path, and only to an agent that this user may edit.
4. The restrictions of the trusted version go on applying until the user trusts another one. So
   whoever changes or removes the file loosens nothing.
5. A file that cannot be read or understood refuses the run, since it may have meant to restrict.

The trusted bytes are in the user's private state, which no sandbox shows.
"""

import hashlib
import os
import shlex
from functools import lru_cache
from typing import NamedTuple

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.policy import Right
from cortexfs.abi.project_file import (
    MAX_PROJECT_BYTES,
    PROJECT_FILE,
    ProjectFile,
    ProjectPatterns,
    parse_project_file,
    with_right,
)
from cortexfs.host import files
from cortexfs.service.instance import Instance

_parsed = lru_cache(16)(parse_project_file)


class ProjectSettings(NamedTuple):
    """What applies to one agent in one project, at one moment."""

    granted: ProjectFile = ProjectFile()
    """The file if it is trusted, and otherwise nothing."""
    hide: tuple[tuple[str, ...], ...] = ()
    """Lists of their own, so that a `!` line uncovers nothing that another list hides."""
    approval: tuple[str, ...] = ()
    notice: str = ""
    """Says what does not apply, and how to change that."""
    has_lost_check: bool = False
    """Whether the trusted version has a check, which a change has put out of force."""


class ProjectVersions(NamedTuple):
    """The bytes of a project's file, and those that the user has trusted. Either may be empty."""

    workspace: str
    present: bytes
    trusted: bytes

    @property
    def path(self) -> str:
        return os.path.join(self.workspace, PROJECT_FILE)

    def parse(self) -> ProjectFile:
        try:
            return _parsed(self.present) if self.present else ProjectFile()
        except CtxError as error:
            raise invalid(f"{self.path}: {error.cause}", error.remedy) from None


def _record(instance: Instance, workspace: str) -> str:
    name = hashlib.sha256(os.fsencode(workspace)).hexdigest()
    return f"{instance.private()}/trusted-projects/{name}"


def _trusted(instance: Instance, workspace: str) -> bytes:
    try:
        with open(_record(instance, workspace), "rb") as file:
            return file.read()
    except FileNotFoundError:
        return b""


def versions(instance: Instance, workspace: str) -> ProjectVersions:
    path = os.path.join(workspace, PROJECT_FILE)
    present = files.read(path, MAX_PROJECT_BYTES + 1)
    if present is None:
        try:
            os.lstat(path)
        except (FileNotFoundError, NotADirectoryError):
            present = b""
        except OSError:
            pass
    if present is None:
        cause = f"{path} cannot be read, is not a regular file, or lies behind a symlink"
        raise CtxError("EACCES", cause, "make it a plain file that you can read, or remove it")
    return ProjectVersions(workspace, present, _trusted(instance, workspace))


def is_trusted_file(instance: Instance, workspace: str, path: str) -> bool:
    """Whether `path` is the project's file, with the content that the user has trusted."""
    if path != os.path.join(workspace, PROJECT_FILE):
        return False
    return files.read(path, MAX_PROJECT_BYTES + 1) == (_trusted(instance, workspace) or object())


def settings_for(instance: Instance, workspace: str, agent_folder: str) -> ProjectSettings:
    """Return what applies in a workspace, to the agent whose control files are in that folder."""
    if not workspace:
        return ProjectSettings()
    found = versions(instance, workspace)
    if not (found.present or found.trusted):
        return ProjectSettings()
    present, trusted = found.parse(), _parsed(found.trusted)
    restricting = ProjectSettings(
        hide=tuple(
            dict.fromkeys(ProjectPatterns(file.hide) for file in (present, trusted) if file.hide)
        ),
        approval=tuple(dict.fromkeys((*present.approval, *trusted.approval))),
    )
    limited = "so only its `hide` and `approval` apply"
    if not os.access(agent_folder, os.W_OK):
        notice = f"{found.path} cannot add to an agent that you may not edit, {limited}"
        return restricting._replace(notice="" if present.only_restricts else notice)
    if found.present == found.trusted:
        return restricting._replace(granted=present)
    if not found.trusted and present.only_restricts:
        return restricting
    if not found.trusted:
        state = f"is not trusted, {limited}"
    elif found.present:
        state = f"has changed since you trusted it, {limited}"
    else:
        state = "is gone, and the `hide` and `approval` that you trusted still apply"
    notice = f"{found.path} {state}; review it: ctx project trust {shlex.quote(workspace)}"
    return restricting._replace(notice=notice, has_lost_check=bool(trusted.check))


def hide_lists(instance: Instance, folder: str) -> tuple[tuple[str, ...], ...]:
    """Return what the file of a further folder hides there. Nothing else of that file applies."""
    return settings_for(instance, folder, agent_folder="").hide


def trust(instance: Instance, shown: ProjectVersions) -> None:
    """Trust the bytes that the user was shown, whatever the file holds by now."""
    shown.parse()
    record = _record(instance, shown.workspace)
    os.makedirs(os.path.dirname(record), 0o700, exist_ok=True)
    files.replace(record, shown.present, durable=True)


def write(instance: Instance, before: ProjectVersions, data: bytes) -> bool:
    """Store the user's own edit, which leaves a trusted file trusted. Returns whether it is."""
    is_trusted = before.present == before.trusted
    if is_trusted:  # This comes first, so that a running sandbox takes the new file for the user's.
        trust(instance, before._replace(present=data))
    try:
        files.write(before.path, data)
    except BaseException:
        if is_trusted:
            trust(instance, before)
        raise
    return is_trusted


def add_right(instance: Instance, workspace: str, right: Right) -> bool:
    """Add a right to the file, and return whether the file is trusted."""
    if not workspace:
        raise invalid("this session has no project", "answer `always`, to add it to the policy")
    with files.locked(f"{instance.private()}/project-lock"):
        found = versions(instance, workspace)
        found.parse()
        return write(instance, found, with_right(found.present, right))
