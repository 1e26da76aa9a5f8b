"""Define which records a caller can read, and where its new records are stored.

A store is the memory folder of a user or of a shared space. It has a folder for each project, and
one called `common`. Each of those is a "home", with subfolders such as note/ and lesson/.
"""

import os
import pwd
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from cortexfs.abi.errors import CtxError
from cortexfs.abi.names import check_name
from cortexfs.host import files
from cortexfs.memory.projects import ProjectLocation, Projects, location_of, repo_folder
from cortexfs.memory.records import CAPTURE, SESSIONS, STATE
from cortexfs.service.instance import Instance

COMMON = "common"
SOURCES = ".sources"

Progress = Callable[[str, int, int], None]
"""Is told the name of a long step, how much is done, and the total or 0."""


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
    """Return the memory folder of a shared space, or the user's own if `space` is empty."""
    if not space:
        return f"{instance.home()}/memory"
    folder = f"{instance.root}/shared/{check_name(space, 'space')}"
    if not os.path.isdir(folder):
        raise CtxError("ENOENT", f"there is no space {space}", f"make it: ctx shared new {space}")
    if not os.access(folder, os.X_OK):
        raise CtxError("EACCES", f"you may not enter the space {space}", "ask to join its group")
    return f"{folder}/memory"


def scope_folder(store: str, project: str) -> str:
    """Return the home of a project, or of `common`, in a store."""
    return f"{store}/{COMMON}" if project == COMMON else f"{store}/project/{project}"


def sources_of(folder: str) -> list[str]:
    """Return the outside folders that are searched together with the home `folder`."""
    lines = os.fsdecode(files.read(f"{folder}/{SOURCES}") or b"").splitlines()
    return [os.path.normpath(line) for line in lines if line.startswith("/")]


class MemoryScope:
    """The part of memory that one caller can reach: a project and `common`, in one or more stores.

    A command or a tool call creates one, passes it to the functions of this package, and drops it
    when it is done. It holds no open file.
    """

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
        sessions: bool = True,
    ) -> None:
        """New records go to `space`, or else to the user's store.

        `also` names more spaces to read, and `everywhere` includes every project. With no
        `directory` there is no project, only `common`. `sessions` includes what was captured from
        the project's sessions.
        """
        self.instance = instance
        self.directory = directory
        self.space = space
        self.store = store_of(instance, space)
        self.projects = Projects(self.store, is_shared=bool(space))
        self.agent = agent
        self.source = source
        self.everywhere = everywhere
        self.may_write_repo = may_write_repo
        self.sessions = sessions
        self.also = also
        self.progress: Progress = lambda step, done, total: None
        self._stores = {space: self.store} | {name: store_of(instance, name) for name in also}

    @property
    def author(self) -> str:
        return f"agent:{self.agent}" if self.agent else login()

    @cached_property
    def location(self) -> ProjectLocation | None:
        return location_of(self.directory) if self.directory else None

    @property
    def project(self) -> str:
        return self._project_in(self.store)

    def _project_in(self, store: str) -> str:
        if not self.location:
            return COMMON
        return Projects(store, is_shared=store != store_of(self.instance)).name_of(self.location)

    @property
    def repo(self) -> str:
        """The folder of records in the project's repository, or "" if it has none."""
        return repo_folder(self.location.root) if self.location and not self.space else ""

    @property
    def writable_repo(self) -> str:
        """`repo`, if this user has asked to write there. A clone's files cannot decide that."""
        if not (self.may_write_repo and self.location and self.repo):
            return ""
        return self.repo if self.projects.entry_of(self.location).writes_repo else ""

    def folder(self, *, common: bool = False, private: bool = False) -> str:
        """Return the home for a new record.

        A `private` record is never stored in the repository.
        """
        if common or not self.location:
            return scope_folder(self.store, COMMON)
        # An agent can edit the git remote, by which a space assigns other clones to this project.
        known = self.agent and self.space and self.projects.knows(self.location)
        name = self.project if known else self.projects.claim(self.location)
        in_repo = "" if private else self.writable_repo
        return in_repo or scope_folder(self.store, name)

    def _projects_in(self, store: str) -> list[str]:
        others = Projects(store).names() if self.everywhere else []
        return list(dict.fromkeys([self._project_in(store), COMMON, *others]))

    def _outside_folders(self, store: str) -> Iterator[IndexedFolder]:
        repos = {self.repo: self.project}
        if self.everywhere:
            rows = (row for row in self.projects.rows() if row.is_present)
            repos = {repo_folder(row.directory): row.name for row in rows} | repos
        for folder in filter(None, repos):
            yield IndexedFolder("repo", folder, store, repos[folder])
        for name in self._projects_in(store):
            for folder in sources_of(scope_folder(store, name)):
                yield IndexedFolder("source", folder, store, name)

    def trees(self) -> list[IndexedFolder]:
        """Return the folders that must be indexed for this scope."""
        stores = self._stores.items()
        trees = [IndexedFolder("store", store, store, space=space) for space, store in stores]
        # A space has no outside folders, or one member could have another's files indexed.
        return trees if self.space else [*trees, *self._outside_folders(self.store)]

    def homes(self) -> list[str]:
        """Return the homes whose records are in this scope."""
        homes = []
        for store in self._stores.values():
            names = self._projects_in(store)
            homes += [scope_folder(store, name) for name in names]
            # Sessions without a project are kept in `common`, but do not hold for every project.
            captured = [] if not self.sessions else names if self.everywhere else names[:1]
            homes += [f"{scope_folder(store, name)}/{SESSIONS}" for name in captured]
        return homes

    def is_empty(self) -> bool:
        """Return True only if there is certainly no record, which saves opening the index."""
        not_records = {"projects", STATE, CAPTURE, "message", "job"}
        names = {name for store in self._stores.values() for name in files.visible_names(store)}
        return not self.repo and names <= not_records
