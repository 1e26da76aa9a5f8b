"""The protections that a search calls for, and the stand-ins that are shown for hidden files."""

import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from cortexfs.abi.limits import KIB, MIB
from cortexfs.abi.mounts import PLACEHOLDER
from cortexfs.abi.paths import within
from cortexfs.abi.project_file import PROJECT_FILE, ProjectPatterns
from cortexfs.abi.secret_vocabulary import has_login, without_login
from cortexfs.host.files import read_head
from cortexfs.sandbox.spec import HideLists, Protection, SandboxPolicy
from cortexfs.sandbox.workspace import credentials, dotenv, verdicts
from cortexfs.sandbox.workspace.committed_files import CommittedFiles
from cortexfs.sandbox.workspace.search import Match, hiding_line, lines_for
from cortexfs.tools.protocol import LIVE_FILES

# Where a sandbox has the stand-ins, so that they can be mounted while it runs.
STAND_INS = f"{LIVE_FILES}/masks"

_GIT_CONFIG = ".git/config"
# The rest of a long stand-in is a hole, since a hidden folder may hold thousands of large files.
_MAX_PADDING = 16 * KIB


class Mask(NamedTuple):
    """A host file or folder that is covered by a stand-in."""

    match: Match
    stand_in: str
    """The host path of what is shown."""
    text: str = ""
    """The harmless part of a file. If there is none, the placeholder is shown."""


class IndexEntry(NamedTuple):
    """What git's index remembers of a file, and compares to tell whether it has changed."""

    mode: int
    mtime: int
    size: int


def _write(path: str, text: str, entry: IndexEntry | None = None) -> None:
    """Write a stand-in in place, since it may be mounted. With `entry`, it looks unchanged."""
    data = os.fsencode(text or PLACEHOLDER)
    with open(path, "wb") as file:
        file.write(data.ljust(min(entry.size, _MAX_PADDING), b"\n") if entry else data)
        if entry and (not text or len(data) <= entry.size):
            file.truncate(entry.size)
    if entry:
        os.chmod(path, 0o755 if entry.mode & 0o100 else 0o644)
        os.utime(path, (entry.mtime, entry.mtime))


def _literal(relative: str) -> str:
    """Return a path as one `hide` pattern. The agent may have put a `*` or a line break in it."""
    escaped = re.sub(" $", "?", re.sub(r"[\\*?\[#]", r"\\\g<0>", relative))
    return "".join(character if character.isprintable() else "?" for character in escaped)


def _hides_git_files(hide: HideLists) -> bool:
    """Tokens in git's files are hidden without a line of their own, but one can exempt them."""
    lists = tuple((_GIT_CONFIG, *lines) for lines in lines_for(hide, _GIT_CONFIG))
    return bool(hiding_line(lists, _GIT_CONFIG))


def git_text_to_show(hide: HideLists, path: str, text: str) -> str:
    """Return what an agent may read of a git config or reflog."""
    shown = credentials.git_file_to_show(path, text)
    return shown if shown == text or _hides_git_files(hide) else text


class Masks:
    """The masks of one sandbox. Each has a stand-in of its own in `folder`."""

    def __init__(self, folder: str, policy: SandboxPolicy, git_is_writable: bool) -> None:
        self.folder = folder
        self.by_path: dict[str, Mask] = {}
        self.changes = 0
        """How often a mask was added or rewritten."""
        self.shown: set[str] = set()
        """The files that a search has found, and that have no mask."""
        self.on_mask: Callable[[], None] = lambda: None
        """Called before a mask is mounted."""
        self.committed = CommittedFiles()
        self._policy = policy
        self._git_is_writable = git_is_writable
        self._hides_git_files = _hides_git_files(policy.hide)
        self.further_lists: dict[str, HideLists] = {}
        """By a further folder, what its own project file hides."""
        for name in ("empty", "pins"):
            os.makedirs(f"{folder}/{name}")
        self.blank_file = f"{folder}/blank"
        _write(self.blank_file, "")

    def leave_shown(self, path: str) -> None:
        if path not in self.shown:
            self.shown.add(path)
            self.changes += 1

    def hide_at(self, path: str) -> HideLists:
        around = (lists for top, lists in self.further_lists.items() if within(path, top))
        return (*self._policy.hide, *(lines for lists in around for lines in lists))

    def shown_text(self, match: Match) -> str | None:
        """Return the harmless part of a file, or None if it needs no mask."""
        if match.kind == "git-file":
            return self._shown_git_text(match)
        is_masked = match.path in self.by_path
        return verdicts.shown_text(match, self.hide_at(match.path), self.committed, is_masked)

    def _shown_git_text(self, match: Match) -> str | None:
        if not self._hides_git_files:
            return None
        text = read_head(match.stored_at or match.path, 16 * MIB)
        shown = credentials.git_file_to_show(match.path, text)
        is_harmless = shown == text
        if self._git_is_writable and not has_login(text):
            # A mask stops `git config`, which is too high a price for a plain user name in a URL.
            is_harmless = shown == without_login(text)
        return None if is_harmless and match.path not in self.by_path else shown

    def protect(self, match: Match) -> Iterator[Protection]:
        """Make or update the stand-in for a match, and yield its protection if it needs one."""
        is_folder = match.kind == "folder"
        earlier = self.by_path.get(match.path)
        text = "" if is_folder else self.shown_text(match)
        if text is None:
            if match.kind == "file":
                self.leave_shown(match.path)
            return
        is_same_kind = earlier and earlier.match.kind == match.kind
        stand_in = earlier.stand_in if earlier and is_same_kind else f"{self.folder}/{self.changes}"
        if (mask := Mask(match, stand_in, text)) != earlier:
            self.by_path[match.path] = mask
            self.on_mask()
            self.changes += 1
            if is_folder:
                os.makedirs(stand_in, exist_ok=True)
            else:
                _write(stand_in, text)
        # git writes its reflogs and FETCH_HEAD in place, and a commit fails if it cannot.
        is_log = match.kind == "git-file" and not match.path.endswith("/config")
        writable = is_log and self._git_is_writable
        yield Protection(
            match.path, "hide-folder" if is_folder else "hide-file", stand_in, writable
        )

    def imitate(self, mask: Mask, entries: dict[str, IndexEntry]) -> None:
        """Make a stand-in look to git like the tracked files that it covers, by their host path."""
        if mask.match.kind == "folder":
            _fill_folder(mask, entries)
        else:
            _write(mask.stand_in, mask.text, entries.get(mask.match.path))

    def explain(self, mask: Mask, hide_file: str) -> str:
        """Say why a file is masked, and which line would show it."""
        path, kind, relative = mask.match[:3]
        if kind == "git-file":
            cause, line = "holds a credential, so a copy without it is shown", f"!{_GIT_CONFIG}"
        elif relative:
            shown = "its credentials are left out" if mask.text else "a placeholder is shown"
            if mask.text and dotenv.is_dotenv(relative):
                shown = f"each value that may be secret reads `{dotenv.HIDDEN}`"
            if mask.match.by_content:
                cause = f"is hidden because it holds a key or a token: {shown}"
            else:
                rule = hiding_line(self._policy.hide, relative)
                cause = f"is hidden by the line `{rule}`: {shown}"
                of_project = tuple(
                    x for x in self.hide_at(mask.match.path) if isinstance(x, ProjectPatterns)
                )
                if hiding_line(of_project, relative):
                    return f"{path} is hidden by {PROJECT_FILE}, and cannot be changed or removed"
            line = f"!/{_literal(relative)}"
        else:
            return f"{path} is shown empty, because it cannot be searched for files to hide"
        return (
            f"{path} {cause}, and it cannot be changed or removed;"
            f" the user can show it by adding the line `{line}` to {hide_file}"
        )


def _fill_folder(mask: Mask, entries: dict[str, IndexEntry]) -> None:
    """Give a hidden folder a placeholder for each tracked file, or git would see them deleted."""
    for old in os.scandir(mask.stand_in):
        if old.is_dir(follow_symlinks=False):
            shutil.rmtree(old)
        else:
            os.unlink(old)
    for path, entry in entries.items():
        copy = mask.stand_in + path.removeprefix(mask.match.path)
        # An agent may have written the index, with a path that leads through `..` or a link.
        if within(path, mask.match.path) and os.path.realpath(copy) == copy:
            with suppress(OSError):
                os.makedirs(os.path.dirname(copy), exist_ok=True)
                if entry.mode == 0o120000:
                    os.symlink(os.readlink(path), copy)
                elif entry.mode == 0o160000:
                    os.mkdir(copy)
                else:
                    _write(copy, "", entry)
