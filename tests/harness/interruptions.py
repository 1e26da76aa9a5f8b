"""Run an operation in a child process, and disturb it at one of the points where it writes.

A point lies before and after each call that changes a folder of the watched tree, commits a
database, or lets git write a copy's repository.
"""

import os
import pickle
import resource
import signal
import traceback
from pathlib import Path
from typing import NamedTuple

from cortexfs.abi.errors import CtxError, explain
from cortexfs.checkpoints.database import CheckpointDatabase
from cortexfs.copies import repository
from cortexfs.copies.record import CopyDatabase
from cortexfs.host import linux


class Outcome(NamedTuple):
    result: object = None
    error: str = ""
    """Empty, as `result` is, if the child was killed."""


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def fill_disk():
    """From now on no file can grow, for SQLite and for git either, and this needs no load."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))


def _add_points(top, at_point):
    def watch(owner, name, is_watched):
        original = getattr(owner, name)

        def watched(*arguments, **options):
            if not is_watched(arguments, options):
                return original(*arguments, **options)
            at_point()
            result = original(*arguments, **options)
            at_point()
            return result

        setattr(owner, name, watched)

    def is_in_tree(arguments, options):
        fd = options.get("dir_fd", options.get("src_dir_fd"))
        return fd is not None and Path(f"/proc/self/fd/{fd}").readlink().is_relative_to(top)

    for name in ("rename", "unlink", "mkdir", "rmdir"):
        watch(os, name, is_in_tree)
    watch(linux, "rename", lambda *_: True)
    watch(CheckpointDatabase, "commit_durably", lambda *_: True)
    watch(CheckpointDatabase, "finish", lambda *_: True)
    watch(CopyDatabase, "save", lambda arguments, _: arguments[0].record.unfinished is None)
    watch(repository, "run_git", lambda _, options: options.get("is_writable"))


def _in_child(operation, top, events):
    # Reading a copy saves it too, so the points are counted from the first commit on.
    number, has_begun = 0, False
    commit = CheckpointDatabase.commit_durably

    def at_point():
        nonlocal number
        if has_begun:
            number += 1
            for event in [event for at, event in events if at == number - 1]:
                event()

    def begin(db):
        nonlocal has_begun
        has_begun = True
        commit(db)

    CheckpointDatabase.commit_durably = begin
    _add_points(top, at_point)
    try:
        return Outcome(operation())
    except (CtxError, OSError) as error:
        return Outcome(error=explain(error).cause)


def disturbed(operation, top, events):
    """Call `operation`. `events` pairs the number of a point with a function to call there."""
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            try:
                answer = _in_child(operation, top, events)
            except BaseException:
                answer = traceback.format_exc()
            with open(writing, "wb") as pipe:
                pickle.dump(answer, pipe)
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading, "rb") as pipe:
        data = pipe.read()
    os.waitpid(child, 0)
    answer = pickle.loads(data) if data else Outcome()
    assert isinstance(answer, Outcome), answer
    return answer
