"""Searching a host folder for what a sandbox must protect: hidden files and git directories."""

import os
import re
import shlex
from collections import Counter, deque
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Literal, NamedTuple

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.ignore import RuleList, name_filter
from cortexfs.abi.paths import within
from cortexfs.abi.patterns import lazy_pattern
from cortexfs.abi.project_file import ProjectPatterns
from cortexfs.sandbox.spec import HideLists, Protection
from cortexfs.sandbox.workspace import secret_content
from cortexfs.sandbox.workspace.link_targets import LinkTargets

# One search looks into this many files of settings, and as many others, the topmost first.
_MAX_EXAMINED = 5000
# These hold other people's files, among them test keys and CA bundles that must stay readable.
_PACKAGE_FOLDERS = ("/node_modules", "/site-packages")
# The files of a git directory that can hold a remote's URL, and the folders that lead to them.
_GIT_FILE = lazy_pattern(r"(?:.*/)?(?:config|config\.worktree|FETCH_HEAD|logs/.+)")
_GIT_FOLDER = lazy_pattern(
    r"(?:.*/)?logs(?:/.+)?|(?:modules|worktrees)(?:/(?!(?:objects|refs|lfs|hooks)$)[^/]+)*"
)


@lru_cache(64)
def _compile(lines: tuple[str, ...]) -> RuleList:
    rules = RuleList(lines)
    if rules.errors:  # git would skip the line, but here that would show what it was to hide.
        line, cause = rules.errors[0]
        raise invalid(f"the agent's `hide` file is not usable: in `{line}`, {cause}")
    return rules


@lru_cache(64)
def _name_filter(lists: HideLists) -> Callable[[str], bool]:
    return name_filter(rule for lines in ((".git",), *lists) for rule in _compile(lines).rules)


def hiding_line(lists: HideLists, relative: str) -> str:
    """Return the line that hides a relative path, or "". A folder's path ends in a slash."""
    for lines in lists:
        if rule := _compile(lines).ignoring_rule(relative.lstrip("/")):
            return rule.line
    return ""


def lines_for(lists: HideLists, relative: str) -> HideLists:
    """Return the lines that could match a path or a folder above it.

    A few compile much faster than all, which pays where few paths are tested.
    """
    names = relative.strip("/").split("/")
    return tuple(
        tuple(rule.line for rule in _compile(lines).rules if any(map(rule.may_fit, names)))
        for lines in lists
    )


def is_exempt(lists: HideLists, relative: str) -> bool:
    """Whether each list that hides anything has a `!` line for a path, or for a folder above it."""
    encoded = os.fsencode(relative)
    paths = [encoded[: slash.end()] for slash in re.finditer(b"/", encoded)] + [encoded]
    own = [lines for lines in lists if lines and not isinstance(lines, ProjectPatterns)]
    return (bool(own) or not any(lists)) and all(
        any((rule := _compile(lines).last_match(path)) and rule.is_negated for path in paths)
        for lines in own
    )


class Match(NamedTuple):
    """A host path that a search has found."""

    path: str
    kind: Literal["file", "folder", "repository", "git-file"]
    """A repository's path is its `.git` entry. A git-file is one that may hold a token."""
    relative: str = ""
    """The path as a `hide` line would name it."""
    stored_at: str = ""
    """Where its content is, if not at `path`: a private copy has some in a snapshot."""
    by_content: bool = False
    """Whether it was found by what it holds, and no line hides it."""


class Search:
    """The search of one folder for the entries that `hide` lists match, and for `.git` entries."""

    is_of_work_tree = True
    """Whether the agent may work in the folder, and so could plant something that runs later."""

    def __init__(self, root: str, lists: HideLists, skipped: list[str]) -> None:
        self.root = root
        self.on_folder: Callable[[Search, str], None] = lambda search, folder: None
        """Called for each folder before it is listed, so that a watch on it misses nothing."""
        self._lists = lists
        self._skipped = set(skipped)
        self._may_be_hidden = _name_filter(lists)
        self._reads_files = False
        self._targets: LinkTargets | None = None
        self.max_folders: int | None = None

    def look_further(self, targets: LinkTargets | None) -> "Search":
        """Also find secrets by their content, and the files that hidden links have led to."""
        self._reads_files, self._targets = any(self._lists), targets
        return self

    def remember_links(self, targets: LinkTargets) -> list[Protection]:
        """Search by name alone, and add to `targets`. Returns a plain mask for each match."""
        self._targets = targets
        return list(plain_masks(self))

    def may_match(self, path: str) -> bool:
        """A quick test, which spares most of the files that a build writes the full one."""
        name = os.path.basename(path)
        if self._may_be_hidden(name) or self._holds_secret(path):
            return True
        return bool(self._targets and any(link.endswith(name) for link in self._targets.links))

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
        kind: Literal["folder", "file"] = "folder" if is_folder else "file"
        lines = lines_for(self._lists, relative)
        if self.is_inside(real) and not is_venv and hiding_line(lines, relative):
            if self._targets and os.path.islink(path):
                self._targets.add(self._relative(real), relative)
            return Match(real, kind, relative, stored_at)
        if path.endswith("/.git"):
            return Match(path, "repository", relative)
        if self._relative(real) != relative.rstrip("/"):
            return None
        link = self._targets.links.get(relative.rstrip("/"), "") if self._targets else ""
        if link and hiding_line(self._lists, link) and not is_exempt(self._lists, relative):
            return Match(real, kind, link, stored_at)
        is_secret = self._holds_secret(stored_at) and not is_exempt(self._lists, relative)
        return Match(real, "file", relative, stored_at, by_content=True) if is_secret else None

    def _relative(self, real: str) -> str:
        return os.path.relpath(real, self.root)

    def _examines(self, entry: os.DirEntry[str]) -> bool:
        is_plausible = self._reads_files and secret_content.is_plausible(entry.name)
        return is_plausible and entry.is_file(follow_symlinks=False)

    def _holds_secret(self, path: str) -> bool:
        is_plausible = self._reads_files and secret_content.is_plausible(os.path.basename(path))
        return is_plausible and secret_content.is_secret_file(path)

    def below(self, top: str) -> Iterator[Match]:
        """Yield the matches below `top`, which is the root or a folder that the search enters."""
        targets = [f"{self.root}/{path}" for path in self._targets.links] if self._targets else []
        found = [match for path in targets if within(path, top) and (match := self.match(path))]
        yield from found
        pending, listed, examined = deque([top]), 0, Counter[bool]()
        while pending and listed != self.max_folders:
            listed += 1
            self.on_folder(self, folder := pending.popleft())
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
                is_candidate = self._may_be_hidden(entry.name) or entry.path in targets
                if not is_candidate and self._examines(entry):
                    examined[kind := secret_content.suggests_settings(entry.name)] += 1
                    if examined[kind] <= _MAX_EXAMINED:
                        is_candidate = secret_content.is_secret_file(entry.path)
                if is_candidate and (match := self.match(entry.path)):
                    if match not in found:
                        yield match
                elif entry.is_dir(follow_symlinks=False) and self.enters(entry.path):
                    pending.append(entry.path)


class GitSearch(Search):
    """The search of a git directory, with those of its submodules, for files that name remotes."""

    is_of_work_tree = False

    def __init__(self, root: str) -> None:
        super().__init__(root, (), [])
        self._may_be_hidden = lambda name: not name.endswith(".lock")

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
    return plain_masks(Search(root, lists, skipped))


def plain_masks(search: Search) -> Iterator[Protection]:
    for match in search.below(search.root):
        if match.kind != "repository":
            yield Protection(match.path, "hide-folder" if match.kind == "folder" else "hide-file")
