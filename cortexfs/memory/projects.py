"""Decide which project a directory belongs to. Git's files are read, but git is never run.

A project belongs to a folder, whatever that folder's name and remote become. A remote does not
identify one in a user's store: two projects that start from one template have the same remote. In
a shared space it does, since that is all that the members' clones have in common.

A store's `projects` file has a line for each directory that was used, with the tab-separated fields
of `ProjectEntry`. The line of a renamed folder stays, because its older sessions name that path.

What becomes of a project:

- The folder is renamed or moved on its filesystem, or its remote changes. It stays with the folder.
- The user clones the same remote into another folder. That is a new project, as two from one
  template must be. `join` shares one.
- The user removes the folder, and clones the same remote in its place. It stays.
- The user restores the folder together with its parent, as from a backup of the user's home. It
  stays.
- Any other new folder gets the path of an old one. That is a new project. `move` gives it the old
  one.
"""

import os
import re
from typing import NamedTuple

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.names import check_name, is_name, name_from
from cortexfs.abi.paths import within
from cortexfs.abi.patterns import lazy_pattern
from cortexfs.host import files
from cortexfs.memory.folder_identity import identity_of, is_inside
from cortexfs.memory.records import storable
from cortexfs.service.instance import user_home

TABLE = "projects"
IN_REPO = ".ctx/memory"
_WRITES_REPO = "in-repo"

_SECTION = lazy_pattern(r'^\s*\[(?:remote\s+"(.*)"|[^\]\n]*)\]', re.MULTILINE | re.IGNORECASE)
_URL = lazy_pattern(r'^\s*url\s*=\s*"?([^"\n;#]+)', re.MULTILINE | re.IGNORECASE)
_ADDRESS = lazy_pattern(r"[\w+]+://(?:[^/]*@)?([^/:]*)(?::\d*)?/+(.*)|(?:[^/@]*@)?([^/:]+):/*(.*)")


class ProjectLocation(NamedTuple):
    """The properties of a directory that identify its project."""

    root: str
    """The root of the git repository, or else the directory itself."""
    directory: str
    """The directory that identifies it. For a linked worktree, that is the main one's root."""
    remote: str


class ProjectEntry(NamedTuple):
    """One line of the `projects` file."""

    name: str
    directory: str = ""
    remote: str = ""
    identity: str = ""
    """The `identity_of` the directory."""
    parent: str = ""
    """That of its parent."""
    storage: str = ""
    """`in-repo` once this user has asked for new records to be written in the repository."""

    @property
    def is_present(self) -> bool:
        """Whether its folder still has this path."""
        return os.path.isdir(self.directory) and self.identity in ("", identity_of(self.directory))

    @property
    def writes_repo(self) -> bool:
        return self.storage == _WRITES_REPO


def canonical_remote(url: str, root: str) -> str:
    """Return one spelling for a repository's ssh and https addresses, without any password."""
    if address := _ADDRESS.fullmatch(url):
        host, path = address[1] or address[3] or "", address[2] or address[4] or ""
        url = f"{host}/{path.partition('?')[0]}".lower() if host else f"/{path}"
    else:
        url = os.path.normpath(os.path.join(root, url))
    return url.rstrip("/").removesuffix(".git").rstrip("/")


def _git_file(path: str) -> str:
    return os.fsdecode(files.read(os.path.realpath(path), 1 << 18) or b"").replace("\0", "").strip()


def _cell(text: str) -> str:
    return re.sub(r"[\t\r\n]", "?", storable(text))


def _repository(root: str) -> ProjectLocation:
    folder, directory = f"{root}/.git", root
    if pointer := re.match(r"gitdir: *(.+)", _git_file(folder)):
        git_dir = os.path.join(root, pointer[1])
        folder = os.path.realpath(os.path.join(git_dir, _git_file(f"{git_dir}/commondir")))
        back_link = os.path.realpath(os.path.join(git_dir, _git_file(f"{git_dir}/gitdir")))
        points_back = back_link == f"{root}/.git"
        inside_worktree = within(os.path.realpath(git_dir), root)
        if points_back and not inside_worktree and os.path.realpath(f"{git_dir}/../..") == folder:
            directory = folder.removesuffix("/.git")
    pieces = _SECTION.split(_git_file(f"{folder}/config"))
    sections = zip(pieces[1::2], map(_URL.search, pieces[2::2]), strict=True)
    urls = {name: url[1].strip() for name, url in sections if name and url}
    url = urls.get("origin") or next(iter(urls.values()), "")
    return ProjectLocation(root, _cell(directory), url and _cell(canonical_remote(url, root)))


def location_of(directory: str) -> ProjectLocation:
    """Return the location of the project that contains `directory`.

    A repository that contains the whole home, such as one for dotfiles, does not count for the
    folders below it.
    """
    folder = directory = os.path.realpath(directory)
    home = os.path.realpath(user_home())
    while folder == directory or not within(home, folder):
        if os.path.lexists(f"{folder}/.git"):
            return _repository(folder)
        if folder == "/":
            break
        folder = os.path.dirname(folder)
    return ProjectLocation(directory, _cell(directory), "")


def repo_folder(root: str) -> str:
    """Return the folder of records in a repository, or "" if it has none."""
    return folder if files.is_folder(folder := os.path.join(root, IN_REPO)) else ""


def _entry(location: ProjectLocation, name: str = "") -> ProjectEntry:
    directory = location.directory
    identities = identity_of(directory), identity_of(os.path.dirname(directory))
    return ProjectEntry(name, directory, location.remote, *identities)


def _is_same_folder(row: ProjectEntry, here: ProjectEntry) -> bool:
    if row.identity and here.identity:
        return row.identity == here.identity
    return row.directory == here.directory


def _is_made_again(row: ProjectEntry, here: ProjectEntry, rows: list[ProjectEntry]) -> bool:
    """Return whether a new folder at a known path is the old one, restored or cloned again."""
    if row.directory != here.directory:
        return False
    is_restored = row.parent != here.parent and row.remote == here.remote
    is_cloned = bool(row.remote) and row.remote == here.remote
    if not (is_restored or is_cloned):
        return False
    parent = os.path.dirname(row.directory)
    if row.parent != here.parent and is_inside(row.parent, os.path.dirname(parent)):
        return False  # Its parent was renamed.
    is_elsewhere = any(other.identity == row.identity and other.is_present for other in rows)
    return not is_elsewhere and not is_inside(row.identity, parent)


def _known_row(here: ProjectEntry, rows: list[ProjectEntry]) -> ProjectEntry | None:
    newest_first = rows[::-1]
    same = next((row for row in newest_first if _is_same_folder(row, here)), None)
    return same or next((row for row in newest_first if _is_made_again(row, here, rows)), None)


def _new_name(stem: str, rows: list[ProjectEntry]) -> str:
    return name_from(os.path.basename(stem), {"common", *(row.name for row in rows)})


def _with_row(rows: list[ProjectEntry], new: ProjectEntry) -> list[ProjectEntry]:
    """Add a row. Another folder that had its path keeps a row without one, to be known again."""
    kept = []
    for row in rows:
        if row.directory != new.directory:
            kept.append(row)
        elif row.name != new.name:
            identity = "" if row.identity == new.identity else row.identity
            kept.append(row._replace(directory="", identity=identity))
    return [*kept, new]


class Projects:
    """A store's table of projects. It caches nothing: each call reads the file again."""

    def __init__(self, store: str, *, is_shared: bool = False) -> None:
        self.store = store
        self._is_shared = is_shared

    def rows(self) -> list[ProjectEntry]:
        lines = files.read_text(f"{self.store}/{TABLE}").split("\n")
        rows = (ProjectEntry(*line.split("\t")[: len(ProjectEntry._fields)]) for line in lines)
        return [row for row in rows if is_name(row.name)]

    def names(self) -> list[str]:
        folders = files.visible_names(f"{self.store}/project")
        return sorted({*folders, *(row.name for row in self.rows())})

    def _save(self, rows: list[ProjectEntry]) -> None:
        lines = ("\t".join(row).rstrip("\t") + "\n" for row in dict.fromkeys(rows))
        files.write(f"{self.store}/{TABLE}", "".join(lines), durable=False)

    def _row_for(self, location: ProjectLocation, rows: list[ProjectEntry]) -> ProjectEntry:
        here = _entry(location)
        if known := _known_row(here, rows):
            if not here.identity and not os.path.isdir(here.directory):
                return known
            return here._replace(name=known.name, storage=known.storage)
        if self._is_shared and location.remote:
            name = next((row.name for row in rows if row.remote == location.remote), "")
            return here._replace(name=name or _new_name(location.remote, rows))
        return here._replace(name=_new_name(location.directory, rows))

    def entry_of(self, location: ProjectLocation) -> ProjectEntry:
        return self._row_for(location, self.rows())

    def name_of(self, location: ProjectLocation) -> str:
        return self.entry_of(location).name

    def knows(self, location: ProjectLocation) -> bool:
        return _known_row(_entry(location), self.rows()) is not None

    def claim(self, location: ProjectLocation, workspace: str = "") -> str:
        """Record that `location` and `workspace` belong to their project, and return its name."""

        def with_claim(rows: list[ProjectEntry]) -> tuple[str, list[ProjectEntry]]:
            row = self._row_for(location, rows)
            if row not in rows:
                rows = _with_row(rows, row)
            if workspace:
                inner = _entry(ProjectLocation(workspace, _cell(workspace), ""), row.name)
                if not _known_row(inner, rows):
                    rows = _with_row(rows, inner)
            return row.name, rows

        name, wanted = with_claim(rows := self.rows())
        if wanted != rows:
            with files.locked(self.store):
                name, wanted = with_claim(self.rows())
                self._save(wanted)
        return name

    def allow_repo(self, location: ProjectLocation) -> None:
        """Record that this folder's new records are written in its repository."""
        with files.locked(self.store):
            row = self._row_for(location, rows := self.rows())
            self._save(_with_row(rows, row._replace(storage=_WRITES_REPO)))

    def _require(self, name: str) -> None:
        if name not in self.names():
            raise CtxError("ENOENT", f"there is no project {name}", "list them: ctx project ls")

    def rename(self, old: str, new: str) -> None:
        if check_name(new, "project") == "common":
            raise invalid("'common' is reserved and cannot name a project", "choose another name")
        with files.locked(self.store):
            self._require(old)
            if new in self.names():
                raise CtxError("EEXIST", f"there already is a project {new}", "choose another name")
            files.move(f"{self.store}/project/{old}", f"{self.store}/project/{new}")
            self._save([r._replace(name=new) if r.name == old else r for r in self.rows()])

    def _assign(self, name: str, location: ProjectLocation, rows: list[ProjectEntry]) -> None:
        here = self._row_for(location, rows)
        kept = []
        for row in rows:
            is_inner = row.name == here.name and within(row.directory or "/", here.directory)
            if not (_is_same_folder(row, here) or (is_inner and not row.remote)):
                kept.append(row)
            elif os.path.isdir(f"{self.store}/project/{row.name}"):
                kept.append(ProjectEntry(row.name))  # Or a folder of that name would get it.
        self._save(_with_row(kept, here._replace(name=name)))

    def join(self, name: str, location: ProjectLocation) -> None:
        """Add `location` to the project's directories."""
        with files.locked(self.store):
            self._require(name)
            self._assign(name, location, self.rows())

    def leave(self, location: ProjectLocation) -> str:
        """Make `location` a new project, and return that project's name."""
        with files.locked(self.store):
            here = self._row_for(location, rows := self.rows())
            others = (row for row in rows if row.name == here.name and row.is_present)
            if all(within(row.directory, here.directory) for row in others):
                raise invalid(f"no other folder shares the project {here.name}")
            self._assign(name := _new_name(location.directory, rows), location, rows)
        return name

    def move(self, name: str, location: ProjectLocation) -> None:
        """Make `location` the project's directory, in place of those that it had."""
        with files.locked(self.store):
            self._require(name)
            here = _entry(location)
            rows = [row for row in self.rows() if row.name != name or _is_same_folder(row, here)]
            self._assign(name, location, rows)
