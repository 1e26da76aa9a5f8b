"""What one caller reaches: a project and `common`, in the user's memory or in shared spaces."""

import os
import pwd
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from cortexfs.abi.errors import CtxError
from cortexfs.abi.names import check_name
from cortexfs.host import files
from cortexfs.memory.projects import ProjectLocation, Projects, place_of, repo_folder
from cortexfs.service.instance import Instance

COMMON = "common"
SOURCES = ".sources"


class IndexedFolder(NamedTuple):
    """A folder whose files are indexed."""

    origin: str
    folder: str
    store: str
    project: str = ""
    space: str = ""


def login() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())


def store_of(instance: Instance, space: str = "") -> str:
    if not space:
        return f"{instance.home()}/memory"
    folder = f"{instance.root}/shared/{check_name(space, 'space')}"
    if not os.path.isdir(folder):
        raise CtxError("ENOENT", f"there is no space {space}", f"make it: ctx shared new {space}")
    if not os.access(folder, os.X_OK):
        raise CtxError("EACCES", f"you may not enter the space {space}", "ask to join its group")
    return f"{folder}/memory"


def scope_folder(store: str, project: str) -> str:
    return f"{store}/{COMMON}" if project == COMMON else f"{store}/project/{project}"


def sources_of(folder: str) -> list[str]:
    lines = os.fsdecode(files.read(f"{folder}/{SOURCES}") or b"").splitlines()
    return [os.path.normpath(line) for line in lines if line.startswith("/")]


class MemoryScope:
    def __init__(
        self,
        instance: Instance,
        directory: str,
        space: str = "",
        *,
        agent: str = "",
        source: str = "",
        also: Sequence[str] = (),
        everywhere: bool = False,
        may_write_repo: bool = True,
    ) -> None:
        """Writes go to `space`, else to the user's memory. `also` names more spaces to read.

        With no `directory` there is no project, only `common`.
        """
        self.instance = instance
        self.directory = directory
        self.space = space
        self.store = store_of(instance, space)
        self.projects = Projects(self.store)
        self.agent = agent
        self.source = source
        self.everywhere = everywhere
        self.may_write_repo = may_write_repo
        self._stores = {space: self.store} | {one: store_of(instance, one) for one in also}

    @property
    def author(self) -> str:
        return f"agent:{self.agent}" if self.agent else login()

    @cached_property
    def place(self) -> ProjectLocation | None:
        return place_of(self.directory) if self.directory else None

    @property
    def project(self) -> str:
        return self._project_in(self.store)

    def _project_in(self, store: str) -> str:
        return Projects(store).name_of(self.place) if self.place else COMMON

    @property
    def repo(self) -> str:
        """The project's folder of records in its repository, if it has one."""
        return repo_folder(self.place.root) if self.place and not self.space else ""

    def folder(self, *, common: bool = False, private: bool = False) -> str:
        """Where a new record goes. A `private` one stays out of the repository."""
        if common or not self.place:
            return scope_folder(self.store, COMMON)
        # A remote that an agent made up must not be recorded: changing it would change project.
        known = self.agent and any(
            r.directory == self.place.directory for r in self.projects.rows()
        )
        name = self.project if known else self.projects.claim(self.place)
        in_repo = self.repo if self.may_write_repo and not private else ""
        return in_repo or scope_folder(self.store, name)

    def _projects_in(self, store: str) -> list[str]:
        others = Projects(store).names() if self.everywhere else []
        return list(dict.fromkeys([self._project_in(store), COMMON, *others]))

    def _outside(self, store: str) -> Iterator[IndexedFolder]:
        repos = {self.repo: self.project}
        if self.everywhere:
            rows = (row for row in self.projects.rows() if row.directory)
            repos = {repo_folder(row.directory): row.name for row in rows} | repos
        yield from (
            IndexedFolder("repo", folder, store, name) for folder, name in repos.items() if folder
        )
        for name in self._projects_in(store):
            for folder in sources_of(scope_folder(store, name)):
                yield IndexedFolder("source", folder, store, name)

    def trees(self) -> list[IndexedFolder]:
        trees = [
            IndexedFolder("store", store, store, space=space)
            for space, store in self._stores.items()
        ]
        # A space names no outside folder: one member could have another's files indexed.
        return trees if self.space else [*trees, *self._outside(self.store)]

    def homes(self) -> list[str]:
        """The folders of the stores whose records are in view."""
        stores = self._stores.values()
        return [scope_folder(one, name) for one in stores for name in self._projects_in(one)]

    def is_empty(self) -> bool:
        """True only if there surely is no record, which spares opening the index."""
        idle = {"projects", "state.md", "message", "job"}
        return not self.repo and all(idle >= set(files.names(s)) for s in self._stores.values())
