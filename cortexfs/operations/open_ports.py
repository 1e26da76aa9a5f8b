"""Open a port of a task's sandbox on this host's loopback."""

import select

from cortexfs.abi.errors import invalid
from cortexfs.agents.definition import AgentDefinition
from cortexfs.client.socket import SocketClient
from cortexfs.operations.task_ids import TaskId
from cortexfs.service.instance import require
from cortexfs.terminal.terminal_frames import Forward


class OpenPort:
    """It is forwarded, and the sandbox stays awake, until `close` or the end of this process."""

    def __init__(self, task: TaskId, port: int) -> None:
        if not 0 < port < 65536:
            raise invalid(f"{port} is not a port", "use one from 1 to 65535")
        self._client = SocketClient(AgentDefinition.existing(require(), task.agent).socket)
        try:
            self.url: str = self._client.ask(Forward(port=port, session=task.session))["url"]
        except BaseException:
            self.close()
            raise

    def is_open(self) -> bool:
        poller = select.poll()
        poller.register(self._client.socket, select.POLLRDHUP)
        return not poller.poll(0)

    def close(self) -> None:
        self._client.socket.close()
