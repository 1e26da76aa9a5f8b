"""Running one call in this process: a worker in a sandbox, or the user's own command."""

import importlib
import inspect
import os
import sys
import traceback
from collections.abc import Coroutine
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING, Any

from cortexfs.abi.errors import CtxError
from cortexfs.tools import executable, seen
from cortexfs.tools.function import Tool, as_error, as_text, tools_in
from cortexfs.tools.protocol import ORIGIN, Invocation, Result

if TYPE_CHECKING:
    import asyncio

_MODULE = "cortexfs_tool"


@cache
def load(path: str) -> dict[str, Tool[..., Any]]:
    """Return the tools of a user's file. It runs from source, so stale bytecode is never used."""
    module = sys.modules[_MODULE] = ModuleType(_MODULE)
    module.__file__ = path
    with open(path, "rb") as file:
        source = file.read()
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == path]
        where = f"{path}, line {lines[-1]}," if lines else path
        cause = f"{where} cannot be imported: {type(error).__name__}: {error}"
        hint = "a tool imports from its own folder and from CortexFS's environment"
        remedy = hint if isinstance(error, ModuleNotFoundError) else ""
        raise CtxError("ENOEXEC", cause, remedy) from None
    return tools_in(module)


def _find_function(invocation: Invocation) -> Tool[..., Any]:
    name, code = invocation.tool, invocation.code
    try:
        if invocation.kind == "core":
            return tools_in(importlib.import_module(f"cortexfs.tools.core.{code}"))[name]
        if os.path.dirname(code) not in sys.path:
            sys.path.append(os.path.dirname(code))
        return load(code)[name]
    except (KeyError, ModuleNotFoundError, FileNotFoundError):
        remedy = "run: ctx bootstrap" if invocation.kind == "core" else "install it again"
        cause = f"the entry of {name} leads to no @tool function of that name"
        raise CtxError("ENOEXEC", cause, remedy) from None


@cache
def _event_loop() -> "asyncio.AbstractEventLoop":
    """Return the one loop for all calls, since a client that a module keeps is bound to it."""
    import asyncio

    return asyncio.new_event_loop()


def _awaited(value: Coroutine[Any, Any, Any] | Any) -> Any:
    return _event_loop().run_until_complete(value) if inspect.iscoroutine(value) else value


def invoke(invocation: Invocation) -> Result:
    """Run a function or an executable. Any failure becomes the result."""
    try:
        os.chdir(invocation.cwd)
        if invocation.kind == "exec":
            return executable.run(invocation)
        ORIGIN.set(invocation.origin)
        tool, files = _find_function(invocation), seen.begin(invocation.seen)
        value = _awaited(tool(**tool.arguments(invocation.input)))
        result = value if isinstance(value, Result) else Result(as_text(value))
        result.file = files.used
        return result
    except SystemExit as error:
        return Result(f"{invocation.tool} called exit({error.code!r})", "ENOEXEC")
    except Exception as error:
        return Result.of(as_error(error))
