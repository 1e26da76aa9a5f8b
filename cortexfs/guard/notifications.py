"""Build what the watcher sends to the user's inbox: proposed lessons, and warnings about files.

The memory modules are imported late, since they are large and most watchers never need them.
"""

import os
import shlex
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from cortexfs.abi.paths import within
from cortexfs.guard.database import BLOCKED, STOOD_DOWN, GuardDatabase, GuardedFile
from cortexfs.guard.repair import REPEAT_SECONDS, Outcome
from cortexfs.memory.records import storable, timestamp
from cortexfs.service.instance import Instance

_AUTHOR = "guard"
_WINDOW_SECONDS = 7 * 24 * 3600
_MAX_NAMED = 5


class ProposedLesson(NamedTuple):
    """A lesson for the user to review, about a file that was repaired more than once."""

    root: str
    claim: str
    evidence: list[str]

    def send(self, instance: Instance) -> None:
        from cortexfs.memory import lessons
        from cortexfs.memory.scope import MemoryScope

        scope = MemoryScope(instance, self.root, agent=_AUTHOR)
        lessons.propose(scope, self.claim, self.evidence, common=False)


class GuardMessage(NamedTuple):
    """A message that tells the user which files are no longer protected."""

    text: str

    def send(self, instance: Instance) -> None:
        from cortexfs.inbox import mail
        from cortexfs.memory.scope import MemoryScope

        mail.send(MemoryScope(instance, "", agent=_AUTHOR), mail.USER, storable(self.text))


Notification = ProposedLesson | GuardMessage


def _lessons(db: GuardDatabase, repaired: Iterable[GuardedFile]) -> Iterator[ProposedLesson]:
    """Yield at most one lesson for each rule, so that a folder deleted twice gives only one."""
    rules, covered = db.rules(), set()
    for file in repaired:
        rule = next((rule for rule in rules if within(file.path, rule)), file.path)
        events = [
            event
            for event in db.events(file.path)
            if event.action == "repaired" and time.time() - event.time < _WINDOW_SECONDS
        ]
        if len(events) > 1 and rule not in covered:
            covered.add(rule)
            name = os.path.relpath(file.path, file.root)
            subject = name if rule == file.path else os.path.relpath(f"{rule}/*", file.root)
            claim = (
                f"Do not delete, empty or overwrite {subject}: it steers the agents in this "
                "project, and has had to be restored more than once. Edit it in place, and keep "
                "it valid."
            )
            evidence = [f"{timestamp(int(e.time * 1e9))} {name}: {e.detail}" for e in events]
            yield ProposedLesson(file.root, storable(claim), [*map(storable, evidence)])


def _messages(unprotected: list[GuardedFile]) -> Iterator[GuardMessage]:
    """Yield one message for each state, however many files are in that state."""
    for state in (STOOD_DOWN, BLOCKED):
        if not (group := [file for file in unprotected if file.state == state]):
            continue
        names = ", ".join(file.path for file in group[:_MAX_NAMED])
        if len(group) > _MAX_NAMED:
            names += f" and {len(group) - _MAX_NAMED} more"
        where = shlex.quote(os.path.commonpath([file.path for file in group]))
        if state == STOOD_DOWN:
            yield GuardMessage(
                f"The guard stood down for {names}: removed twice within {REPEAT_SECONDS} s. "
                f"The copies are kept; to bring them back: ctx guard restore {where}"
            )
        else:
            cause = f"The guard cannot protect {names}: {group[0].note}."
            yield GuardMessage(f"{cause} See: ctx guard ls {where}")


def notifications(db: GuardDatabase, outcome: Outcome) -> list[Notification]:
    """Return the messages and the lessons that result from one check."""
    return [*_messages(outcome.unprotected), *_lessons(db, outcome.repaired)]
