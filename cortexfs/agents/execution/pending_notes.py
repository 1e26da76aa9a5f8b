"""Telling the model and the user what a sandbox refused, and which rule would allow it."""

from cortexfs.abi.policy import NETWORK
from cortexfs.abi.text import escape
from cortexfs.agents.definition import AgentDefinition
from cortexfs.sandbox.monitor import Note

_MAX_NOTES = 12


class PendingNotes:
    """The notes that wait for the next tool result. The `SessionSandbox` owns them.

    They are kept apart from a command's output, so no pipe or redirection can lose them.
    """

    def __init__(self, agent: AgentDefinition) -> None:
        self._agent = agent
        self._notes: dict[Note, None] = {}
        self._dropped = 0

    def add(self, note: Note) -> None:
        """Keep a note for the next result. A refusal is also logged at once."""
        # It may name a file whose name has a line break, or is not UTF-8.
        note = note._replace(text=escape(note.text).replace("\n", "\\n"))
        if self._agent.grants.is_read_only and note.refused and note.refused.permission == "write":
            note = Note(f"{note.text} in plan mode, which only the user can end")  # No rule helps.
        if note.refused and (refusal := self._agent.refusal(note.refused)):
            self._agent.record_refusal(note.refused, f"{note.text}; {refusal.remedy}")
        # A guess must not lead `ctx policy grant --yes` to open the whole network.
        elif (
            note.would_help and note.would_help != NETWORK and self._agent.refusal(note.would_help)
        ):
            self._agent.grants.note_refusal(note.would_help)
        if len(self._notes) < _MAX_NOTES:
            self._notes[note] = None
        elif note not in self._notes:
            self._dropped += 1

    def take(self) -> list[str]:
        """Return the waiting notes, each with the rule that it needs, and forget them."""
        lines = []
        for note in self._notes:
            right = note.refused or note.would_help
            refusal = right and self._agent.refusal(right)
            if refusal or not note.would_help:
                lines.append(f"{note.text}; {refusal.remedy}" if refusal else note.text)
        if self._dropped:
            lines.append(f"and {self._dropped} more; see: ctx agent log {self._agent.name}")
        self._notes, self._dropped = {}, 0
        return lines
