"""Generate the contents of the files that exist only in the mount."""

import os
import shlex
import sys

import cortexfs
from cortexfs.abi.controls import AgentFile, ToolFile
from cortexfs.abi.layout import PathInfo
from cortexfs.abi.names import socket_key
from cortexfs.abi.relay_frames import FILE_FLAGS
from cortexfs.abi.text import one_line
from cortexfs.build_variables import relay_patterns
from cortexfs.fs.control_store import read_control
from cortexfs.service import status_reader
from cortexfs.service.instance import Instance

RELAY = f"{cortexfs.__path__[0]}/ctxrelay"
_SHEBANG_BYTES = 250
_PROGRAMS = {
    "ctx": ("ctxtool.main", "Manage this CortexFS instance."),
    "ctxterm": ("cortexfs.terminal.main", "The terminal of an agent's sandbox."),
    "tsh": ("tsh.main", "The tool shell."),
}


def _script(interpreter: list[str], metadata: dict[str, str], body: str) -> bytes:
    lines = (f"# cortexfs.{key}={one_line(value, 400)}\n" for key, value in metadata.items())
    comments, path = "".join(lines), interpreter[0]
    if len(os.fsencode(path)) < _SHEBANG_BYTES and not any(char.isspace() for char in path):
        return os.fsencode(f"#!{' '.join(interpreter)}\n{comments}{body}\n")
    # A shebang cannot hold this path. The next line is a command to sh and a string to Python.
    launcher = f"'''exec' {shlex.join(interpreter)} \"$0\" \"$@\" # '''"
    return os.fsencode(f"#!/bin/sh\n{comments}{launcher}\n{body}\n")


def _python_script(instance: Instance, metadata: dict[str, str], module: str, call: str) -> bytes:
    code = f"import os\nos.environ.update({instance.environment()!a})\n"
    code += f"import {module}\n{module}.{call}"
    return _script([sys.executable, "-I"], metadata, code)


def program(instance: Instance, name: str) -> bytes:
    """Return the script of a program in bin/."""
    module, description = _PROGRAMS[name]
    metadata = {"object": "program", "name": name, "description": description}
    return _python_script(instance, metadata, module, "main()")


def _relay_script(
    instance: Instance, info: PathInfo, metadata: dict[str, str], address: str, variables: list[str]
) -> bytes:
    settings = {
        "object": info.object,
        "socket": address,
        "ctx": f"{instance.root}/bin/ctx",
        "file-flags": " ".join(FILE_FLAGS),
        "variables": " ".join(variables),
    }
    return _script([RELAY], metadata, "\n".join(f"{k} {v}" for k, v in settings.items() if v))


def model(instance: Instance, info: PathInfo) -> bytes:
    """Return a model's script.

    It depends only on the path, so the kernel may cache it. That saves a tenth of a call's time.
    """
    provider = info.object.split("/")[-2]
    metadata = {"object": "model", "name": f"{provider}/{info.name}"}
    metadata["description"] = f"The model {info.name} of the provider {provider}."
    return _relay_script(instance, info, metadata, instance.gateway, [])


def executable(instance: Instance, info: PathInfo, controls: int) -> bytes:
    """Return the script of a tool or an agent. `controls` is a descriptor of its folder."""
    metadata = {"object": info.family, "name": info.name}
    if info.family == "tool":
        metadata["description"] = read_control(controls, ToolFile.description)
        return _python_script(instance, metadata, "tsh.main", f"tool_main({info.object!a})")
    metadata["description"] = read_control(controls, AgentFile.system).partition("\n")[0]
    metadata["model"] = read_control(controls, AgentFile.model)
    variables = relay_patterns(is_own_service=read_control(controls, AgentFile.uid) is None)
    return _relay_script(instance, info, metadata, instance.socket(info.object), variables)


def report(instance: Instance, info: PathInfo, viewer: int | None) -> bytes:
    """Return the contents of a `status` or `pid` file, as the user `viewer` sees it."""
    if info.family != "agent":
        return b"ready\n"
    runtime = status_reader.read(instance.status_folder(viewer), socket_key(info.object))
    if info.name == "pid":
        return b"%d\n" % runtime.pid if runtime and runtime.pid else b""
    if runtime is None:
        return b"sleeping\n"
    return b"busy\n" if runtime.status == "busy" else b"idle\n"


def residency(instance: Instance, tool: str, uid: int) -> tuple[int, int]:
    """Return the count and bytes of a user's resident workers of a tool, or for tsh of all."""
    sizes = [
        worker.bytes
        for runtime in status_reader.read_all(instance.status_folder(uid)).values()
        for worker in runtime.resident
        if tool in ("tsh", worker.tool)
    ]
    return len(sizes), sum(sizes)
