"""Have a command run in an agent's sandbox: the work of `ctx run`, without its flags.

Each command waits for what this imports, so that includes neither argparse nor `typing`.
"""

import os
from contextlib import closing

from cortexfs.abi.errors import CtxError
from cortexfs.abi.names import check_name
from cortexfs.service import bare_socket
from cortexfs.service.instance import Instance, require

DEFAULT_AGENT = "coder"


def instance_with(agent: str) -> Instance:
    """Return the running instance, or raise if it has no such agent."""
    instance = require()
    if not os.path.isdir(f"{instance.root}/agent/{check_name(agent, 'agent')}.d"):
        raise CtxError("ENOENT", f"there is no agent {agent}", "list them: ctx agent ps")
    return instance


def run_sandboxed(
    words: list[str], agent: str = DEFAULT_AGENT, *, detach: bool = False, **fields: object
) -> int:
    """Return the command's status. `fields` are further ones of the `run` request."""
    with closing(bare_socket.connect(instance_with(agent).socket(f"agent/{agent}"))) as runtime:
        # Each of these loads while the runtime works: first on waking, and then on the sandbox.
        from cortexfs.terminal.command_request import command_request, send_request

        streams = send_request(runtime, command_request(words) | fields, detach=detach)
        from cortexfs.terminal.command_client import CommandClient

        client = CommandClient(runtime, streams)
        return client.wait_detached() if detach else client.run()
