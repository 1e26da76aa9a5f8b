"""Which of a coding agent's own conversations belongs to a session, and where it is stored.

Sessions on the real tree share the program's store in the agent's home, as terminals do outside,
so that its list of conversations has them all. A private copy has a store of its own. In both, a
session knows its conversation by the id that the program's hook reports with each message.

A program that has lost its conversation starts anew, and is given the session's messages. Aider
always is.
"""

import os
import re

import msgspec

from cortexfs.abi.messages import Message
from cortexfs.abi.session_layout import MESSAGES
from cortexfs.agents.programs.known_programs import KnownProgram
from cortexfs.agents.prompt.context import Context
from cortexfs.sandbox.spec import HOME, Bind, SandboxSpec

# It comes from the sandbox, and becomes an argument.
_ID = re.compile(r"\w[\w-]{0,99}", re.ASCII)


class _ConversationMark(msgspec.Struct):
    id: str
    copy: str
    run: str
    """The last run that gave it a message."""
    offset: int
    """The size of the session's messages at that moment."""


def add_store(spec: SandboxSpec, program: KnownProgram) -> None:
    """Show a private copy's own store over that of the agent's home."""
    if not spec.copy:
        return
    for name in program.conversation_folders:
        source = f"{spec.copy.copy.folder}/conversations/{spec.policy.agent}/{name}"
        os.makedirs(source, 0o700, exist_ok=True)
        spec.steps.append(Bind(source, f"{HOME}/{name}", writable=True, own=True))


class ProgramConversation:
    """A session's conversation in one program, during one run."""

    def __init__(self, context: Context, program: KnownProgram, run: str) -> None:
        self.has_new_message = False
        """Whether the program has taken a message in this run."""
        self._context, self._session, self._run = context, context.session, run
        self._file = f"conversation-{program.name}"
        self._copy = self._session.settings().copy
        mark = self._session.load(self._file, _ConversationMark)
        is_valid = mark and mark.copy == self._copy and _ID.fullmatch(mark.id)
        self._mark = mark if is_valid else None

    @property
    def id(self) -> str:
        return self._mark.id if self._mark else ""

    def note_message(self, conversation_id: str) -> None:
        if not _ID.fullmatch(conversation_id):
            return
        size = self._session.files.size(MESSAGES)
        mark = _ConversationMark(conversation_id, self._copy, self._run, size)
        if mark != self._mark:
            self._session.save(self._file, mark)
        self._mark, self.has_new_message = mark, True

    def forget(self) -> None:
        self._mark = None

    def unseen(self) -> list[Message]:
        """Return the session's messages that the conversation lacks."""
        entries, mark = self._context.entries, self._mark
        if not mark:
            return [entry.message for entry in entries]
        later = (entry.message for entry in entries if entry.offset >= mark.offset)
        # What that run has stored since came from the program itself, but for a failed check.
        return [m for m in later if m.run != mark.run or m.name == "check"]
