"""Find and execute the models, agents and tools that commands name."""

import os
import signal
from typing import NoReturn

from cortexfs.agents.definition import AgentDefinition
from cortexfs.client import model_catalog
from cortexfs.client.objects import Object
from cortexfs.service.instance import require
from tsh.main import find as find_tool


def find(family: str, name: str) -> Object:
    """Return the model, agent or tool of that name."""
    if family == "tool":
        return find_tool(name)
    if family == "model":
        return model_catalog.resolve(require(), name)
    return AgentDefinition.existing(require(), name)


def execute(family: str, name: str, arguments: list[str]) -> NoReturn:
    """Replace this process with the object's executable file."""
    path = find(family, name).path
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and a child inherits that.
    os.execv(path, [path, *arguments])
