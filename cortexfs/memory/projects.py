"""Which project a directory belongs to. Git's files are read here; git itself is never run.

A store's `projects` file has a line for each directory that was used: NAME, DIRECTORY and
REMOTE, with tabs between.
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
    root: str
    """The git root, else the directory."""
    directory: str
    """What it is known by: for a linked worktree, the main one's root."""
    remote: str


class ProjectEntry(NamedTuple):
    name: str
    directory: str
    remote: str


def canonical(url: str, root: str) -> str:
    """One spelling for the ssh and https addresses of a repository, with no password in it."""
    if address := _ADDRESS.fullmatch(url):
        host, path = address[1] or address[3] or "", address[2] or address[4] or ""
        url = f"{host}/{path.partition('?')[0]}".lower() if host else f"/{path}"
    else:
        url = os.path.normpath(os.path.join(root, url))
    return url.rstrip("/").removesuffix(".git").rstrip("/")


def _small(path: str) -> str:
    return os.fsdecode(files.read(os.path.realpath(path), 1 << 18) or b"").replace("\0", "").strip()


def _cell(text: str) -> str:
    return re.sub(r"[\t\r\n]", "?", storable(text))


def _repository(root: str) -> ProjectLocation:
    folder, directory = f"{root}/.git", root
    if pointer := re.match(r"gitdir: *(.+)", _small(folder)):
        own = os.path.join(root, pointer[1])
        folder = os.path.realpath(os.path.join(own, _small(f"{own}/commondir")))
        points_back = os.path.realpath(os.path.join(own, _small(f"{own}/gitdir"))) == f"{root}/.git"
        planted = within(os.path.realpath(own), root)
        if points_back and not planted and os.path.realpath(f"{own}/../..") == folder:
            directory = folder.removesuffix("/.git")
    pieces = _SECTION.split(_small(f"{folder}/config"))
    sections = zip(pieces[1::2], map(_URL.search, pieces[2::2]), strict=True)
    urls = {name: url[1].strip() for name, url in sections if name and url}
    url = urls.get("origin") or next(iter(urls.values()), "")
    return ProjectLocation(root, _cell(directory), url and _cell(canonical(url, root)))


def place_of(directory: str) -> ProjectLocation:
    """A repository that holds the whole home, as dotfiles do, is not every folder's project."""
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
    """Where a repository keeps its records; empty if it keeps none."""
    return folder if files.is_folder(folder := os.path.join(root, IN_REPO)) else ""


class Projects:
    def __init__(self, store: str) -> None:
        self.store = store

    def rows(self) -> list[ProjectEntry]:
        lines = files.read_text(f"{self.store}/{TABLE}").split("\n")
        rows = (ProjectEntry(*[*line.split("\t"), "", ""][:3]) for line in lines)
        return [row for row in rows if is_name(row.name)]

    def names(self) -> list[str]:
        return sorted({row.name for row in self.rows()} | set(files.names(f"{self.store}/project")))

    def _save(self, rows: list[ProjectEntry]) -> None:
        lines = ("\t".join(row) + "\n" for row in rows)
        files.write(f"{self.store}/{TABLE}", "".join(lines), durable=False)

    @staticmethod
    def _row_for(place: ProjectLocation, rows: list[ProjectEntry]) -> ProjectEntry:
        by_remote = next((r.name for r in rows if place.remote and r.remote == place.remote), "")
        here = next((row for row in rows if row.directory == place.directory), None)
        if here and not here.remote:
            # An agent can make a .git where there was none. That opens no other project to it.
            return here if by_remote else here._replace(remote=place.remote)
        if here and place.remote in ("", here.remote):
            return here
        if place.remote.startswith("/"):  # A clone of a repository on this machine.
            by_remote = by_remote or next((r.name for r in rows if r.directory == place.remote), "")
        stem = os.path.basename(place.remote or place.directory)
        name = by_remote or name_from(stem, {"common", *(row.name for row in rows)})
        return ProjectEntry(name, place.directory, place.remote)

    def name_of(self, place: ProjectLocation) -> str:
        return self._row_for(place, self.rows()).name

    def claim(self, place: ProjectLocation, workspace: str = "") -> str:
        """The project's name, which is this place's from now on, and also that `workspace`'s."""

        def settled(rows: list[ProjectEntry]) -> tuple[str, list[ProjectEntry]]:
            row = self._row_for(place, rows)
            if row not in rows:
                # The row of a remote that has left this directory still serves its other clones.
                rows = [r._replace(directory="") if r[1] == row[1] else r for r in rows] + [row]
                rows = [one for one in rows if one.directory or one.remote]
            if workspace and all(one.directory != _cell(workspace) for one in rows):
                rows = [*rows, ProjectEntry(row.name, _cell(workspace), "")]
            return row.name, rows

        name, wanted = settled(rows := self.rows())
        if wanted != rows:
            with files.locked(self.store):
                name, wanted = settled(self.rows())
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

    def move(self, name: str, place: ProjectLocation) -> None:
        """Make `place` the project's, instead of the directories that it had."""
        with files.locked(self.store):
            self._require(name)
            rows = [r._replace(directory="") if r.name == name else r for r in self.rows()]
            rows = [row for row in rows if row.directory != place.directory and any(row[1:])]
            self._save([ProjectEntry(name, place.directory, place.remote), *dict.fromkeys(rows)])
