"""Searching a host folder for what a sandbox must protect: hidden files and git directories."""

import fnmatch
import os
import re
import shlex
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Literal, NamedTuple

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.mounts import within
from cortexfs.sandbox.spec import HideLists, Protection

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

# These hold other people's files, among them test keys and CA bundles that must stay readable.
_PACKAGE_FOLDERS = ("/node_modules", "/site-packages")
# The files of a git directory that can hold a remote's URL, and the folders that lead to them.
_GIT_FILE = re.compile(r"(?:.*/)?(?:config|config\.worktree|FETCH_HEAD|logs/.+)")
_GIT_FOLDER = re.compile(
    r"(?:.*/)?logs(?:/.+)?|(?:modules|worktrees)(?:/(?!(?:objects|refs|lfs|hooks)$)[^/]+)*"
)


@lru_cache(64)
def _compile(patterns: tuple[str, ...]) -> "GitIgnoreSpec":
    import pathspec  # Slow to import, and a run with no tool call may never need it.

    try:
        return pathspec.GitIgnoreSpec.from_lines(patterns)
    except (ValueError, re.error) as error:
        raise invalid(f"the agent's `hide` file is not usable: {error}") from None


def hiding_line(lists: HideLists, relative: str) -> str:
    """Return the line that hides a relative path, or "". A folder's path ends in a slash."""
    # pathspec's patterns stop at a line break, and would miss all that is below such a folder.
    relative = relative.replace("\n", "\0")
    for patterns in lists:
        if _compile(patterns).match_file(relative):
            lines = zip(patterns, _compile(patterns).patterns, strict=True)
            return [line for line, rule in lines if rule.include and rule.match_file(relative)][-1]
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
        wanted = (line.rstrip("/") for lines in lists for line in lines if line[0] != "!")
        names = (line.rpartition("/")[2] if "\\" not in line else "*" for line in wanted)
        globs = {".git", *names}
        # Most lines are a name or an ending, and these are much quicker to test than a pattern.
        self._endings = tuple(g.lstrip("*") for g in globs if not re.search(r"[?\[]|.\*", g))
        others = [g.replace("[^", "[!") for g in globs if g.lstrip("*") not in self._endings]
        self._beginnings = tuple(re.split(r"[*?\[]", glob)[0] for glob in others)
        self._others = re.compile("|".join(map(fnmatch.translate, others)))

    def may_match(self, name: str) -> bool:
        """A quick test of an entry's name, which spares most entries the full one."""
        if name.endswith(self._endings):
            return True
        return name.startswith(self._beginnings) and self._others.match(name) is not None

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

    def may_match(self, name: str) -> bool:
        return not name.endswith(".lock")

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
