"""Track what hooks have put in another coding agent's context, so that nothing is given twice.

Most hook calls have nothing to look up, so the search is imported only when it is needed.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from msgspec import Struct

if TYPE_CHECKING:
    from cortexfs.memory.scope import MemoryScope

HELD_BACK = "The edit was not made. If it agrees with this, make the same call again."
_MAX_HELD = 100_000
_MAX_SHOWN = 2000


class HookContext(Struct):
    """The memory that one session of a coding agent holds. A compaction starts a new one."""

    held: str = ""
    lessons: list[str] = []
    """Each is a lesson's id, and the path for which it was shown."""

    def add(self, text: str) -> str:
        self.held = (self.held + text)[-_MAX_HELD:]
        return text

    def recall(self, scope: "MemoryScope", message: str, session: str = "") -> str:
        """Return what is new and relevant to a message. The turns of `session` are not new."""
        from cortexfs.memory import pack

        held = pack.Held(self.held + message, session)
        return self.add(pack.recall(scope, message, pack.RECALL_TOKENS, held).text)

    def before_edit(self, scope: "MemoryScope", paths: Iterable[str]) -> str:
        """Return why an edit is held back: the lessons about its files that were not shown yet."""
        from cortexfs.memory.lessons import about_files, accepted

        texts: dict[str, str] = {}  # A lesson may name many of a patch's files.
        for lesson in about_files(accepted(scope), paths):
            if lesson.key not in self.lessons:
                self.lessons.append(lesson.key)
                texts.setdefault(lesson.id, f"A {lesson.text}")
        del self.lessons[:-_MAX_SHOWN]
        return "\n".join([*texts.values(), HELD_BACK]) if texts else ""
