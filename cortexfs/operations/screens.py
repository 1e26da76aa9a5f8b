"""What a session's terminal shows now."""

import msgspec

from cortexfs.abi.errors import CtxError
from cortexfs.abi.names import check_name, socket_key
from cortexfs.agents.definition import AgentDefinition
from cortexfs.client.socket import SocketClient
from cortexfs.service import status_reader
from cortexfs.service.instance import require
from cortexfs.terminal.styles import ScreenContents
from cortexfs.terminal.terminal_frames import ReadScreen, ScreenReply


def session_screen(
    agent_name: str, session: str, *, rows: int = 24, columns: int = 80
) -> ScreenContents | None:
    """Return a session's screen, or None if its runtime holds none. This wakes no agent.

    An interactive program's screen has its own size. Other output is laid out in the size given.
    """
    agent = AgentDefinition.existing(require(), agent_name)
    request = ReadScreen(session=check_name(session, "session"), rows=rows, columns=columns)
    if not status_reader.read(agent.status_folder, socket_key(f"agent/{agent.name}")):
        return None
    try:
        with SocketClient(agent.socket) as client:
            return msgspec.convert(client.ask(request), ScreenReply).screen
    except CtxError as error:
        if error.code in ("ENXIO", "ECONNRESET"):
            return None
        raise
