"""Mailboxes for agents and for the user.

A message is the file message/TO/new/ID.md in a memory store. The reader that renames it into read/
has received it, so each message is delivered once.
"""

import os
import pwd
import time
from collections.abc import Iterator
from typing import NamedTuple

from cortexfs.abi.errors import CtxError
from cortexfs.abi.limits import RESULT_BYTES
from cortexfs.client.object_folders import check_agent
from cortexfs.host import files
from cortexfs.memory import records
from cortexfs.memory.scope import MemoryScope, login

USER = "user"
# `ctx mcp serve` creates this folder in a mailbox to mark it as another coding agent's.
CODING_AGENT_MARK = ".harness"


class InboxMessage(NamedTuple):
    """A message as it was read from a mailbox."""

    id: str
    to: str
    sender: str
    time: str
    unread: bool
    text: str
    file: str

    def as_json(self) -> dict[str, str | bool]:
        """Return the message as the object that `--json` prints."""
        header = {"id": self.id, "to": self.to, "from": self.sender, "time": self.time}
        return {**header, "unread": self.unread, "text": self.text}

    def as_text(self) -> str:
        return f"[message {self.id} from {self.sender or 'someone'}, {self.time[:16]}]\n{self.text}"


def ordered_id() -> str:
    """Return a new id. Ids sort in the order in which they were made."""
    return f"{time.time_ns() // 1000:x}{os.urandom(2).hex()}"


def mailbox(scope: MemoryScope, to: str) -> str:
    """Return the name of a recipient's mailbox folder.

    The recipient is an agent, another coding agent, `user`, or in a shared space a member's login.
    """
    if to in (USER, "me") or (to == login() and not scope.space):
        return f"@{USER}"
    try:
        return check_agent(scope.instance, to)
    except CtxError as error:
        if error.code != "ENOENT":
            raise
        if os.path.isdir(f"{scope.store}/message/{to}/{CODING_AGENT_MARK}"):
            return to
        if scope.space and any(user.pw_name == to for user in pwd.getpwall()):
            return f"@{to}"
        remedy = f"name one from `ctx agent ps`, or `{USER}` for the user"
        raise CtxError("ENOENT", error.cause, remedy) from None


def own_mailboxes(scope: MemoryScope) -> list[str]:
    """Return the mailboxes that the caller reads: the agent's, or else the user's."""
    return [scope.agent] if scope.agent else list(dict.fromkeys([f"@{USER}", f"@{login()}"]))


def send(scope: MemoryScope, to: str, text: str) -> str:
    """Store a message in the recipient's mailbox, and return its id."""
    text, message_id = records.checked(text, "the message"), ordered_id()
    if len(text.encode("utf-8", "replace")) > RESULT_BYTES:
        cause = f"a message holds at most {RESULT_BYTES // 1024} KiB"
        raise CtxError("EMSGSIZE", cause, "add it to memory, and send its id")
    fields = {"id": message_id, "kind": "message", "time": records.timestamp()}
    fields |= {"author": scope.author, "source": scope.source}
    file = f"{scope.store}/message/{mailbox(scope, to)}/new/{message_id}.md"
    files.write(file, records.render(fields, text))
    return message_id


def list_messages(
    store: str, boxes: list[str] | None = None, *, read_too: bool = False
) -> list[InboxMessage]:
    """Return the messages in `boxes`, or in all mailboxes, oldest first."""
    found = []
    for box in files.visible_names(f"{store}/message") if boxes is None else boxes:
        for state in ("new", "read") if read_too else ("new",):
            for name in files.visible_names(folder := f"{store}/message/{box}/{state}"):
                fields, body = records.parse(files.read_text(file := f"{folder}/{name}"))
                if body.strip():
                    message = InboxMessage(
                        id=name.removesuffix(".md"),
                        to=box.removeprefix("@"),
                        sender=records.line_of(fields, "author"),
                        time=records.line_of(fields, "time"),
                        unread=state == "new",
                        text=body.strip(),
                        file=file,
                    )
                    found.append(message)
    return sorted(found)


def _path_when_read(message: InboxMessage) -> str:
    folder, name = os.path.split(message.file)
    return f"{os.path.dirname(folder)}/read/{name}"


def claim(message: InboxMessage) -> bool:
    """Mark a message as read. Return False if another reader claimed it first."""
    return files.move(message.file, _path_when_read(message))


def put_back(message: InboxMessage) -> None:
    """Mark a claimed message as unread again."""
    files.move(_path_when_read(message), message.file)


def receive(store: str, boxes: list[str]) -> Iterator[InboxMessage]:
    """Yield the unread messages. Each is claimed only when the iterator reaches it."""
    return filter(claim, list_messages(store, boxes))
