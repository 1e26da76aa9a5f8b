"""Decide which project a directory belongs to. Git's files are read, but git is never run.

A store's `projects` file has a line for each directory that was used, with the tab-separated fields
NAME, DIRECTORY and REMOTE.
"""

import os
import re
from typing import NamedTuple

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.mounts import within
from cortexfs.abi.names import check_name, is_name, name_from
from cortexfs.host import files
from cortexfs.memory.records import storable
from cortexfs.service.instance import user_home

TABLE = "projects"
IN_REPO = ".ctx/memory"

_SECTION = re.compile(r'^\s*\[(?:remote\s+"(.*)"|[^\]\n]*)\]', re.MULTILINE | re.IGNORECASE)
_URL = re.compile(r'^\s*url\s*=\s*"?([^"\n;#]+)', re.MULTILINE | re.IGNORECASE)
_ADDRESS = re.compile(r"[\w+]+://(?:[^/]*@)?([^/:]*)(?::\d*)?/+(.*)|(?:[^/@]*@)?([^/:]+):/*(.*)")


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
    directory: str
    remote: str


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


class Projects:
    """A store's table of projects. It caches nothing: each call reads the file again."""

    def __init__(self, store: str) -> None:
        self.store = store

    def rows(self) -> list[ProjectEntry]:
        lines = files.read_text(f"{self.store}/{TABLE}").split("\n")
        rows = (ProjectEntry(*[*line.split("\t"), "", ""][:3]) for line in lines)
        return [row for row in rows if is_name(row.name)]

    def names(self) -> list[str]:
        folders = files.visible_names(f"{self.store}/project")
        return sorted({*folders, *(row.name for row in self.rows())})

    def _save(self, rows: list[ProjectEntry]) -> None:
        lines = ("\t".join(row) + "\n" for row in rows)
        files.write(f"{self.store}/{TABLE}", "".join(lines), durable=False)

    @staticmethod
    def _row_for(location: ProjectLocation, rows: list[ProjectEntry]) -> ProjectEntry:
        remote = location.remote
        by_remote = next((row.name for row in rows if remote and row.remote == remote), "")
        here = next((row for row in rows if row.directory == location.directory), None)
        if here and not here.remote:
            # An agent can create a .git, which must not give it access to another project.
            return here if by_remote else here._replace(remote=location.remote)
        if here and location.remote in ("", here.remote):
            return here
        if location.remote.startswith("/"):  # A clone of a repository on this machine.
            by_remote = by_remote or next((r.name for r in rows if r.directory == remote), "")
        stem = os.path.basename(location.remote or location.directory)
        name = by_remote or name_from(stem, {"common", *(row.name for row in rows)})
        return ProjectEntry(name, location.directory, location.remote)

    def name_of(self, location: ProjectLocation) -> str:
        return self._row_for(location, self.rows()).name

    def claim(self, location: ProjectLocation, workspace: str = "") -> str:
        """Record that `location` and `workspace` belong to their project, and return its name."""

        def with_claim(rows: list[ProjectEntry]) -> tuple[str, list[ProjectEntry]]:
            row = self._row_for(location, rows)
            if row not in rows:
                # If the directory's remote has changed, keep the old row for its other clones.
                rows = [r._replace(directory="") if r[1] == row[1] else r for r in rows] + [row]
                rows = [entry for entry in rows if entry.directory or entry.remote]
            if workspace and all(entry.directory != _cell(workspace) for entry in rows):
                rows = [*rows, ProjectEntry(row.name, _cell(workspace), "")]
            return row.name, rows

        name, wanted = with_claim(rows := self.rows())
        if wanted != rows:
            with files.locked(self.store):
                name, wanted = with_claim(self.rows())
                self._save(wanted)
        return name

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

    def move(self, name: str, location: ProjectLocation) -> None:
        """Make `location` the project's directory, in place of those that it had."""
        with files.locked(self.store):
            self._require(name)
            rows = [r._replace(directory="") if r.name == name else r for r in self.rows()]
            rows = [row for row in rows if row.directory != location.directory and any(row[1:])]
            entry = ProjectEntry(name, location.directory, location.remote)
            self._save([entry, *dict.fromkeys(rows)])
