"""What the user tells the guard to do. Each function changes the store that it is given."""

import os
import time

from cortexfs.abi.errors import CtxError, explain, invalid
from cortexfs.abi.mounts import within
from cortexfs.guard import files, rules
from cortexfs.guard.damage import Content, damage
from cortexfs.guard.database import GUARDED, REMOVED, STOOD_DOWN, GuardDatabase, GuardedFile
from cortexfs.host.files import is_folder
from cortexfs.service.instance import Instance


def accept(
    store: GuardDatabase, file: GuardedFile, content: Content, action: str, detail: str = ""
) -> None:
    """Make `content` the good version, and guard it."""
    is_new = not file.version or store.content(file.path, file.version) != content
    if is_new:
        file.version = store.keep(file.path, content)
    if is_new or file.state != GUARDED:
        store.log(file.path, action, file.version, detail)
    file.state, file.note, file.seen = GUARDED, "", time.time()
    file.modes = files.folder_modes(file.path)
    store.save(file)


def gaps(rule: str) -> dict[str, str]:
    """What of a rule cannot be guarded, and why."""
    members, found = rules.members(rule), {}
    if len(members) > rules.MAX_FILES:
        return {rule: f"{rule} holds over {rules.MAX_FILES} files"}
    for path in members:
        try:
            files.read(path)
        except (OSError, CtxError) as error:
            found[path] = explain(error).cause
    return found


def add(instance: Instance, store: GuardDatabase, rule: str, root: str) -> list[str]:
    """Guard a file or a folder as it is now. Returns that rule, and any that came with it."""
    rules.check(instance, rule)
    members = rules.members(rule)
    if len(members) > rules.MAX_FILES:
        raise invalid(f"{rule} holds over {rules.MAX_FILES} files", "name the ones that matter")
    if is_folder(rule):  # One odd file must not leave the others unguarded.
        left_out = gaps(rule)
        members = [path for path in members if path not in left_out]
    store.add_rule(rule, root)
    known, added = store.files(rule), [rule]
    for path in members:
        if content := files.read(path):
            file = known.get(path) or GuardedFile(path, root)
            file.root, file.undeleted = root, 0
            accept(store, file, content, "added")
            # CLAUDE.md is often a link to AGENTS.md, where its words are.
            target = os.path.realpath(path)
            is_ours = within(target, root) and not within(target, rule)
            if content.is_link and is_ours and os.path.isfile(target):
                added += add(instance, store, target, root)
    return added


def _unknown(path: str) -> CtxError:
    return CtxError("ENOENT", f"{path} is not guarded", "see what is: ctx guard ls --all")


def remove(store: GuardDatabase, path: str, *, purge: bool) -> None:
    gone = [rule for rule in store.rules() if within(rule, path)]
    found = [file for file in store.files(path).values() if purge or file.state != REMOVED]
    if not gone and not found:
        raise _unknown(path)
    for rule in gone:
        store.remove_rule(rule)
    is_covered = any(within(path, rule) for rule in store.rules())
    if purge and is_covered and os.path.lexists(path):
        raise invalid(f"{path} is in a guarded folder", "purge that folder, or leave out --purge")
    for file in found:
        if purge:
            store.purge(file.path)
        else:
            file.state, file.note = REMOVED, ""
            store.save(file)
            store.log(file.path, "removed", file.version, "its versions are kept")


def chosen(store: GuardDatabase, path: str, *, one: bool) -> list[GuardedFile]:
    """The files with versions at or below `path`."""
    found = store.files(path)
    if not found:
        raise _unknown(path)
    if one and path not in found:
        raise invalid(f"{path} is a folder, and versions are those of a file", "name a file in it")
    return [found[path]] if path in found else list(found.values())


def restore(store: GuardDatabase, file: GuardedFile, number: int | None) -> bool:
    """Write a version back, keeping what it replaces. False if the file already was that."""
    number = number or file.version
    wanted, good = store.content(file.path, number), store.content(file.path, file.version)
    before, now = files.stamp(file.path), files.read(file.path)
    if now != wanted:
        if now and now != good:
            harm = damage(file.path, good, now)
            store.log(file.path, "damaged" if harm else "edited", store.keep(file.path, now), harm)
            store.commit()
        if not files.write(file.path, wanted, file.modes, before):
            raise CtxError("EAGAIN", f"{file.path} has just been changed", "look, and try again")
        store.log(file.path, "restored", number, "on request")
    file.version, file.undeleted, file.seen, file.note = number, 0, time.time(), ""
    if file.state == STOOD_DOWN or file.is_watched:
        file.state = GUARDED
    store.save(file)
    store.commit()
    return now != wanted
