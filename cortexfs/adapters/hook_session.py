"""Give another coding agent's session what ours get from memory, one hook event at a time.

- The hook `start` gives the session the memory brief.
- The hooks `prompt` and `answer` capture the turn, and recall what is relevant to the message;
  Cursor cannot take recall, so its brief has the latest turns.
- The hook `edit` holds back the first edit of a file that a lesson names, and gives the model the
  lesson; the same call then goes through. An edit from a shell is not seen.
- The hook `tool` records a failed call, with its command or path and its error, for
  `ctx lesson reflect`.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import msgspec

from cortexfs.adapters import hooks, instruction_files
from cortexfs.adapters.coding_agents import CODING_AGENTS
from cortexfs.host import files
from cortexfs.memory import capture, lessons, pack
from cortexfs.memory.hook_context import HookContext
from cortexfs.memory.scope import MemoryScope
from cortexfs.service.instance import Instance

_MAX_RULES = 9000


class _State(HookContext):
    compacted: bool = False
    run: str = ""
    said: str = ""
    """This and `run` are the user's latest message, and the id of its turn."""


class HookSession:
    """One session of a coding agent, for the length of one `ctx hook`.

    Between hooks, `context/hooks.json` in its folder holds what it was given and the open turn.
    """

    def __init__(
        self, instance: Instance, name: str, workspace: str, event: dict[str, Any]
    ) -> None:
        self._name, self._workspace, self._event = name, workspace, event
        self._folder = hooks.session_folder(instance, name, event)
        self._label = f"{name}/{os.path.basename(self._folder)}"
        self._scope = MemoryScope(instance, workspace, agent=name)

    @contextmanager
    def _state(self) -> Iterator[_State]:
        file, state = f"{self._folder}/context/hooks.json", _State()
        with files.locked(self._folder):
            with suppress(ValueError):
                state = msgspec.convert(json.loads(files.read(file) or b"{}"), _State)
            hooks.describe_session(self._folder, self._workspace)
            yield state
            files.write(file, json.dumps(msgspec.structs.asdict(state)), durable=False)

    def _hidden_rules(self) -> str:
        """Return the project's rules, if a file of ours hides them from the coding agent."""
        agent, top = CODING_AGENTS[self._name], self._workspace
        hidden = top and instruction_files.hidden_from(agent, top)
        if not hidden or not (text := files.read_text(f"{top}/{hidden[1]}").strip()):
            return ""
        rules = text if len(text) <= _MAX_RULES else f"Read {hidden[1]} before you start."
        return f"Instructions from the project's {hidden[1]}:\n\n{rules}\n\n"

    def start(self) -> str:
        """Return the brief. The event also follows a compaction, so the context starts afresh."""
        recalls = CODING_AGENTS[self._name].takes_recall
        brief = pack.pack(self._scope, "", pack.BRIEF_TOKENS, brief=True, recalls=recalls).text
        with self._state() as state:
            if (source := self._event.get("source")) != "resume":
                state.held, state.lessons, state.compacted = "", [], source == "compact"
            state.add(brief)
        return self._hidden_rules() + brief

    def prompt(self) -> str:
        """Capture the user's message, and return what memory has on it."""
        said = hooks.prompt_in(self._event)
        with self._state() as state:
            recalled = ""
            if CODING_AGENTS[self._name].takes_recall:
                recalled = state.recall(self._scope, said, "" if state.compacted else self._label)
            state.run = os.urandom(4).hex()
            state.said = capture.cleaned(said) if capture.is_on(self._scope) else ""
            self._capture(state, "")
        return recalled

    def answer(self) -> str:
        """Add the conclusion to the turn's record."""
        with self._state() as state:
            self._capture(state, hooks.answer_in(self._event))
        return ""

    def _capture(self, state: _State, answer: str) -> None:
        if state.said and capture.is_on(self._scope):
            writer = capture.SessionCapture(self._scope, self._label)
            writer.save_run(state.run, [state.said], answer)

    def edit(self, directory: str) -> str:
        """Return the lessons about the files of an edit, the first time that each applies."""
        paths = hooks.edited_paths(self._event, directory)
        claims = [claim for _, claim in lessons.accepted(self._scope)] if paths else []
        if not (paths := [p for p in paths if any(lessons.names_file(c, p) for c in claims)]):
            return ""  # Most edits end here, without locking or writing the session's state.
        with self._state() as state:
            return state.before_edit(self._scope, paths)
