"""Undo removes or overwrites only what its run made, and whatever it removes can be had back.

Two runs, the user, crashes and a full disk take random turns on one real tree. Every write has
content of its own, so each file tells who made it. Some of the files are ignored by git.
"""

import errno
import itertools
import os
import shutil
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest import mock

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule

from cortexfs.checkpoints import database
from cortexfs.checkpoints.history import History
from cortexfs.checkpoints.recorder import Recorder
from cortexfs.checkpoints.writer import Writer
from cortexfs.service.instance import Instance
from harness.instance import wait_for

AGENTS = st.sampled_from("AB")
NAMES = st.sampled_from(["one", "two", "sub/three", "local.db", "server/data/db"])


@contextmanager
def disk_full_after(count):
    restore, left = Writer._put, itertools.count(count, -1)

    def failing(*arguments):
        if next(left) <= 0:
            raise OSError(errno.ENOSPC, "No space left on device")
        restore(*arguments)

    with mock.patch.object(Writer, "_put", failing):
        yield


class Workspace(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.base = Path(tempfile.mkdtemp()).resolve()
        self.instance = Instance(*(str(self.base / name) for name in "abc"))
        self.top, self.numbers = self.base / "work", itertools.count()
        (self.top / "server/data").mkdir(parents=True)
        (self.top / ".gitignore").write_text("/server/data/\n*.db\n")
        (self.top / "server/data/db").write_text("the only copy")
        self.runs, self.in_call, self.authors, self.moved = {}, set(), {}, {}
        self.write("user", "one")
        made = time.time()
        wait_for(lambda: time.clock_gettime(database.FILE_CLOCK) > made)

    def teardown(self):
        for _, recorder in self.runs.values():
            recorder.abandon()
        shutil.rmtree(self.base)

    def files(self):
        found = (path for path in self.top.rglob("*") if path.is_file())
        return {str(path.relative_to(self.top)): path.read_text() for path in found}

    def write(self, author, name, blamed=()):
        """`blamed` are the runs that cannot be told from the author: they were in a call."""
        (self.top / name).parent.mkdir(parents=True, exist_ok=True)
        (self.top / name).write_text(text := f"{author} {next(self.numbers)}")
        self.authors[text] = {author, *blamed}

    def enter_call(self, agent):
        if agent not in self.runs:
            run = f"{agent}{next(self.numbers)}"
            opener = partial(database.open_database, self.instance, str(self.top))
            self.runs[agent] = run, Recorder(opener, (), (run, agent, "s"))
        if agent not in self.in_call:
            self.runs[agent][1].begin_call(lambda: False)
            self.in_call.add(agent)
        return self.runs[agent][0]

    @rule(agent=AGENTS, name=NAMES, removes=st.booleans(), goes_on=st.booleans())
    def a_command_writes(self, agent, name, removes, goes_on):
        run = self.enter_call(agent)
        (self.top / name).unlink(missing_ok=True) if removes else self.write(run, name)
        if not goes_on:
            self.the_call_ends(agent)

    @rule(agent=AGENTS, name=NAMES)
    def an_editing_tool_writes(self, agent, name):
        self.the_call_ends(agent)
        self.write(self.enter_call(agent), name)
        self.runs[agent][1].end_call(wrote=name.encode())
        self.in_call.remove(agent)

    @rule(agent=AGENTS)
    def a_command_renames_the_ignored_folders_parent(self, agent):
        if (self.top / "server/data").exists() and not (self.top / "backend").exists():
            self.enter_call(agent)
            (self.top / "server").rename(self.top / "backend")
            for name, text in self.files().items():
                if name.startswith("backend/"):
                    self.moved.setdefault(self.runs[agent][0], set()).add(text)

    @rule(agent=AGENTS)
    def the_call_ends(self, agent):
        if agent in self.in_call:
            self.runs[agent][1].end_call()
            self.in_call.remove(agent)

    @rule(agent=AGENTS, is_killed=st.booleans())
    def the_run_ends(self, agent, is_killed):
        if agent in self.runs:
            if is_killed:
                self.in_call.discard(agent)
                self.runs.pop(agent)[1].abandon()
            else:
                self.the_call_ends(agent)
                self.runs.pop(agent)[1].close(lambda: False)

    @rule(name=NAMES)
    def the_user_edits(self, name):
        self.write("user", name, [self.runs[agent][0] for agent in self.in_call])

    @rule(agent=AGENTS, name=NAMES)
    def the_user_edits_while_a_coding_agent_waits(self, agent, name):
        self.enter_call(agent)
        self.runs[agent][1].end_step("call")
        self.write("user", name, [self.runs[other][0] for other in self.in_call - {agent}])
        self.runs[agent][1].end_step("idle")

    @rule(name=NAMES)
    def a_lone_run_destroys_a_file_and_undo_brings_it_back(self, name):
        if not self.runs and name in (before := self.files()):
            self.a_command_writes("A", name, removes=True, goes_on=False)
            self.the_run_ends("A", is_killed=False)
            self.undo_last("A")
            assert self.files() == before

    def undo_last(self, agent):
        """Undo as `--keep-mine` does. Returns the run, or None if there was nothing to do."""
        with database.open_database(self.instance, str(self.top)) as db:
            history = History(db, ())
            span = next((span for span in db.spans() if span.agent == agent), None)
            if span is None or not (plan := history.plan(span, force=False)).steps:
                if span and span.is_unfinished_undo:
                    db.finish(history.carry_out(span, plan).number, span.before)
                return None
            db.finish(history.carry_out(span, plan).number, span.before)
            return span

    @rule(agent=AGENTS, room=st.none() | st.integers(0, 1), is_killed=st.booleans())
    def the_user_undoes_and_changes_their_mind(self, agent, room, is_killed):
        self.the_run_ends(agent, is_killed)
        with database.open_database(self.instance, str(self.top)) as db:
            History(db, ())
            last = next((span for span in db.spans() if span.agent == agent), None)
        if last is None or last.undoes:
            return
        before = self.files()
        try:
            with disk_full_after(99 if room is None else room):
                if not self.undo_last(agent):
                    return
        except OSError:
            self.undo_last(agent)
        after = self.files()
        for name, text in before.items():
            if after.get(name) != text:
                is_moved = name.startswith("backend/") and any(
                    text in t for t in self.moved.values()
                )
                is_runs = is_moved or last.id in self.authors.get(text, ())
                assert is_runs, f"undo took {text!r} from {name}"
        self.undo_last(agent)
        assert self.files() == before


TestInvariant = Workspace.TestCase
TestInvariant.settings = settings(
    max_examples=int(os.environ.get("UNDO_EXAMPLES", 60)), stateful_step_count=25
)
