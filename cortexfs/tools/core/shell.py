"""The tools shell.exec and bash."""

import shutil
from typing import Annotated

from pydantic import Field

from cortexfs.tools import process
from cortexfs.tools.function import ToolError, tool
from cortexfs.tools.output import BoundedOutput
from cortexfs.tools.protocol import Result, in_sandbox

# The kernel's limit on one argument.
_COMMAND_BYTES = 128 * 1024 - 1

Seconds = Annotated[float, Field(gt=0)]


def _check(cmd: str) -> None:
    if len(cmd.encode()) > _COMMAND_BYTES or "\0" in cmd:
        raise ToolError("cmd is over 128 KiB or holds a NUL; write it to a file and run that")


@tool(name="shell.exec")
def execute(cmd: str, timeout: Seconds = 120) -> Result:
    """Run a command in a fresh shell. timeout is in seconds."""
    _check(cmd)
    output = BoundedOutput(echo=process.echo if in_sandbox() else None)
    shell = shutil.which("bash", path="/usr/bin:/bin") or "/bin/sh"
    status = process.run([shell, "-c", cmd], min(timeout, 86400), output)
    return process.result(output.finish(), status, timeout)


@tool
def bash(cmd: str, timeout: Seconds = 120) -> dict[str, object]:
    """Run a command in the terminal's persistent shell, which keeps its directory and variables.

    The user can answer its prompts. timeout is in seconds.
    """
    # The shell is ctxterm's, which has a worker check the input here and then runs it.
    if not in_sandbox():
        raise ToolError("bash is an agent's terminal; open one with: ctx agent start AGENT")
    _check(cmd)
    return {"cmd": cmd, "timeout": timeout}
