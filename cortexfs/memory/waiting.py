"""Keep what was concluded in a private copy out of memory, until the copy's work is taken.

"46 tests pass" is true of the copy alone. So each answer, note and handoff waits in a file of its
own, in a folder for that copy. Taking the work stores them, in order. Those of the last taking are
kept, so that an undo can withdraw them.
"""

import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Literal

import msgspec

from cortexfs.abi.errors import CtxError
from cortexfs.host import files
from cortexfs.service.instance import Instance

_WAITING, _TAKEN = "waiting", "taken"
# JSON may need six bytes for one of the text.
_MAX_BYTES = 7 * files.MAX_BYTES


class Conclusion(msgspec.Struct, omit_defaults=True):
    """One record that waits. Its texts are masked already."""

    kind: Literal["answer", "note", "handoff"]
    id: str
    """The id that the record will have. For an answer, the name of its run."""
    workspace: str
    space: str
    agent: str
    session: str
    text: str
    time: str = ""
    said: list[str] = []
    """What the user said before an answer."""
    record_kind: str = ""
    common: bool = False
    supersedes: str = ""
    expires: str = ""
    topic: str = ""


def _top(instance: Instance) -> str:
    return f"{os.path.realpath(instance.private())}/conclusions"


def _conclusions(folder: str) -> Iterator[tuple[str, Conclusion]]:
    for name in files.visible_names(folder):
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            data = files.read(folder + name, _MAX_BYTES) or b""
            yield name, msgspec.json.decode(data, type=Conclusion)


def _state_folder(instance: Instance, copy: str, state: str) -> str:
    return f"{_top(instance)}/{copy}/{state}/"


def _move_each(source: str, target: str, action: Callable[[Conclusion], None]) -> None:
    for name, conclusion in _conclusions(source):
        with suppress(CtxError, OSError):
            action(conclusion)
            os.renames(source + name, target + name)


def hold(instance: Instance, copy: str, conclusion: Conclusion) -> None:
    folder = _state_folder(instance, copy, _WAITING)
    os.makedirs(folder, 0o700, exist_ok=True)
    files.write(f"{folder}{time.time_ns()}-{os.urandom(4).hex()}", msgspec.json.encode(conclusion))


def held(instance: Instance, copy: str) -> list[Conclusion]:
    return [found for _, found in _conclusions(_state_folder(instance, copy, _WAITING))]


def take(instance: Instance, copy: str, store: Callable[[Conclusion], None]) -> None:
    """Pass on what waits, as the copy's work is taken. What `store` refuses goes on waiting."""
    waiting, taken = (_state_folder(instance, copy, state) for state in (_WAITING, _TAKEN))
    shutil.rmtree(taken, ignore_errors=True)
    _move_each(waiting, taken, store)


def put_back(instance: Instance, copy: str, remove: Callable[[Conclusion], None]) -> None:
    """Make what the last `take` stored wait again."""
    waiting, taken = (_state_folder(instance, copy, state) for state in (_WAITING, _TAKEN))
    _move_each(taken, waiting, remove)


def drop(instance: Instance, copy: str) -> None:
    """Forget what waits, since the copy's work was discarded."""
    shutil.rmtree(_state_folder(instance, copy, _WAITING), ignore_errors=True)


def remove(instance: Instance, copy: str) -> None:
    """Remove all that is kept for a copy that no longer exists."""
    shutil.rmtree(f"{_top(instance)}/{copy}", ignore_errors=True)
