"""The git settings that keep masks out of each repository's status and history.

git takes a file for unchanged if its size and time are those in the index, so the stand-in of a
tracked file is given both. Where git reads the file all the same, a clean filter answers with the
version in the index. An untracked mask is ignored, and the filter refuses to add it by force.
The host's index thus never gets a placeholder, nor a flag that would hide the user's own edits.

A repository's own attributes outrank ours. Where they name a filter, ours are also shown in its
`info/attributes`, which outranks them all.

`git log -p` and `git diff` print no version of a masked file, nor of a dotenv file that has since
been deleted.

Where a tracked file is masked, the sandbox's git compares files by size and by time in seconds
(`core.checkStat=minimal`).
"""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

import trio

from cortexfs.abi.errors import CtxError
from cortexfs.abi.paths import within
from cortexfs.abi.patterns import lazy_pattern
from cortexfs.copies.store import WorkspaceCopy
from cortexfs.host import files, git
from cortexfs.host.git_folders import git_directory
from cortexfs.sandbox.spec import HideLists, Protection, Step
from cortexfs.sandbox.workspace.copy_view import git_directory_in
from cortexfs.sandbox.workspace.git_directories import common_directory
from cortexfs.sandbox.workspace.git_settings import REPOSITORIES, GitSettings, Setting, config_text
from cortexfs.sandbox.workspace.live_mounts import appearances
from cortexfs.sandbox.workspace.masks import IndexEntry, Mask, Masks

_ENTRY = lazy_pattern(
    r"(\d+) \w+ \d\t([^\0]+)\0.*\n +mtime: (\d+):.*\n.*\n.*\n +size: (\d+)\t.*\n", re.ASCII
)
_FILTER: list[Setting] = [
    ("filter.masked.clean", "git cat-file blob :0:%f"),
    ("filter.masked.smudge", "cat"),
    ("filter.masked.required", "true"),
]


def _pattern(path: str) -> str:
    """Return the git pattern that matches just this path."""
    return re.sub(r"(?a)\s", "[[:space:]]", re.sub(r"[\\*?\[]", r"\\\g<0>", path))


def _dotenv_attributes(hide: HideLists) -> str:
    """Keep dotenv files out of diffs, also one that is now only in the history."""
    lines = (line for lines in hide for line in lines if re.fullmatch(r"[^\s/]*\.env[^\s/]*", line))
    return "".join(f"{line[1:]} !diff\n" if line[0] == "!" else f"{line} -diff\n" for line in lines)


def _stamp(path: str) -> str:
    try:
        return files.stamp(os.stat(path))
    except OSError:
        return ""


def _attribute_files(work_tree: str, masks: list[Mask]) -> set[str]:
    """Return the paths of the `.gitattributes` that would apply to these masks."""
    found = set()
    for mask in masks:
        folder = mask.match.path
        while folder != work_tree and within(folder := os.path.dirname(folder), work_tree):
            found.add(f"{folder}/.gitattributes")
    return found


def _mask_pattern(work_tree: str, mask: Mask) -> str:
    pattern = "/" + _pattern(os.path.relpath(mask.match.path, work_tree))
    return f"{pattern}/**" if mask.match.kind == "folder" else pattern


def _mask_attributes(work_tree: str, masks: list[Mask]) -> str:
    attributes = "filter=masked -diff -text -ident !working-tree-encoding"
    return "".join(f"{_mask_pattern(work_tree, mask)} {attributes}\n" for mask in masks)


def _make_mount_point(path: str) -> bool:
    """Make an empty file in a git directory's `info`, unless it is there. No link is followed."""
    info, name = os.path.split(path)
    with suppress(OSError), files.open_folder(None, os.path.dirname(info)) as fd:
        os.mkdir("info", dir_fd=fd)
    with suppress(OSError), files.open_folder(None, info) as fd:
        os.close(os.open(name, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o666, dir_fd=fd))
    return files.read(path, 1) is not None


class _ShownRepository(NamedTuple):
    directory: str
    is_read_only: bool


class Repositories:
    """The repositories that one sandbox shows, and the settings that it generates for each."""

    def __init__(
        self,
        settings: GitSettings,
        masks: Masks,
        steps: list[Step],
        copy_at: Callable[[str], WorkspaceCopy | None],
        hide: HideLists,
    ) -> None:
        self._hide = hide
        self._copy_at = copy_at
        self._settings = settings
        self._masks = masks
        self._steps = steps
        self._known: dict[str, _ShownRepository] = {}
        self._inputs: list[str] = []
        """The indexes and attribute files from which the settings were generated."""
        self.protections: dict[str, Protection] = {}
        """The mounts over `info/attributes` files, by their paths."""
        self._state: object = None
        self._lock = trio.Lock()

    def _copy_of(self, path: str) -> WorkspaceCopy | None:
        copy = self._copy_at(path)
        return copy if copy and within(path, copy.tree) else None

    def add(self, work_tree: str, is_read_only: bool) -> None:
        """Take note of a repository. It need not exist yet."""
        if copy := self._copy_of(work_tree):
            directory = git_directory_in(copy, work_tree)
        else:
            directory = git_directory(work_tree)
        self._known[work_tree] = _ShownRepository(directory, is_read_only)

    def _git(self, work_tree: str, *words: str) -> bytes:
        if not (copy := self._copy_of(work_tree)):
            return git.query(work_tree, *words, variables=self._settings.variables) or b""
        from cortexfs.copies.repository import run_git  # It loads SQLite.

        with suppress(CtxError):
            return run_git(copy, *words, directory=os.path.relpath(work_tree, copy.tree))
        return b""

    def _tracked(self, work_tree: str, masks: list[Mask]) -> dict[str, IndexEntry]:
        paths = [os.path.relpath(mask.match.path, work_tree) for mask in masks]
        listing = self._git(work_tree, "ls-files", "-z", "--stage", "--debug", "--", *paths)
        entries = {}
        for mode, name, mtime, size in _ENTRY.findall(os.fsdecode(listing)):
            path = os.path.join(work_tree, name)
            # git stores a size of 0 to force a comparison, and then stores the size that it saw.
            real_size = os.path.getsize(path) if size == "0" and os.path.isfile(path) else int(size)
            entries[path] = IndexEntry(int(mode, 8), int(mtime), real_size)
        return entries

    def _settings_for(self, work_tree: str, masks: list[Mask], name: str) -> Iterator[Setting]:
        if self._known[work_tree].is_read_only:
            yield "lfs.storage", "/tmp/.git-lfs"  # Its filter stores each file that it reads.
        has_index = os.path.isfile(f"{self._known[work_tree].directory}/index")
        tracked = self._tracked(work_tree, masks) if has_index and masks else {}
        ignored, attributes = "", _dotenv_attributes(self._hide)
        for path in sorted(self._masks.shown):
            if within(path, work_tree):
                attributes += f"/{_pattern(os.path.relpath(path, work_tree))} !diff\n"
        for mask in masks:
            self._masks.imitate(mask, tracked)
            if not _has_below(tracked, mask):
                ignored += f"{_mask_pattern(work_tree, mask)}\n"
        attributes += _mask_attributes(work_tree, masks)
        for key, text in (("core.excludesfile", ignored), ("core.attributesfile", attributes)):
            if text:
                text = f"{self._settings.file_text(key)}\n{text}"
                yield key, self._settings.write(f"{name}.{key}", text)
        if masks:
            yield from _FILTER
        if tracked:
            yield "core.checkstat", "minimal"  # A stand-in cannot have the file's inode.

    def _info_attributes(self, work_tree: str) -> str:
        return f"{common_directory(self._known[work_tree].directory)}/info/attributes"

    def _outrank_filters(self, by_tree: dict[str, list[Mask]]) -> None:
        added = dict.fromkeys(self.protections, "")
        for tree, masks in by_tree.items():
            path = self._info_attributes(tree)
            is_writable = any(bind.writable for bind, _ in appearances(self._steps, path))
            is_copied = self._copy_of(path)  # It would be applied.
            if is_writable and not is_copied and not self._known[tree].is_read_only:
                own = (path, *_attribute_files(tree, masks))
                has_filter = any("filter" in files.read_text(file) for file in own)
                if has_filter and _make_mount_point(path):
                    added[path] = added.get(path, "") + _mask_attributes(tree, masks)
        for path, text in added.items():
            stand_in = f"{self._masks.folder}/attributes-{len(self.protections)}"
            protection = self.protections.setdefault(path, Protection(path, "hide-file", stand_in))
            with open(protection.stand_in, "wb") as file:  # In place, since it may be mounted.
                file.write((files.read(path) or b"") + os.fsencode(f"\n{text}"))

    def update(self) -> None:
        """Generate the settings, and match the stand-ins to the indexes. This runs git."""
        changes, known = self._masks.changes, dict(self._known)
        by_tree: dict[str, list[Mask]] = defaultdict(list)
        for path, mask in list(self._masks.by_path.items()):
            around = [tree for tree in known if within(path, tree) and path != tree]
            if around and mask.match.kind != "git-file":
                by_tree[max(around, key=len)].append(mask)
        self._inputs = []
        for tree, masks in by_tree.items():
            self._inputs += [f"{known[tree].directory}/index", self._info_attributes(tree)]
            self._inputs += _attribute_files(tree, masks)
        self._state = changes, known, [*map(_stamp, self._inputs)]
        self._outrank_filters(by_tree)
        includes: list[Setting] = []
        for number, (tree, (directory, _)) in enumerate(known.items()):
            text = config_text(self._settings_for(tree, by_tree[tree], str(number)))
            file = self._settings.write(f"{number}.config", text)
            for _, target in appearances(self._steps, directory):
                includes.append((f"includeIf.gitdir:{_pattern(target)}.path", file))
        self._settings.write(REPOSITORIES, config_text(includes))

    async def update_if_stale(self) -> None:
        async with self._lock:
            state = self._masks.changes, self._known, [*map(_stamp, self._inputs)]
            if state != self._state:
                await trio.to_thread.run_sync(self.update)


def _has_below(tracked: dict[str, IndexEntry], mask: Mask) -> bool:
    return any(within(path, mask.match.path) for path in tracked)
