"""Type a message into an interactive coding agent, as its user would."""

import re
import time

from cortexfs.abi.errors import CtxError
from cortexfs.agents.definition import AgentDefinition
from cortexfs.client.socket import SocketClient
from cortexfs.operations.screens import session_screen
from cortexfs.operations.task_ids import TaskId
from cortexfs.service.instance import require
from cortexfs.terminal.terminal_frames import Attach, Input

# Any of these could end the paste, after which the rest would be taken for keys.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_DRAW_SECONDS = 5
_POLL_SECONDS = 0.05
# These programs take an Enter that closely follows a paste for a part of it.
_AFTER_PASTE_SECONDS = 0.3


def _press(client: SocketClient, task: TaskId, keys: str) -> None:
    """Send keys, and wait until the screen shows that they have been taken."""
    before, deadline = session_screen(*task), time.monotonic() + _DRAW_SECONDS
    client.send(Input(keys))
    while session_screen(*task) == before:
        if time.monotonic() > deadline:
            cause = f"the program of {task.session} takes no text now"
            raise CtxError("EBUSY", cause, f"look at it: ctx task attach {task.session}")
        time.sleep(_POLL_SECONDS)


def type_message(task: TaskId, text: str, *, closes_question: bool = False) -> None:
    """Paste the text and press Enter, but never in a menu, where Enter would choose something."""
    if not (screen := session_screen(*task)):
        raise CtxError("ESRCH", f"the program of {task.session} has ended", "try again")
    with SocketClient(AgentDefinition.existing(require(), task.agent).socket) as client:
        client.ask(Attach(session=task.session, rows=screen.rows, columns=screen.columns))
        if closes_question:
            _press(client, task, "\x1b")
            time.sleep(_AFTER_PASTE_SECONDS)
        _press(client, task, f"\x1b[200~{_CONTROLS.sub('', text)}\x1b[201~")
        time.sleep(_AFTER_PASTE_SECONDS)
        _press(client, task, "\r")
