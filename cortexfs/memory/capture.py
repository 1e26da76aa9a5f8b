"""Keep what the user said in each run, and what was concluded, for the project's later sessions.

A run becomes the record session/AGENT/SESSION/RUN.md in its project's folder. Writing it takes no
model and does not touch the index. The session gets a marker file, and its records count only
while that exists. So they end with the session, however it is removed.

Tool calls and their results are not kept, and of a long message only the first and last 2,000
characters are. An answer such as "I don't know" is dropped. If the user's message was only a
question, that is then dropped too. A run that one agent gives to another is not captured, nor is a
chat with a bare model. A shared session is captured in its space.
"""

import os
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress

from cortexfs.abi.session_layout import session_label
from cortexfs.host import files
from cortexfs.memory import records, session_journals, waiting
from cortexfs.memory.masking import mask
from cortexfs.memory.projects import location_of
from cortexfs.memory.records import CAPTURE, SESSIONS, Fields
from cortexfs.memory.scope import COMMON, MemoryScope, scope_folder
from cortexfs.memory.search import indexer_client
from cortexfs.memory.search.passages import without_packs

ASKED, ANSWERED = "Asked: ", "Answered: "
_MAX_CHARACTERS = 4000
# A text is cut to this before it is masked. The margin keeps a cut from splitting a kept secret.
_MAX_MASKED = 40_000
_NO_ANSWER = re.compile(
    r"\W*(?:(?:sorry|unfortunately|i'm sorry|i am sorry|i'm afraid)\W+(?:but )?)?"
    r"(?:(?:it is |it's |that is |that's )?(?:unknown|not known|unclear)\W*$|unknown[.:;,]|n/a\W*$"
    r"|no idea|no (?:information|record)|not sure|i(?: am|'m) (?:not sure|unable|not able)"
    r"|i (?:do not|don't|have no) (?:know|have|see|idea|information|record|recall|remember)"
    r"|i (?:can ?not|can't|could not|couldn't|did not|didn't) (?:find|tell|say|determine|answer))",
    re.IGNORECASE,
)
_QUESTION = re.compile(r"[^.!\n]*\?\s*|(?:what|which|who|where|why|how)\b[^.!?\n]*", re.IGNORECASE)


def is_on(scope: MemoryScope) -> bool:
    """Return whether the store's `capture` file allows it. Anything but `on` means off."""
    file = f"{scope.store}/{CAPTURE}"
    return not os.path.lexists(file) or files.read_text(file).strip().lower() == "on"


def _cut(text: str, size: int) -> str:
    return text if len(text) <= size else f"{text[: size // 2]}\n[…]\n{text[-size // 2 :]}"


def cleaned(text: str) -> str:
    """Return a message's start and end, without secrets or recalled text."""
    text = without_packs(_cut(text, _MAX_MASKED)).replace("\0", " ")
    return _cut(mask(text).strip(), _MAX_CHARACTERS)


def is_answer(text: str) -> bool:
    """Return False for a reply that only says that the model does not know."""
    text = text.replace("’", "'")
    return bool(text.strip()) and not (len(text) < 400 and _NO_ANSWER.match(text))


def as_body(said: Sequence[str], answer: str) -> str:
    """Format one exchange. It is empty for a question that got no answer."""
    said, answer = [text for text in map(cleaned, said) if text], cleaned(answer)
    if is_answer(answer):
        return "\n\n".join([*(ASKED + text for text in said), ANSWERED + answer])
    return "\n\n".join(ASKED + text for text in said if not _QUESTION.fullmatch(text))


def _remove_records(scope: MemoryScope, sessions_named: Sequence[str]) -> None:
    for project in (COMMON, *scope.projects.names()):
        top = f"{scope_folder(scope.store, project)}/{SESSIONS}"
        if files.is_folder(top):
            for session in sessions_named:
                if files.is_folder(f"{top}/{session}"):
                    shutil.rmtree(f"{top}/{session}")


class SessionCapture:
    """Writes the records of one session, which is named AGENT/SESSION. It keeps no other state."""

    def __init__(self, scope: MemoryScope, session: str) -> None:
        self._scope = scope
        self._session = session
        self._folder = f"{scope.folder(private=True)}/{SESSIONS}/{session}"

    def _write(self, name: str, kind: str, body: str, fields: Fields) -> None:
        if not session_journals.is_captured(self._scope.store, self._session):
            # A session of the same name may have been removed by hand.
            if files.is_folder(self._folder):
                shutil.rmtree(self._folder)
            files.write(
                session_journals.marker(self._scope.store, self._session), "", durable=False
            )
        head = {"id": f"session:{self._session}/{name}", "kind": kind, "time": records.timestamp()}
        head |= {"author": self._scope.author, "source": f"session:{self._session}"} | fields
        files.write(f"{self._folder}/{name}.md", records.render(head, body), durable=False)

    def save_run(self, run: str, said: Sequence[str], answer: str, time: str = "") -> None:
        """Store a run's exchange, in place of any earlier version of it."""
        if body := as_body(said, answer):
            self._write(
                records.derived_id(run)[:8], "session", body, {"time": time} if time else {}
            )
            if indexer_client.model_folder(self._scope.instance):
                indexer_client.wake(self._scope)

    def save_run_in_copy(self, copy: str, run: str, said: Sequence[str], answer: str) -> None:
        """Store what the user said. The answer waits until the private copy's work is taken."""
        scope, time = self._scope, records.timestamp()
        self.save_run(run, said, "", time)
        if is_answer(answer):
            agent, _, session = self._session.partition("/")
            origin = scope.directory, scope.space, agent, session
            conclusion = waiting.Conclusion(
                "answer", run, *origin, cleaned(answer), time, list(map(cleaned, said))
            )
            waiting.hold(scope.instance, copy, conclusion)

    def remove_run(self, run: str) -> None:
        files.remove_if_exists(f"{self._folder}/{records.derived_id(run)[:8]}.md")

    def save_open_state(self, body: str) -> None:
        """Store the session's own handoff. It expires, since nobody may ever close it."""
        fields = {"topic": f"session {self._session}", "status": "open"}
        fields |= {"expires": records.expiry("7d")}
        self._write("handoff", "handoff", cleaned(body), fields)

    def close_open_state(self) -> None:
        if text := files.read_text(file := f"{self._folder}/handoff.md"):
            fields, body = records.parse(text)
            if fields.get("status") == "open":
                closed = fields | {"status": "closed", "reason": "the work was finished"}
                files.write(file, records.render(closed, body), durable=False)


def fetch_own_sessions(scope: MemoryScope, former: str) -> None:
    """Move what was captured in this scope's folder out of the project that it has left."""
    old, new = (f"{scope_folder(scope.store, name)}/{SESSIONS}" for name in (former, scope.project))
    base = os.path.dirname(scope.store)
    for folder in session_journals.folders(base):
        session, workspace = (
            session_label(folder),
            session_journals.line(f"{base}/{folder}", "workspace"),
        )
        is_own = workspace and scope.projects.name_of(location_of(workspace)) == scope.project
        if is_own and files.is_folder(f"{old}/{session}"):
            files.move(f"{old}/{session}", f"{new}/{session}")


def forget(scope: MemoryScope, removed: Sequence[str]) -> None:
    """Remove what was made from these sessions, and erase it from the index.

    What an agent chose to keep, with `memory.add` for example, stays. `scope` must include every
    project.
    """
    from cortexfs.memory.search.index import Index, with_index

    if not removed or scope.is_empty():
        return
    _remove_records(scope, removed)
    sources = {f"session:{session}" for session in removed}
    for note in with_index(scope, lambda index: index.records("f.id GLOB 'session-*'")):
        if note.origin == "store" and note.read()[0].get("source") in sources:
            with suppress(FileNotFoundError):
                os.unlink(note.file)
    with_index(scope, Index.erase_removed)
    if indexer_client.model_folder(scope.instance):
        indexer_client.wake(scope)
