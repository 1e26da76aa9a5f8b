"""Open the REPL on an agent or a model."""

import os

from cortexfs.abi import lines
from cortexfs.abi.errors import invalid
from cortexfs.abi.requests import Send
from cortexfs.agents.definition import AgentDefinition
from cortexfs.agents.engine.target import ChatTarget
from cortexfs.agents.server import agent_file
from cortexfs.agents.sessions.directory import fresh_name
from cortexfs.client import model_catalog
from cortexfs.models import command_line
from cortexfs.service.instance import require
from cortexfs.service.relay_server import HelpRequested
from ctxtool.repl.chat import Chat
from ctxtool.repl.input import converse


def open_repl(path: str, flags: list[str]) -> int:
    """Run the REPL on `agent/NAME` or `model/NAME` with that file's flags. Return its status."""
    instance = require()
    kind, _, name = path.partition("/")
    try:
        options = (agent_file.PARSER if kind == "agent" else command_line.PARSER).parse(flags)
    except HelpRequested as usage:
        print(usage, end="")
        return 0
    if options.words:
        raise invalid("the REPL takes no prompt", "type it there, or pipe it in")
    if kind == "agent":
        if options.files or options.schema:
            raise invalid("the REPL takes no -a or --schema", "give them to ctx send, with a task")
        agent = AgentDefinition.existing(instance, name)
        send = agent_file.send_from_flags(
            agent, options, os.getcwd(), dict(os.environ), attended=True
        )
    else:
        path = (
            model_catalog.model_at(instance, path) or model_catalog.resolve(instance, name)
        ).below_root
        send = Send(
            input="",
            session=options.session or fresh_name(),
            scope="private" if options.session else "temp",
            system=options.system,
            options=dict(map(lines.pair, options.options)),
        )
    return converse(Chat(ChatTarget(instance, path), send, as_json=options.json))
