"""The contents of the files that exist only in the mount."""

import os
import shlex
import sys

import cortexfs
from cortexfs.abi.controls import AgentFile, ToolFile
from cortexfs.abi.layout import PathInfo
from cortexfs.abi.names import socket_key
from cortexfs.abi.text import one_line
from cortexfs.fs.control_store import peek
from cortexfs.service import runtime_status
from cortexfs.service.instance import Instance

_SHEBANG_BYTES = 250
_PROGRAMS = {
    "ctx": ("ctxtool.main", "Manage this CortexFS instance."),
    "ctxterm": ("cortexfs.terminal.main", "The terminal of an agent's sandbox."),
    "tsh": ("tsh.main", "The tool shell."),
}


def _script(python: str, flags: str, facts: dict[str, str], code: str) -> bytes:
    comments = "".join(f"# cortexfs.{key}={one_line(value, 400)}\n" for key, value in facts.items())
    if len(python) < _SHEBANG_BYTES and not any(char.isspace() for char in python):
        return os.fsencode(f"#!{python} {flags}\n{comments}{code}\n")
    # A shebang cannot hold this path. The next line is a command to sh and a string to Python.
    hop = f"''''exec' {shlex.quote(python)} {flags} \"$0\" \"$@\" # '''"
    return os.fsencode(f"#!/bin/sh\n{comments}{hop}\n{code}\n")


def _in_process(instance: Instance, facts: dict[str, str], module: str, argument: str) -> bytes:
    code = (
        f"import os\nos.environ.update({instance.environment()!a})\n"
        f"from {module} import main\nmain({argument})"
    )
    return _script(sys.executable, "-I", facts, code)


def program(instance: Instance, name: str) -> bytes:
    module, description = _PROGRAMS[name]
    facts = {"object": "program", "name": name, "description": description}
    return _in_process(instance, facts, module, "")


def _relayed(instance: Instance, place: PathInfo, facts: dict[str, str], address: str) -> bytes:
    library = os.path.dirname(cortexfs.__path__[0])
    code = (
        f"import sys\nsys.path.append({library!a})\nfrom cortexfs.relay import main\n"
        f"main({place.object!a}, {address!a}, {instance.root + '/bin/ctx'!a})"
    )
    return _script(os.path.realpath(sys.executable), "-IS", facts, code)


def model(instance: Instance, place: PathInfo) -> bytes:
    """It depends on the path alone, so the kernel may keep it. That saves a tenth of a call."""
    provider = place.object.split("/")[-2]
    facts = {"object": "model", "name": f"{provider}/{place.name}"}
    facts["description"] = f"The model {place.name} of the provider {provider}."
    return _relayed(instance, place, facts, instance.gateway)


def executable(instance: Instance, place: PathInfo, controls: int) -> bytes:
    """That of a tool or an agent. `controls` is a descriptor of its folder."""
    facts = {"object": place.family, "name": place.name}
    if place.family == "tool":
        facts["description"] = peek(controls, ToolFile.description)
        return _in_process(instance, facts, "tsh.direct", ascii(place.object))
    facts["description"] = peek(controls, AgentFile.system).partition("\n")[0]
    facts["model"] = peek(controls, AgentFile.model)
    return _relayed(instance, place, facts, instance.socket(place.object))


def report(instance: Instance, place: PathInfo, viewer: int | None) -> bytes:
    """Return the contents of a `status` or `pid` file, as the user `viewer` sees it."""
    if place.family != "agent":
        return b"ready\n"
    runtime = runtime_status.read(instance.live(viewer), socket_key(place.object))
    if place.name == "pid":
        return b"%d\n" % runtime.pid if runtime and runtime.pid else b""
    if runtime is None:
        return b"sleeping\n"
    return b"busy\n" if runtime.status == "busy" else b"idle\n"


def residency(instance: Instance, tool: str, uid: int) -> tuple[int, int]:
    """Return the count and bytes of a user's resident workers of a tool, or for tsh of all."""
    sizes = [
        worker.bytes
        for runtime in runtime_status.read_all(instance.live(uid)).values()
        for worker in runtime.resident
        if tool in ("tsh", worker.tool)
    ]
    return len(sizes), sum(sizes)
