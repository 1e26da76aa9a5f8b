"""A tool that is any program: one JSON object on its stdin, and its result on its stdout."""

import os
from typing import Any

from cortexfs.abi import frames, schemas
from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.text import one_line
from cortexfs.host import linux
from cortexfs.tools import child_process
from cortexfs.tools.output import BoundedOutput
from cortexfs.tools.protocol import Invocation, Result, in_sandbox


def check_input(tool: str, schema: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """Return the input if it fits the schema. A null, as models write it, counts as left out."""
    check = schemas.validator(schema, name := f"the schema of {tool}")
    if not schemas.violations(check, given, name):
        return given
    given = {k: v for k, v in given.items() if v is not None or k in schema.get("required", ())}
    problems = [
        f"{'.'.join(map(str, error.absolute_path))}: {one_line(error.message)}".removeprefix(": ")
        for error in schemas.violations(check, given, name)
    ]
    if problems:
        fields = ", ".join(schema.get("properties", ()))
        cause = f"bad input for {tool}: {'; '.join(problems[:5])}"
        raise invalid(cause, fields and f"it takes: {fields}")
    return given


def _check_program(tool: str, path: str) -> None:
    try:
        with open(path, "rb") as file:
            # The file that the mount makes for a folder would only lead back here.
            usable = b"\n# cortexfs.object=tool\n" not in file.read(1024)
    except FileNotFoundError:
        usable = False
    if not usable:
        remedy = f"put a program in {tool}.d, and write `exec FILE` to its `entry`"
        raise CtxError("ENOEXEC", f"{tool} has no code", remedy)
    if not os.access(path, os.X_OK):
        raise CtxError("ENOEXEC", f"the program of {tool} is not executable", "chmod +x it")


def run(invocation: Invocation) -> Result:
    tool, seconds = invocation.tool, invocation.timeout or 86400
    given = check_input(tool, invocation.schema or {}, invocation.input)
    _check_program(tool, invocation.code)
    whole: list[bytes] = []
    # Only a model's result is cut, since the user may pipe theirs on.
    output = BoundedOutput() if in_sandbox() else BoundedOutput(spill=False, echo=whole.append)
    errors = BoundedOutput(spill=False, echo=child_process.echo if in_sandbox() else None)
    with open(linux.memfd_create("input"), "w+b") as stdin:
        stdin.write(frames.line(given))
        stdin.seek(0)
        try:
            status = child_process.run([invocation.code], seconds, output, errors, stdin)
        except OSError as error:
            cause = f"{tool} cannot start: {error.strerror}"
            raise CtxError("ENOEXEC", cause, "check the interpreter on its #! line") from None
    text = b"".join(whole).decode(errors="replace") or output.finish()
    return child_process.result(text if status == 0 else text + errors.finish(), status, seconds)
