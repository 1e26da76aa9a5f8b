"""Apply an adapter's plan to the user's files, and undo it.

The backup log, adapters.json, stores each file's earlier content and a digest of what we wrote. If
the digest still matches at removal, the earlier content is restored byte for byte. Otherwise the
user has edited the file since, and only our part is removed. Several coding agents can share a
file, such as AGENTS.md, which keeps our part until the last of them is removed.
"""

import codecs
import hashlib
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec

from cortexfs.abi.errors import CtxError, explain, invalid
from cortexfs.abi.limits import MIB
from cortexfs.abi.paths import within
from cortexfs.abi.text import CONVERT, adds_non_ascii, decode, encoding_warning
from cortexfs.adapters.edits import Edit
from cortexfs.adapters.wanted_edits import AdapterPlan, full_path
from cortexfs.host import files
from cortexfs.service.instance import user_state

_MAX_BYTES = 4 * MIB


class Backup(msgspec.Struct):
    """The state of one file or link before and after we changed it."""

    before: bytes | None
    """The earlier content, or None if the file did not exist."""
    after: str
    """The digest of what was written, or a link's target."""
    users: list[str] = []
    """The pairs of coding agent and project that need it, as `adapter_key` formats them."""


class BackupLog(msgspec.Struct):
    """The content of adapters.json: everything that adapters have changed for this user."""

    files: dict[str, Backup] = {}
    links: dict[str, Backup] = {}
    folders: list[str] = []
    """The folders that we created."""

    def projects(self) -> set[str]:
        return {user.partition(" ")[2] for entry in self.files.values() for user in entry.users}

    def has(self, user: str) -> bool:
        return any(user in entry.users for entry in self.files.values())


class AppliedEdit(NamedTuple):
    """The outcome for one path, with its text before and after for showing a diff."""

    path: str
    outcome: str
    reason: str = ""
    before: str = ""
    after: str = ""


def _log_folder() -> str:
    """Return the backup log's folder. It is outside any instance, since the files outlast one."""
    return os.path.realpath(user_state())


def read_backup_log() -> BackupLog:
    try:
        data = Path(_log_folder(), "adapters.json").read_bytes()
        return msgspec.json.decode(data, type=BackupLog)
    except (FileNotFoundError, msgspec.DecodeError):
        return BackupLog()


def adapter_key(name: str, project: str) -> str:
    """Return the key that identifies a coding agent in a project in `Backup.users`."""
    return f"{name} {project}"


def _digest(data: bytes | None) -> str:
    return "" if data is None else hashlib.sha256(data).hexdigest()


def _read(path: str) -> bytes | None:
    try:
        found = os.stat(path)
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(found.st_mode) or found.st_size > _MAX_BYTES:
        raise invalid(f"it is not a regular file of at most {_MAX_BYTES // MIB} MiB")
    return Path(path).read_bytes()


def _edited(data: bytes | None, edits: list[Edit], *, revert: bool) -> bytes:
    """Apply or revert edits, preserving the file's byte order mark and all its other bytes."""
    data = data or b""
    if b"\0" in data:
        raise invalid("it is not text, or is not UTF-8", CONVERT)
    text = before = decode(data, "surrogateescape")
    if not revert and not text.strip():
        text = edits[0].seed or text
    for edit in edits:
        text = edit.revert(text) if revert else edit.apply(text)
    if encoding_warning(data, "it") and adds_non_ascii(before, text):
        raise invalid("it is not UTF-8, and the text to add is not ASCII", CONVERT)
    encoding = "utf-8-sig" if data.startswith(codecs.BOM_UTF8) else "utf-8"
    return text.encode(encoding, "surrogateescape")


def _as_text(data: bytes | None) -> str:
    return files.as_text(data or b"")


class Adaptation:
    """Adds or removes one coding agent's adapter in one project. A command creates one per use."""

    def __init__(
        self,
        name: str,
        project: str,
        dry_run: bool,
        unguarded: Callable[[str], AbstractContextManager[None]],
    ) -> None:
        """`unguarded` suspends the guard for a path while that path is being changed."""
        self._user = adapter_key(name, project)
        self._project = project
        self._dry_run = dry_run
        self._unguarded = unguarded
        self._backups = BackupLog()

    @contextmanager
    def _using_backups(self) -> Iterator[None]:
        with ExitStack() as stack:
            if not self._dry_run:
                stack.enter_context(files.locked(_log_folder()))
                stack.callback(self._save)
            self._backups = read_backup_log()
            yield

    def _save(self) -> None:
        # The backups may contain a copy of a key, so only the user may read them.
        data = msgspec.json.encode(self._backups)
        files.replace(f"{_log_folder()}/adapters.json", data, durable=True, mode=0o600)

    def _resolve(self, path: str, *, is_link: bool = False) -> str:
        """Return the real path to edit.

        A project may be untrusted, so its links may not lead out of it or into .git.
        """
        folder, name = os.path.split(full_path(path, self._project))
        real = os.path.join(os.path.realpath(folder), name)
        real = real if is_link else os.path.realpath(real)
        if not path.startswith("~/") and not within(real, self._project):
            raise invalid("it is a link that leads out of the project")
        if within(real, f"{self._project}/.git"):
            raise invalid("it is a link that leads into .git")
        return real

    def _set_path(self, path: str, content: bytes | str | None) -> None:
        """Make `path` a file (for bytes) or a symlink (for a string), or remove it (for None)."""
        if self._dry_run:
            return
        created, folders = self._backups.folders, [str(folder) for folder in Path(path).parents]
        if content is not None:
            created += [f for f in folders if not os.path.isdir(f) and f not in created]
            os.makedirs(folders[0], exist_ok=True)
        with self._unguarded(path):
            if isinstance(content, bytes):
                self._write(path, content)
                return
            files.remove_if_exists(path)
            if content:
                os.symlink(content, path)
        with suppress(OSError):
            for folder in (folder for folder in folders if folder in created and content is None):
                os.rmdir(folder)
                created.remove(folder)

    def _write(self, path: str, data: bytes) -> None:
        if not os.path.exists(path):
            mode = 0o644 if within(path, self._project) else 0o600
            files.replace(path, data, durable=True, mode=mode)
            return
        if not os.access(path, os.W_OK):
            raise CtxError("EACCES", "you may not write to it")
        found = os.stat(path)
        files.replace(path, data, durable=True, mode=found.st_mode & 0o777)
        with suppress(PermissionError):
            os.chown(path, found.st_uid, found.st_gid)

    def _add_user(self, entry: Backup) -> None:
        entry.users = list(dict.fromkeys([*entry.users, self._user]))

    def _release(self, entry: Backup | None) -> str:
        """Remove this adapter from the entry's users. Say who still needs it, or return ""."""
        if not entry:
            return ""
        entry.users = [user for user in entry.users if user != self._user]
        return "".join(f"{user.replace(' ', ' in ', 1)} needs it" for user in entry.users[:1])

    def _add_file(self, path: str, edits: list[Edit]) -> AppliedEdit:
        current = _read(real := self._resolve(path))
        entry = self._backups.files.get(real)
        untouched = entry and entry.after == _digest(current)
        # Starting from the original content replaces our part with its current version.
        before = entry.before if entry and untouched else current
        new = _edited(before, edits, revert=False)
        if not untouched:
            we_created = entry and entry.before is None
            bare = current is None or (we_created and self._is_bare(current, edits))
            before = None if bare else _edited(current, edits, revert=True)
        backup = Backup(before, _digest(new), entry.users if entry else [])
        if new != current:
            self._set_path(real, new)
        self._add_user(backup)
        self._backups.files[real] = backup
        if new == current:
            return AppliedEdit(path, "unchanged")
        outcome = "created" if current is None else "merged"
        return AppliedEdit(path, outcome, before=_as_text(current), after=_as_text(new))

    @staticmethod
    def _is_bare(data: bytes, edits: list[Edit]) -> bool:
        return edits[0].is_bare(_as_text(_edited(data, edits, revert=True)))

    def _remove_file(self, path: str, edits: list[Edit]) -> AppliedEdit:
        current = _read(real := self._resolve(path))
        entry = self._backups.files.get(real)
        if needed := self._release(entry):
            return AppliedEdit(path, "kept", needed)
        new, outcome = current, "restored"
        if entry and entry.after == _digest(current):
            new = entry.before
        elif current is not None:
            new, outcome = _edited(current, edits, revert=True), "cleaned"
            was_there = entry and entry.before is not None
            if new != current and self._is_bare(current, edits) and not was_there:
                new = None
        if new != current:
            self._set_path(real, new)
        self._backups.files.pop(real, None)
        outcome = "unchanged" if new == current else "removed" if new is None else outcome
        return AppliedEdit(path, outcome, "", _as_text(current), _as_text(new))

    def _add_link(self, path: str, target: str) -> AppliedEdit:
        real = self._resolve(path, is_link=True)
        current, entry = os.path.islink(real) and os.readlink(real), self._backups.links.get(real)
        if os.path.lexists(real) and not (entry and current == entry.after):
            reason = "" if current == target else "it has one of that name"
            return AppliedEdit(path, "unchanged", reason)
        if current != target:
            self._set_path(real, target)
        self._backups.links[real] = Backup(None, target, entry.users if entry else [])
        self._add_user(self._backups.links[real])
        return AppliedEdit(path, "unchanged" if current == target else "linked")

    def _remove_link(self, real: str) -> AppliedEdit:
        entry, path = self._backups.links[real], real.removeprefix(f"{self._project}/")
        if needed := self._release(entry):
            return AppliedEdit(path, "kept", needed)
        if is_ours := os.path.islink(real) and os.readlink(real) == entry.after:
            self._set_path(real, None)
        del self._backups.links[real]
        return AppliedEdit(path, "removed" if is_ours else "unchanged")

    @staticmethod
    def _attempt(path: str, step: Callable[[], AppliedEdit]) -> AppliedEdit:
        try:
            return step()
        except (CtxError, OSError) as error:
            return AppliedEdit(path, "skipped", explain(error).cause)

    def unhide(self, hiding: dict[str, str]) -> tuple[list[AppliedEdit], list[str]]:
        """Remove our files that hide the project's own. Also return who used them."""
        names: list[str] = []

        def remove(path: str) -> AppliedEdit:
            before = _as_text(_read(real := self._resolve(path)))
            self._set_path(real, None)
            if entry := self._backups.files.pop(real, None):
                names.extend(user.partition(" ")[0] for user in entry.users)
            return AppliedEdit(path, "removed", f"it was hiding {hiding[path]}", before)

        with self._using_backups():
            return [self._attempt(path, partial(remove, path)) for path in hiding], names

    def run(self, plan: AdapterPlan, *, remove: bool) -> list[AppliedEdit]:
        """Apply or remove the plan.

        A path that fails is reported as skipped, and the rest go on.
        """
        with self._using_backups():
            change = self._remove_file if remove else self._add_file
            work = {path: partial(change, path, edits) for path, edits in plan.edits.items()}
            planned = {os.path.realpath(full_path(path, self._project)) for path in plan.edits}
            for path, edits in plan.elsewhere.items():
                entry = self._backups.files.get(real := full_path(path, self._project))
                if entry and self._user in entry.users and real not in planned:
                    work[path] = partial(self._remove_file, path, edits)
            if remove:
                own = (p for p, entry in self._backups.links.items() if self._user in entry.users)
                work |= {path: partial(self._remove_link, path) for path in own}
            else:
                work |= {p: partial(self._add_link, p, to) for p, to in plan.links.items()}
            return [self._attempt(path, step) for path, step in work.items()]
