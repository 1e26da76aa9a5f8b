"""Messages: message/TO/new/ID.md, which whoever renames it into read/ has received."""

import os
import pwd
import time
from collections.abc import Iterator
from typing import NamedTuple

from cortexfs.abi.errors import CtxError
from cortexfs.abi.limits import RESULT_BYTES
from cortexfs.abi.names import check_name
from cortexfs.host import files
from cortexfs.memory import records
from cortexfs.memory.scope import MemoryScope, login

PERSON = "user"
# The folder by which `ctx mcp serve` marks the mailbox of another coding agent.
HARNESS = ".harness"


class InboxMessage(NamedTuple):
    id: str
    to: str
    sender: str
    time: str
    unread: bool
    text: str
    file: str

    def facts(self) -> dict[str, str | bool]:
        facts = {"id": self.id, "to": self.to, "from": self.sender, "time": self.time}
        return {**facts, "unread": self.unread, "text": self.text}

    def as_text(self) -> str:
        return f"[message {self.id} from {self.sender or 'someone'}, {self.time[:16]}]\n{self.text}"


def ordered_id() -> str:
    """One that sorts by the time at which it was made."""
    return f"{time.time_ns() // 1000:x}{os.urandom(2).hex()}"


def mailbox(view: MemoryScope, to: str) -> str:
    """The name of the folder for an agent, for `user`, or in a space for a member's login."""
    if to in (PERSON, "me") or (to == login() and not view.space):
        return f"@{PERSON}"
    if os.path.isdir(f"{view.instance.root}/agent/{check_name(to, 'agent')}.d"):
        return to
    if os.path.isdir(f"{view.store}/message/{to}/{HARNESS}"):
        return to
    if view.space and any(user.pw_name == to for user in pwd.getpwall()):
        return f"@{to}"
    remedy = f"name one from `ctx agent ps`, or `{PERSON}` for the person"
    raise CtxError("ENOENT", f"there is no agent {to}", remedy)


def own_boxes(view: MemoryScope) -> list[str]:
    return [view.agent] if view.agent else [f"@{PERSON}", f"@{login()}"][: 1 + (login() != PERSON)]


def send(view: MemoryScope, to: str, text: str) -> str:
    text, identity = records.checked(text, "the message"), ordered_id()
    if len(text.encode("utf-8", "replace")) > RESULT_BYTES:
        cause = f"a message holds at most {RESULT_BYTES // 1024} KiB"
        raise CtxError("EMSGSIZE", cause, "add it to memory, and send its id")
    fields = {"id": identity, "kind": "message", "time": records.moment(), "author": view.author}
    file = f"{view.store}/message/{mailbox(view, to)}/new/{identity}.md"
    files.write(file, records.render(fields | {"source": view.source}, text))
    return identity


def letters(
    store: str, boxes: list[str] | None = None, *, read_too: bool = False
) -> list[InboxMessage]:
    """Oldest first; with no `boxes`, everyone's."""
    found = []
    for box in files.names(f"{store}/message") if boxes is None else boxes:
        for state in ("new", "read")[: 1 + read_too]:
            for name in files.names(folder := f"{store}/message/{box}/{state}"):
                fields, body = records.parse(files.read_text(file := f"{folder}/{name}"))
                if body.strip():
                    head = records.line_of(fields, "author"), records.line_of(fields, "time")
                    names = name.removesuffix(".md"), box.removeprefix("@")
                    found.append(InboxMessage(*names, *head, state == "new", body.strip(), file))
    return sorted(found)


def _filed(message: InboxMessage) -> str:
    folder, name = os.path.split(message.file)
    return f"{os.path.dirname(folder)}/read/{name}"


def claim(message: InboxMessage) -> bool:
    return files.move(message.file, _filed(message))


def put_back(message: InboxMessage) -> None:
    files.move(_filed(message), message.file)


def receive(store: str, boxes: list[str]) -> Iterator[InboxMessage]:
    """The unread messages, each claimed only when it is asked for."""
    return filter(claim, letters(store, boxes))
