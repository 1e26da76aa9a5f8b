"""A run's scans, which look only where inotify points, record what whole scans would."""

import mmap
import os
import random
from functools import partial

import pytest
from checkpoints.test_folder_cache import change_something, settle

from cortexfs.checkpoints import folder_cache
from cortexfs.checkpoints.database import open_file
from cortexfs.checkpoints.differences import between
from cortexfs.checkpoints.recorder import Recorder
from cortexfs.checkpoints.scan import scan


class Scene:
    """A run that has made two calls, so that its next scan relies on events."""

    def __init__(self, base):
        self.top = base / "work"
        for name in ("a/file", "b/file", "c/deep/file"):
            (self.top / name).parent.mkdir(parents=True)
            (self.top / name).write_text(name)
        self.open = partial(open_file, str(base / "db"), str(self.top))
        self.recorder = Recorder(self.open, (), ("run", "agent", "session"))
        for text in "12":
            self.call(f"echo {text} > top")

    def call(self, action):
        """Return the paths that are recorded for a call, which is a function or a script."""
        known = len(self.intervals())
        self.recorder.begin_call(lambda: False)
        if callable(action):
            action()
        else:
            assert os.system(f"cd {self.top} && {action}") == 0
        settle()
        self.recorder.end_call()
        return {c.name for step in self.intervals()[known:] for c in step.changes if c.has_file}

    def intervals(self):
        with self.open() as db:
            return db.intervals()


@pytest.fixture
def scene(tmp_path):
    made = Scene(tmp_path)
    yield made
    if made.recorder:
        made.recorder.abandon()


def test_a_write_to_one_file_checks_no_other_folder(scene, monkeypatch):
    monkeypatch.delattr(folder_cache, "_check")
    assert scene.call("echo new > a/file; sed -i s/c/d/ c/deep/file") == {"a/file", "c/deep/file"}


@pytest.mark.parametrize(
    ("script", "changed"),
    [
        ("ln b/file a/link; echo new >> a/link", {"a/link", "b/file"}),
        ("ln b/file a/link; echo new >> a/link; rm a/link", {"b/file"}),
        ("ln b/file a/link; echo new >> a/link; mv a/link a/moved; rm a/moved", {"b/file"}),
        ("ln b/file a/link; echo new >> a/link; mv a/file a/link", {"a/file", "a/link", "b/file"}),
    ],
)
def test_a_write_through_a_hard_link_is_recorded_for_each_name(scene, script, changed):
    assert scene.call(script) == changed


def test_a_renamed_folder_is_followed(scene):
    scene.call("mv c d")
    scene.call("echo 3 > top")
    assert scene.call("echo new > d/deep/file") == {"d/deep/file"}


def test_a_write_without_an_event_is_recorded_when_the_run_ends(scene):
    with open(scene.top / "b/file", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[:1] = b"x"
        scene.call("echo new > a/file")
        recorder, scene.recorder = scene.recorder, None
        recorder.close(lambda: False)
    last = scene.intervals()[-1]
    assert (last.kind, [change.name for change in last.changes]) == ("background", ["b/file"])


@pytest.mark.parametrize("seed", range(2))
def test_the_tree_after_each_call_equals_a_whole_scan(scene, seed):
    chance = random.Random(seed)
    for _ in range(25):
        scene.call(lambda: change_something(scene.top, chance))
        with scene.open() as db:
            (span,) = db.spans()
            assert not list(between(db, db.progress(span)[0], scan(db, span.rules, ())[0]))
