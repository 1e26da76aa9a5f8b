import os
import subprocess
import time

import pytest

from cortexfs.guard import actions, database
from cortexfs.guard.repair import Repairer, SettleTimes
from cortexfs.guard.watches import Watches
from cortexfs.service.instance import Instance


class Scene:
    """A project and a Repairer, with no watcher. The test triggers each check and sets the time."""

    RULES = "".join(f"{number}. Run the tests before each commit.\n" for number in range(20))

    def __init__(self, base):
        self.instance = Instance(*(str(base / name) for name in ("ctx", "state", "run")))
        self.root = base / "project"
        self.file = self.root / ".agent/RULES.md"
        self.file.parent.mkdir(parents=True)
        self.file.write_text(self.RULES)
        self.ahead = 0
        self.watches = Watches()
        self.restart()

    def restart(self, burst=0, tree=0, writer=0, save=0):
        self.repairer = Repairer(SettleTimes(burst, tree, writer, save), self.watches.is_replaced)

    def sh(self, script):
        """$F is the file."""
        environment = os.environ | {"F": ".agent/RULES.md"}
        subprocess.run(["bash", "-ec", script], cwd=self.root, env=environment, check=True)

    def add(self, path=None):
        with database.open_database(self.instance) as db:
            actions.add(self.instance, db, str(path or self.file), str(self.root))

    def check(self, script="", **options):
        if script:
            self.sh(script)
        with database.open_database(self.instance) as db:
            self.watches.follow(db.rules())
            return self.repairer.check(db, **options)

    @property
    def text(self):
        return self.file.read_text() if self.file.exists() else None

    @property
    def state(self):
        with database.open_database(self.instance) as db:
            return db.files()[str(self.file)].state

    @property
    def actions(self):
        with database.open_database(self.instance) as db:
            return [event.action for event in db.events()]

    def version(self, number):
        with database.open_database(self.instance) as db:
            return db.content(str(self.file), number).data.decode()


@pytest.fixture
def scene(tmp_path, monkeypatch):
    made, now = Scene(tmp_path.resolve()), time.time
    monkeypatch.setattr(time, "time", lambda: now() + made.ahead)
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".gitconfig").write_text("[user]\nname = A\nemail = a@example.com\n")
    yield made
    made.watches.close()
