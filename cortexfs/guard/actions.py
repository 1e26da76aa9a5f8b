"""The operations behind the `ctx guard` commands. Each works on an open database."""

import os
import time

from cortexfs.abi.errors import CtxError, explain, invalid
from cortexfs.abi.paths import within
from cortexfs.guard import guard_rules, guarded_files
from cortexfs.guard.damage import Content, damage
from cortexfs.guard.database import GUARDED, REMOVED, STOOD_DOWN, GuardDatabase, GuardedFile
from cortexfs.host.files import is_folder
from cortexfs.service.instance import Instance


def accept(
    db: GuardDatabase, file: GuardedFile, content: Content, action: str, detail: str = ""
) -> None:
    """Record `content` as the file's good version, and guard the file."""
    is_new = not file.version or db.content(file.path, file.version) != content
    if is_new:
        file.version = db.add_version(file.path, content)
    if is_new or file.state != GUARDED:
        db.log(file.path, action, file.version, detail)
    file.state, file.note, file.seen = GUARDED, "", time.time()
    file.modes = guarded_files.folder_modes(file.path)
    db.save(file)


def unguardable_paths(rule: str) -> dict[str, str]:
    """Return the paths under a rule that cannot be guarded, each with the reason."""
    members, found = guard_rules.members(rule), {}
    if len(members) > guard_rules.MAX_FILES:
        return {rule: f"{rule} holds over {guard_rules.MAX_FILES} files"}
    for path in members:
        try:
            guarded_files.read(path)
        except (OSError, CtxError) as error:
            found[path] = explain(error).cause
    return found


def add(instance: Instance, db: GuardDatabase, rule: str, root: str) -> list[str]:
    """Guard a file or a folder as it is now. Return its rule, and those added for link targets."""
    guard_rules.check(instance, rule)
    members = guard_rules.members(rule)
    if len(members) > guard_rules.MAX_FILES:
        raise invalid(
            f"{rule} holds over {guard_rules.MAX_FILES} files", "name the ones that matter"
        )
    if is_folder(rule):  # One unreadable file must not leave the others unguarded.
        left_out = unguardable_paths(rule)
        members = [path for path in members if path not in left_out]
    db.add_rule(rule, root)
    known, added = db.files(rule), [rule]
    for path in members:
        if content := guarded_files.read(path):
            file = known.get(path) or GuardedFile(path, root)
            file.root, file.undeleted = root, 0
            accept(db, file, content, "added")
            # Guard a link's target too: CLAUDE.md is often a link to AGENTS.md.
            target = os.path.realpath(path)
            is_ours = within(target, root) and not within(target, rule)
            if content.is_link and is_ours and os.path.isfile(target):
                added += add(instance, db, target, root)
    return added


def _not_guarded(path: str) -> CtxError:
    return CtxError("ENOENT", f"{path} is not guarded", "see what is: ctx guard ls --all")


def remove(db: GuardDatabase, path: str, *, purge: bool) -> None:
    """Stop guarding everything at or below `path`. With `purge`, delete the versions too."""
    removed_rules = [rule for rule in db.rules() if within(rule, path)]
    found = [file for file in db.files(path).values() if purge or file.state != REMOVED]
    if not removed_rules and not found:
        raise _not_guarded(path)
    for rule in removed_rules:
        db.remove_rule(rule)
    is_covered = any(within(path, rule) for rule in db.rules())
    if purge and is_covered and os.path.lexists(path):
        raise invalid(f"{path} is in a guarded folder", "purge that folder, or leave out --purge")
    for file in found:
        if purge:
            db.purge(file.path)
        else:
            file.state, file.note = REMOVED, ""
            db.save(file)
            db.log(file.path, "removed", file.version, "its versions are kept")


def select_files(db: GuardDatabase, path: str, *, single_file: bool) -> list[GuardedFile]:
    """Return the files with versions at or below `path`. `single_file` refuses a folder."""
    found = db.files(path)
    if not found:
        raise _not_guarded(path)
    if single_file and path not in found:
        raise invalid(f"{path} is a folder, and versions are those of a file", "name a file in it")
    return [found[path]] if path in found else list(found.values())


def restore(db: GuardDatabase, file: GuardedFile, number: int | None) -> bool:
    """Write a version back, saving what it replaces. Return False if the file already matched."""
    number = number or file.version
    wanted, good = db.content(file.path, number), db.content(file.path, file.version)
    before, now = guarded_files.stamp(file.path), guarded_files.read(file.path)
    if now != wanted:
        if now and now != good:
            problem, saved = damage(file.path, good, now), db.add_version(file.path, now)
            db.log(file.path, "damaged" if problem else "edited", saved, problem)
            db.commit()
        if not guarded_files.write(file.path, wanted, file.modes, before):
            raise CtxError("EAGAIN", f"{file.path} has just been changed", "look, and try again")
        db.log(file.path, "restored", number, "on request")
    file.version, file.undeleted, file.seen, file.note = number, 0, time.time(), ""
    if file.state == STOOD_DOWN or file.is_watched:
        file.state = GUARDED
    db.save(file)
    db.commit()
    return now != wanted
