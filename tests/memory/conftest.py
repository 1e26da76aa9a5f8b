import shutil

import pytest

from cortexfs.memory.scope import MemoryScope
from cortexfs.memory.search.query import search
from cortexfs.service.instance import Instance
from harness.instance import unique


class Project:
    """A new workspace, with an empty memory behind it."""

    def __init__(self, ctx):
        self.ctx = ctx
        self.path = ctx.home / unique("project")
        self.path.mkdir()
        self.store = ctx.own_home / "memory"
        self.home = self.store / "project" / self.path.name
        self.instance = Instance(str(ctx.root), str(ctx.state), str(ctx.runtime))

    @property
    def scope(self):
        return MemoryScope(self.instance, str(self.path))

    def ok(self, script, **options):
        return self.ctx.ok(script, cwd=self.path, **options).strip()

    def json(self, script):
        return self.ctx.json(script, cwd=self.path)

    def fails(self, status, script):
        return self.ctx.fails(status, script, cwd=self.path)

    def put(self, name, text):
        (self.home / name).parent.mkdir(parents=True, exist_ok=True)
        (self.home / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return self.home / name

    def found(self, query, **options):
        return [hit.text for hit in search(self.scope, query, 20, **options).hits]

    def another(self):
        return Project(self.ctx)


@pytest.fixture
def project(ctx):
    shutil.rmtree(ctx.own_home / "memory")
    (ctx.own_home / "memory").mkdir()
    return Project(ctx)
