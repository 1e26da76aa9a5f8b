"""What the watcher puts in the user's inbox: lessons to review, and files that it has let go.

Memory's modules are imported late, as they are large and most watchers never need them.
"""

import os
import shlex
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from cortexfs.abi.mounts import within
from cortexfs.guard.database import BLOCKED, STOOD_DOWN, GuardDatabase, GuardedFile
from cortexfs.guard.repair import MEANT_SECONDS, Outcome
from cortexfs.memory.records import moment, storable
from cortexfs.service.instance import Instance

_AUTHOR = "guard"
_WINDOW_SECONDS = 7 * 24 * 3600
_MAX_NAMED = 5


class ProposedLesson(NamedTuple):
    root: str
    claim: str
    evidence: list[str]

    def tell(self, instance: Instance) -> None:
        from cortexfs.memory import lessons
        from cortexfs.memory.scope import MemoryScope

        view = MemoryScope(instance, self.root, agent=_AUTHOR)
        lessons.propose(view, self.claim, self.evidence, common=False)


class GuardMessage(NamedTuple):
    text: str

    def tell(self, instance: Instance) -> None:
        from cortexfs.inbox import messages
        from cortexfs.memory.scope import MemoryScope

        messages.send(
            MemoryScope(instance, "", agent=_AUTHOR), messages.PERSON, storable(self.text)
        )


Tiding = ProposedLesson | GuardMessage


def _lessons(store: GuardDatabase, repaired: Iterable[GuardedFile]) -> Iterator[ProposedLesson]:
    """One for each rule, not for each file: a folder that is deleted twice is one lesson."""
    rules, taught = store.rules(), set()
    for file in repaired:
        rule = next((rule for rule in rules if within(file.path, rule)), file.path)
        events = [
            event
            for event in store.events(file.path)
            if event.action == "repaired" and time.time() - event.time < _WINDOW_SECONDS
        ]
        if len(events) > 1 and rule not in taught:
            taught.add(rule)
            name = os.path.relpath(file.path, file.root)
            subject = name if rule == file.path else os.path.relpath(f"{rule}/*", file.root)
            claim = (
                f"Do not delete, empty or overwrite {subject}: it steers the agents in this "
                "project, and has had to be restored more than once. Edit it in place, and keep "
                "it valid."
            )
            evidence = [f"{moment(int(e.time * 1e9))} {name}: {e.detail}" for e in events]
            yield ProposedLesson(file.root, storable(claim), [*map(storable, evidence)])


def _messages(let_go: list[GuardedFile]) -> Iterator[GuardMessage]:
    """One for each kind, however many files a burst took."""
    for state in (STOOD_DOWN, BLOCKED):
        if not (group := [file for file in let_go if file.state == state]):
            continue
        names = ", ".join(file.path for file in group[:_MAX_NAMED])
        names += f" and {len(group) - _MAX_NAMED} more" if len(group) > _MAX_NAMED else ""
        where = shlex.quote(os.path.commonpath([file.path for file in group]))
        if state == STOOD_DOWN:
            yield GuardMessage(
                f"The guard stood down for {names}: removed twice within {MEANT_SECONDS} s. "
                f"The copies are kept; to bring them back: ctx guard restore {where}"
            )
        else:
            yield GuardMessage(
                f"The guard cannot protect {names}: {group[0].note}. See: ctx guard ls {where}"
            )


def notifications(store: GuardDatabase, outcome: Outcome) -> list[Tiding]:
    return [*_messages(outcome.let_go), *_lessons(store, outcome.repaired)]
