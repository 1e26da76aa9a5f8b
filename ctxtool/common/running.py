"""Have a command run in an agent's sandbox: the work of `ctx run`, without its flags.

Each command waits for what this imports, so that includes neither argparse nor `typing`.
"""

from contextlib import closing

from cortexfs.abi.names import DEFAULT_AGENT
from cortexfs.client.object_folders import check_agent
from cortexfs.service import bare_socket
from cortexfs.service.instance import require


def run_sandboxed(
    words: list[str], agent: str = DEFAULT_AGENT, *, detach: bool = False, **fields: object
) -> int:
    """Return the command's status. `fields` are further ones of the `run` request."""
    instance = require()
    path = instance.socket(f"agent/{check_agent(instance, agent)}")
    with closing(bare_socket.connect(path)) as runtime:
        # Each of these loads while the runtime works: first on waking, and then on the sandbox.
        from cortexfs.terminal.command_request import command_request, send_request

        streams = send_request(runtime, command_request(words) | fields, detach=detach)
        from cortexfs.terminal.command_client import CommandClient

        client = CommandClient(runtime, streams)
        return client.wait_detached() if detach else client.run()
