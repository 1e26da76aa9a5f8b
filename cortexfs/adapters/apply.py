"""Carrying out a plan, and undoing it. A ledger keeps each file as it was before."""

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
from cortexfs.abi.mounts import within
from cortexfs.abi.text import split_bom
from cortexfs.adapters.edits import Edit
from cortexfs.adapters.plan import AdapterPlan, place
from cortexfs.host import files
from cortexfs.service.instance import user_state

_MAX_BYTES = 4 * MIB


class Backup(msgspec.Struct):
    before: bytes | None
    """None for what did not exist."""
    after: str
    """The digest of what was written, or a link's target."""
    users: list[str] = []
    """Each harness and project that needs it."""


class BackupLog(msgspec.Struct):
    files: dict[str, Backup] = {}
    links: dict[str, Backup] = {}
    folders: list[str] = []
    """Those that were made."""

    def has(self, user: str) -> bool:
        return any(user in entry.users for entry in self.files.values())


class AppliedEdit(NamedTuple):
    path: str
    outcome: str
    reason: str = ""
    before: str = ""
    after: str = ""


def _folder() -> str:
    """Apart from any instance, since the files that it tells of outlast one."""
    return os.path.realpath(user_state())


def read_backup_log() -> BackupLog:
    try:
        return msgspec.json.decode(Path(_folder(), "adapters.json").read_bytes(), type=BackupLog)
    except (FileNotFoundError, msgspec.DecodeError):
        return BackupLog()


def user_of(name: str, project: str) -> str:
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
    bom, encoding = split_bom(data or b"")
    try:
        text = (data or b"")[len(bom) :].decode(encoding, "surrogateescape")
        if "\0" in text:
            raise invalid("it is not text")
        if not revert and not text.strip():
            text = edits[0].seed or text
        for edit in edits:
            text = edit.revert(text) if revert else edit.apply(text)
        return bom + text.encode(encoding, "surrogateescape")
    except UnicodeError:
        raise invalid(f"it is not {encoding} text") from None


def _shown(data: bytes | None) -> str:
    return files.as_text(data or b"")


class Adaptation:
    def __init__(
        self,
        name: str,
        project: str,
        dry_run: bool,
        unguarded: Callable[[str], AbstractContextManager[None]],
    ) -> None:
        """While a path is changed, it is within `unguarded`."""
        self._user = user_of(name, project)
        self._project = project
        self._dry_run = dry_run
        self._unguarded = unguarded
        self._ledger = BackupLog()

    @contextmanager
    def _opened(self) -> Iterator[None]:
        with ExitStack() as stack:
            if not self._dry_run:
                stack.enter_context(files.locked(_folder()))
                stack.callback(self._save)
            self._ledger = read_backup_log()
            yield

    def _save(self) -> None:
        # It may hold a copy of a key.
        files.replace(
            f"{_folder()}/adapters.json",
            msgspec.json.encode(self._ledger),
            durable=True,
            mode=0o600,
        )

    def _real(self, path: str, *, is_link: bool = False) -> str:
        """A project may be a stranger's, so its links lead us nowhere else."""
        folder, name = os.path.split(place(path, self._project))
        real = os.path.join(os.path.realpath(folder), name)
        real = real if is_link else os.path.realpath(real)
        if not path.startswith("~/") and not within(real, self._project):
            raise invalid("it is a link that leads out of the project")
        if within(real, f"{self._project}/.git"):
            raise invalid("it is a link that leads into .git")
        return real

    def _put(self, path: str, content: bytes | str | None) -> None:
        """A file, a link to `content` if that is text, or with None neither."""
        if self._dry_run:
            return
        made, folders = self._ledger.folders, [str(one) for one in Path(path).parents]
        if content is not None:
            made += [one for one in folders if not os.path.isdir(one) and one not in made]
            os.makedirs(folders[0], exist_ok=True)
        with self._unguarded(path):
            if isinstance(content, bytes):
                self._write(path, content)
                return
            with suppress(FileNotFoundError):
                os.unlink(path)
            if content:
                os.symlink(content, path)
        with suppress(OSError):
            for folder in (one for one in folders if one in made and content is None):
                os.rmdir(folder)
                made.remove(folder)

    def _write(self, path: str, data: bytes) -> None:
        if not os.path.exists(path):
            files.replace(
                path, data, durable=True, mode=0o644 if within(path, self._project) else 0o600
            )
            return
        if not os.access(path, os.W_OK):
            raise CtxError("EACCES", "you may not write to it")
        found = os.stat(path)
        files.replace(path, data, durable=True, mode=found.st_mode & 0o777)
        with suppress(PermissionError):
            os.chown(path, found.st_uid, found.st_gid)

    def _join(self, entry: Backup) -> None:
        entry.users = list(dict.fromkeys([*entry.users, self._user]))

    def _others(self, entry: Backup | None) -> str:
        """Stop needing it, and say who still does."""
        if not entry:
            return ""
        entry.users = [user for user in entry.users if user != self._user]
        return "".join(f"{user.replace(' ', ' in ', 1)} needs it" for user in entry.users[:1])

    def _add_file(self, path: str, edits: list[Edit]) -> AppliedEdit:
        now = _read(real := self._real(path))
        entry = self._ledger.files.get(real)
        untouched = entry and entry.after == _digest(now)
        # Starting from what it was brings our part up to date.
        before = entry.before if entry and untouched else now
        new = _edited(before, edits, revert=False)
        if not untouched:
            bare = now is None or (entry and entry.before is None and self._is_bare(now, edits))
            before = None if bare else _edited(now, edits, revert=True)
        kept = Backup(before, _digest(new), entry.users if entry else [])
        if new != now:
            self._put(real, new)
        self._join(kept)
        self._ledger.files[real] = kept
        if new == now:
            return AppliedEdit(path, "unchanged")
        return AppliedEdit(
            path, "created" if now is None else "merged", "", _shown(now), _shown(new)
        )

    @staticmethod
    def _is_bare(data: bytes, edits: list[Edit]) -> bool:
        return edits[0].is_bare(_shown(_edited(data, edits, revert=True)))

    def _remove_file(self, path: str, edits: list[Edit]) -> AppliedEdit:
        now = _read(real := self._real(path))
        entry = self._ledger.files.get(real)
        if needed := self._others(entry):
            return AppliedEdit(path, "kept", needed)
        new, outcome = now, "restored"
        if entry and entry.after == _digest(now):
            new = entry.before
        elif now is not None:
            new, outcome = _edited(now, edits, revert=True), "cleaned"
            was_there = entry and entry.before is not None
            if new != now and self._is_bare(now, edits) and not was_there:
                new = None
        if new != now:
            self._put(real, new)
        self._ledger.files.pop(real, None)
        outcome = "unchanged" if new == now else "removed" if new is None else outcome
        return AppliedEdit(path, outcome, "", _shown(now), _shown(new))

    def _add_link(self, path: str, target: str) -> AppliedEdit:
        real = self._real(path, is_link=True)
        now, entry = os.path.islink(real) and os.readlink(real), self._ledger.links.get(real)
        if os.path.lexists(real) and not (entry and now == entry.after):
            return AppliedEdit(
                path, "unchanged", "" if now == target else "it has one of that name"
            )
        if now != target:
            self._put(real, target)
        self._ledger.links[real] = Backup(None, target, entry.users if entry else [])
        self._join(self._ledger.links[real])
        return AppliedEdit(path, "unchanged" if now == target else "linked")

    def _remove_link(self, real: str) -> AppliedEdit:
        entry, path = self._ledger.links[real], real.removeprefix(f"{self._project}/")
        if needed := self._others(entry):
            return AppliedEdit(path, "kept", needed)
        if is_ours := os.path.islink(real) and os.readlink(real) == entry.after:
            self._put(real, None)
        del self._ledger.links[real]
        return AppliedEdit(path, "removed" if is_ours else "unchanged")

    @staticmethod
    def _tried(path: str, step: Callable[[], AppliedEdit]) -> AppliedEdit:
        try:
            return step()
        except (CtxError, OSError) as error:
            return AppliedEdit(path, "skipped", explain(error).cause)

    def run(self, plan: AdapterPlan, *, remove: bool) -> list[AppliedEdit]:
        with self._opened():
            change = self._remove_file if remove else self._add_file
            work = {path: partial(change, path, edits) for path, edits in plan.edits.items()}
            if remove:
                own = (p for p, entry in self._ledger.links.items() if self._user in entry.users)
                work |= {path: partial(self._remove_link, path) for path in own}
            else:
                work |= {p: partial(self._add_link, p, to) for p, to in plan.links.items()}
            return [self._tried(path, step) for path, step in work.items()]
