"""Install tools from a Python file or a program.

FILE is a Python file with @tool functions, or any program that reads JSON on standard input. A
Python file is imported once, with your rights, to find its functions. Installing gives no agent
permission to run a tool. Installing again replaces the code and keeps the tool's policy.
"""

import argparse
import json
import os
import re
import sys
from contextlib import redirect_stdout
from typing import Any

from cortexfs.abi import schemas
from cortexfs.abi.controls import Control, ToolFile
from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.limits import CONTROL_BYTES, TOOL_CODE_BYTES, read_within
from cortexfs.abi.names import check_name
from cortexfs.host import files
from cortexfs.host.console import decode_input, say
from cortexfs.service.instance import Instance, require
from cortexfs.tools import invoke
from cortexfs.tools.builtins import RESERVED
from cortexfs.tools.catalog import ToolObject
from ctxtool.common.printing import add_json, show_json

_SDK = re.compile(rb"cortexfs\.sdk\b|from\s+cortexfs\s+import\b.*\bsdk\b")

Controls = dict[Control[Any], str]


def define(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help="the Python file or program")
    add("--system", action="store_true", help="install into tool/ for all users, not home/UID/tool")
    add("--name", help="a program's tool name (default: the file's name without its extension)")
    add("--description", help="what a program does, for the model")
    add("--schema", metavar="FILE|JSON", help="the JSON Schema of a program's input")
    add("--direct", action="store_true", help="let users run the tool outside an agent")
    add("--readonly", action="store_true", help="declare that the tool changes nothing")
    add("--timeout", metavar="SECONDS", help="the time limit of a call (default: 120)")
    add_json(parser)


def _read(path: str, limit: int) -> bytes:
    with open(path, "rb") as file:
        return read_within(file.read, limit, path)


def _controls(description: str, schema: Any, cap: tuple[str, ...], entry: str) -> Controls:
    return {
        ToolFile.description: description,
        ToolFile.schema: json.dumps(schema, indent=2, ensure_ascii=False),
        ToolFile.cap: "\n".join(dict.fromkeys(cap)),
        ToolFile.entry: entry,
    }


def _function_tools(args: argparse.Namespace, cap: tuple[str, ...]) -> dict[str, Controls]:
    if args.name or args.schema or args.description:
        raise invalid(
            "a @tool function gives its own name, description and schema",
            "leave out --name, --description and --schema",
        )
    try:
        with redirect_stdout(sys.stderr):
            tools = invoke.load(os.path.abspath(args.file))
    except CtxError as error:
        raise invalid(error.cause, error.remedy) from None
    if not tools:
        raise invalid(f"{args.file} has no @tool function", "mark one with cortexfs.sdk.tool")
    found = {}
    for name, tool in tools.items():
        try:
            schema = tool.schema
        except Exception as error:
            reason = str(error).partition("\n")[0]
            raise invalid(f"the type hints of {name} make no JSON Schema: {reason}") from None
        found[name] = _controls(tool.description, schema, (*tool.cap, *cap), "python tool.py")
    return found


def _program_tool(
    args: argparse.Namespace, code: bytes, cap: tuple[str, ...]
) -> dict[str, Controls]:
    if not code.startswith((b"#!", b"\x7fELF")):
        raise invalid(
            f"{args.file} is neither a program nor a Python file that uses cortexfs.sdk",
            "a script starts with a line like #!/bin/sh, in UTF-8 with no BOM",
        )
    if code.startswith(b"#!") and code.partition(b"\n")[0].endswith(b"\r"):
        raise invalid(f"{args.file} has Windows line endings, so it cannot run", "save it with LF")
    if not args.description:
        raise invalid("a program needs a description for the model", "give --description TEXT")
    text = args.schema or ""
    if text and not text.lstrip().startswith("{"):
        text = decode_input(_read(text, CONTROL_BYTES), text)
        if not text.strip():
            raise invalid(f"the schema file {args.schema} is empty", "fill it in, or leave it out")
    schema = {"type": "object"} | ToolFile.schema.parse(text)
    schemas.validator(schema)
    name = args.name or re.sub(r"\.(sh|bash|py|js|mjs|rb|pl)$", "", os.path.basename(args.file))
    return {check_name(name, "tool"): _controls(args.description, schema, cap, "exec run")}


def _destination(instance: Instance, name: str, system: bool) -> ToolObject:
    """Return the tool to write, refusing a name that is reserved or would be hidden."""
    shared = ToolObject("tool", f"{instance.root}/tool/{name}")
    if name in RESERVED or (shared.exists() and shared.shipped):
        raise CtxError("EEXIST", f"{name} is a name of CortexFS's own", "choose another")
    if not system and shared.exists():
        cause = f"{shared.path} comes first on CTX_PATH, and would hide yours"
        raise CtxError("EEXIST", cause, "choose another name, or replace it with --system")
    return shared if system else ToolObject("tool", f"{instance.home()}/tool/{name}")


def _write(tool: ToolObject, controls: Controls, code: bytes) -> None:
    fresh = not tool.exists()
    if fresh:
        tool.create({})
    try:
        kind, file = controls[ToolFile.entry].split()
        mode = 0o755 if kind == "exec" else 0o644
        files.replace(f"{tool.folder}/{file}", code, durable=True, mode=mode)
        for control, text in controls.items():
            tool.write(control, text)
    except BaseException:
        if fresh:
            tool.remove()
        raise


def run(args: argparse.Namespace) -> None:
    instance, code = require(), _read(args.file, TOOL_CODE_BYTES)
    cap = tuple(word for word in ("direct", "readonly") if getattr(args, word))
    is_sdk = _SDK.search(code) and not code.startswith(b"\x7fELF")
    # A script may use the SDK's client and still be a plain program.
    plain = not is_sdk or (args.description and code.startswith(b"#!"))
    found = _program_tool(args, code, cap) if plain else _function_tools(args, cap)
    # Validate every tool before writing any.
    tools = {name: _destination(instance, name, args.system) for name in found}
    for controls in found.values():
        if args.timeout is not None:
            controls[ToolFile.timeout] = args.timeout
        for control, text in controls.items():
            control.load(text.encode("utf-8", "surrogateescape"))
    for name, tool in tools.items():
        _write(tool, found[name], code)
    if args.json:
        show_json([{"name": name, "path": tool.path} for name, tool in tools.items()])
        return
    for name, tool in tools.items():
        say(f"installed {tool.path}")
        say(f"  to let an agent run it: ctx policy allow AGENT tool:{name} execute")
