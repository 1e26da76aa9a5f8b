"""Take each of a user's copies through the migration, so that a kill at any moment loses nothing.

copies/ID            first the old copy, and then the new one
copies-migrating/ID  the old copy. While it is here, the new one is unfinished, and is made again
copies-0.1/ID        an old copy that could not be converted whole, with a note in ID.txt

All old copies leave `copies` first, since the code that makes a new one lists that folder.
"""

import os
import sys
import traceback
from collections import defaultdict
from contextlib import suppress

from cortexfs.abi.errors import INTERNAL, CtxError, explain
from cortexfs.abi.text import one_line
from cortexfs.copies import snapshots
from cortexfs.copies.store import WorkspaceCopy, copies_folder
from cortexfs.fs.state import as_root
from cortexfs.host import files, linux
from cortexfs.host.trees import remove_tree
from cortexfs.inbox import mail
from cortexfs.memory.scope import MemoryScope
from cortexfs.migrations.private_copies.convert import convert
from cortexfs.migrations.private_copies.old_copy import (
    OldCopy,
    OldDescription,
    layer_of,
    read_description,
)
from cortexfs.migrations.private_copies.project import Project
from cortexfs.service.instance import Instance


def _is_converted(folder: str) -> bool:
    try:
        WorkspaceCopy.at(folder)
    except (CtxError, OSError):
        return False
    return True


def _reason(error: Exception) -> str:
    if (failure := explain(error)).code == INTERNAL:
        traceback.print_exception(error)
    return failure.cause


class _CopiesMigration:
    """The migration of one user's copies."""

    def __init__(self, instance: Instance) -> None:
        self._instance, self._copies = instance, copies_folder(instance)
        self._pending, self._kept = f"{self._copies}-migrating", f"{self._copies}-0.1"

    def _move_old_copies_out(self) -> None:
        os.makedirs(self._pending, 0o700, exist_ok=True)
        for name in files.visible_names(self._copies):
            folder = f"{self._copies}/{name}"
            if os.path.lexists(f"{self._pending}/{name}"):
                remove_tree(folder)
            elif not _is_converted(folder):
                os.rename(folder, f"{self._pending}/{name}")
        linux.sync_file_system(self._pending)

    def _drop(self, name: str) -> None:
        """Remove an old copy, once the new one is on disk. Half of it must never be converted."""
        linux.sync_file_system(self._pending)
        os.rename(f"{self._pending}/{name}", trash := f"{self._pending}/.{name}")
        self._remove(trash)

    def _remove(self, folder: str) -> None:
        try:
            remove_tree(folder)
        except CtxError as error:
            print(f"{folder} is no longer needed, and stays: {error.cause}", file=sys.stderr)

    def _tell(self, text: str) -> None:
        print(one_line(text, 2000), file=sys.stderr)
        # In a shared instance, only its owner can reach the tree while it is not mounted.
        with suppress(CtxError, OSError):
            if os.path.isdir((tree := as_root(self._instance)).home()):
                mail.send(MemoryScope(tree, ""), mail.USER, text)

    def _keep(self, name: str, problem: str) -> None:
        place = f"{self._kept}/{name}"
        text = (
            f"{problem}\nThe old copy is kept in {place}, with the agent's files in upper/ or"
            " tree/. Run no git in it, since the agent wrote it. Remove it when you are done.\n"
        )
        os.makedirs(self._kept, 0o700, exist_ok=True)
        files.replace(f"{place}.txt", os.fsencode(text), durable=False)
        self._tell(text)
        linux.sync_file_system(self._pending)
        os.rename(f"{self._pending}/{name}", place)

    def _new_copy(self, name: str, old: OldDescription) -> WorkspaceCopy:
        copy = WorkspaceCopy(old.workspace, old.agent, old.session, is_flat=old.wants_full)
        copy.folder = f"{self._copies}/{name}"
        copy.save()
        return copy

    def _build(self, name: str, old: OldCopy, project: Project) -> list[str]:
        copy = self._new_copy(name, old.description)
        try:
            return convert(self._instance, old, project, copy)
        except Exception:
            remove_tree(copy.folder)
            snapshots.remove_unused(copy)
            raise

    def _build_somehow(self, name: str, old: OldCopy, project: Project) -> list[str]:
        """A copy of a large project may not fit the disk, where the agent's files alone do."""
        if project.is_present and not old.is_full:
            try:
                return self._build(name, old, project)
            except Exception as error:
                lacking = f"the rest of the project: {_reason(error)}"
            return [lacking, *self._build(name, old, Project(project.workspace, is_wanted=False))]
        return self._build(name, old, project)

    def _convert(self, name: str, description: OldDescription, project: Project) -> None:
        which = f"the private copy of {description.agent}/{description.session}"
        try:
            old = OldCopy(f"{self._pending}/{name}", description)
            left = self._build_somehow(name, old, project)
        except Exception as error:
            self._keep(name, f"The upgrade could not convert {which}: {_reason(error)}.")
            return
        if not (project.is_present or old.is_full):
            sync = WorkspaceCopy.at(f"{self._copies}/{name}").command("sync")
            self._tell(
                f"The upgrade did not find {project.workspace}, so {which} has only the files that"
                " the agent changed, and no git. Once the project is back, you can apply it. To let"
                f" the agent go on in it instead, first run: {sync}"
            )
        if left:
            self._keep(name, f"The upgrade converted {which}, without {'; and '.join(left)}.")
        else:
            self._drop(name)

    def run(self) -> None:
        self._move_old_copies_out()
        by_workspace: dict[str, dict[str, OldDescription]] = defaultdict(dict)
        for name in files.visible_names(self._pending):
            folder = f"{self._pending}/{name}"
            description, has_files = read_description(folder), bool(layer_of(folder))
            if name.startswith("temp-") or not (description or has_files):
                self._drop(name)
            elif not description:
                self._keep(name, "The upgrade found a private copy whose copy.json is damaged.")
            elif has_files:
                by_workspace[description.workspace][name] = description
            else:
                self._new_copy(name, description)
                self._drop(name)
        for workspace, descriptions in by_workspace.items():
            project = Project(workspace)
            for name, description in descriptions.items():
                self._convert(name, description, project)
        self._remove(self._pending)


def migrate(instance: Instance) -> None:
    if os.path.isdir(copies_folder(instance)):
        _CopiesMigration(instance).run()
