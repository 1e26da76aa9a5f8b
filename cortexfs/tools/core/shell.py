"""The tools shell.exec and bash."""

import re
import shutil
from typing import Annotated

from cortexfs.tools import child_process
from cortexfs.tools.function import Bounds, ToolError, tool
from cortexfs.tools.output import BoundedOutput
from cortexfs.tools.protocol import ORIGIN, Result, in_sandbox

_COLOUR = re.compile(r"\x1b\[[0-9;:]*m")
Seconds = Annotated[float, Bounds(gt=0)]


@tool(
    name="shell.exec",
    parameters={
        "cmd": "A bash command. It starts in your starting directory, and has no input.",
        "timeout": "Seconds until it is killed.",
    },
)
def execute(cmd: str, timeout: Seconds = 120) -> Result:
    """Run a command in a fresh shell."""
    child_process.check_command(cmd)
    output = BoundedOutput(echo=child_process.echo if in_sandbox() else None)
    shell = shutil.which("bash", path="/usr/bin:/bin") or "/bin/sh"
    status = child_process.run([shell, "-c", cmd], min(timeout, 86400), output)
    text = output.finish()
    # Some projects force colour, which costs a model more tokens than the text does.
    text = _COLOUR.sub("", text) if ORIGIN.get() == "model" else text
    return child_process.result(text, status, timeout)


@tool(parameters={"cmd": "A bash command. End a server's with &.", "timeout": "Seconds to wait."})
def bash(cmd: str, timeout: Seconds = 120) -> Result:
    """Run a command in the terminal's persistent shell, which keeps its directory and variables.

    The user can answer its prompts.
    """
    # In a sandbox, ctxterm runs the call itself, so this function only supplies the schema.
    raise ToolError("bash is an agent's terminal; open one with: ctx agent start AGENT")
