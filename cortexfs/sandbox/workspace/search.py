"""Searching a host folder for what a sandbox must protect: hidden files and git directories."""

import os
import re
import shlex
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Literal, NamedTuple

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.ignore import RuleList, name_filter
from cortexfs.abi.mounts import within
from cortexfs.sandbox.spec import HideLists, Protection

# These hold other people's files, among them test keys and CA bundles that must stay readable.
_PACKAGE_FOLDERS = ("/node_modules", "/site-packages")
# The files of a git directory that can hold a remote's URL, and the folders that lead to them.
_GIT_FILE = re.compile(r"(?:.*/)?(?:config|config\.worktree|FETCH_HEAD|logs/.+)")
_GIT_FOLDER = re.compile(
    r"(?:.*/)?logs(?:/.+)?|(?:modules|worktrees)(?:/(?!(?:objects|refs|lfs|hooks)$)[^/]+)*"
)


@lru_cache(64)
def _compile(lines: tuple[str, ...]) -> RuleList:
    rules = RuleList(lines)
    if rules.errors:  # git would skip the line, but here that would show what it was to hide.
        line, cause = rules.errors[0]
        raise invalid(f"the agent's `hide` file is not usable: in `{line}`, {cause}")
    return rules


def hiding_line(lists: HideLists, relative: str) -> str:
    """Return the line that hides a relative path, or "". A folder's path ends in a slash."""
    for lines in lists:
        if rule := _compile(lines).ignoring_rule(relative.lstrip("/")):
            return rule.line
    return ""


class Match(NamedTuple):
    """A host path that a search has found."""

    path: str
    kind: Literal["file", "folder", "repository", "git-file"]
    """A repository's path is its `.git` entry. A git-file is one that may hold a token."""
    relative: str = ""
    """The path as a `hide` line would name it."""
    stored_at: str = ""
    """Where its content is, if not at `path`: a private copy has some in a snapshot."""


class Search:
    """The search of one folder for the entries that `hide` lists match, and for `.git` entries."""

    def __init__(self, root: str, lists: HideLists, skipped: list[str]) -> None:
        self.root = root
        self.on_folder: Callable[[Search, str], None] = lambda search, folder: None
        """Called for each folder before it is listed, so that a watch on it misses nothing."""
        self._lists = lists
        self._skipped = set(skipped)
        rules = (rule for lines in ((".git",), *lists) for rule in _compile(lines).rules)
        self.may_match = name_filter(rules)
        """A quick test of an entry's name, which spares most entries the full one."""

    def enters(self, folder: str) -> bool:
        return not folder.endswith("/.git") and folder not in self._skipped

    def holds_packages(self, folder: str) -> bool:
        """Whether it is a folder of installed packages, which is visited but not listed."""
        return folder.endswith(_PACKAGE_FOLDERS) and folder != self.root

    def locate(self, relative: str) -> tuple[str, str] | None:
        """Follow a path's links. Returns where they end and where that is stored, if it exists."""
        real = os.path.realpath(os.path.join(self.root, relative))
        return (real, real) if os.path.exists(real) else None

    def is_inside(self, real: str) -> bool:
        return within(real, self.root) and real != self.root

    def match(self, path: str) -> Match | None:
        relative = os.path.relpath(path, self.root)
        if path in self._skipped or not (place := self.locate(relative)):
            return None
        real, stored_at = place
        is_venv = path.endswith(".env") and self.locate(f"{relative}/pyvenv.cfg")
        if is_folder := os.path.isdir(stored_at):
            relative += "/"
        if self.is_inside(real) and not is_venv and hiding_line(self._lists, relative):
            return Match(real, "folder" if is_folder else "file", relative, stored_at)
        return Match(path, "repository", relative) if path.endswith("/.git") else None

    def below(self, top: str) -> Iterator[Match]:
        """Yield the matches below `top`, which is the root or a folder that the search enters."""
        pending = [top]
        while pending:
            self.on_folder(self, folder := pending.pop())
            if self.holds_packages(folder):
                continue
            try:
                # The dot makes it fail for a folder that can be listed but not entered.
                os.stat(f"{folder}/.")
                entries = list(os.scandir(folder))
            except PermissionError:
                if folder == self.root:
                    cause = f"{folder} cannot be searched for the files to hide"
                    raise CtxError("EACCES", cause, f"chmod u+rx {shlex.quote(folder)}") from None
                # An agent could have locked it, to open it again once its files are unmasked.
                if os.access(folder, os.X_OK) or _is_ours(folder):
                    yield Match(folder, "folder")
                continue
            except OSError:
                continue
            for entry in entries:
                if self.may_match(entry.name) and (match := self.match(entry.path)):
                    yield match
                elif entry.is_dir(follow_symlinks=False) and self.enters(entry.path):
                    pending.append(entry.path)


class GitSearch(Search):
    """The search of a git directory, with those of its submodules, for files that name remotes."""

    def __init__(self, root: str) -> None:
        super().__init__(root, (), [])
        self.may_match = lambda name: not name.endswith(".lock")

    def enters(self, folder: str) -> bool:
        return _GIT_FOLDER.fullmatch(folder[len(self.root) + 1 :]) is not None

    def match(self, path: str) -> Match | None:
        wanted = _GIT_FILE.fullmatch(path[len(self.root) + 1 :])
        is_file = wanted and os.path.isfile(path) and not os.path.islink(path)
        return Match(path, "git-file") if is_file else None


def _is_ours(path: str) -> bool:
    return os.path.lexists(path) and os.lstat(path).st_uid == os.getuid()


def find_hidden(root: str, lists: HideLists, skipped: list[str]) -> Iterator[Protection]:
    """Yield a plain mask for everything that `lists` hide, outside the `skipped` folders."""
    for match in Search(root, lists, skipped).below(root):
        if match.kind != "repository":
            yield Protection(match.path, "hide-folder" if match.kind == "folder" else "hide-file")
