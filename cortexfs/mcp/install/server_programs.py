"""Find a server's program and code on the host, so that its sandbox can mount them.

A server sees its own code. That code is the program, its toolchain, and for a script the package or
`node_modules` around it.

A relative path to the program or script is made absolute. So is an argument such as `./data`,
unless the user adds a plain server from the top of the project; the argument is then relative to
each caller's workspace. `uv --directory DIR` is treated as `--cwd DIR`. Run `uv sync` in that
folder first.
"""

import os
import re
import shutil

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.paths import within
from cortexfs.host.files import read_head
from cortexfs.mcp.client.server_definition import ServerDefinition
from cortexfs.sandbox.spec import on_host
from cortexfs.sandbox.toolchains.host_view import SYSTEM_FOLDERS
from cortexfs.service.instance import user_home

_SCRIPT = re.compile(r"\.(py|[cm]?[jt]s|jar|rb|pl|php|sh)$")
_RELATIVE = re.compile(r"\.\.?(/|$)|[\w-]+/")
_PACKAGE_MARKS = ("package.json", "pyproject.toml")
# How many folders above a script to look for its package, as in package/dist/src/index.js.
_PACKAGE_DEPTH = 3


def _is_toolchain(file: str) -> bool:
    """Return whether a program belongs to a toolchain.

    The sandbox mounts toolchains part by part, without the credentials that are stored beside them.
    """
    above = os.path.dirname(os.path.dirname(file))
    marks = ("pyvenv.cfg", "lib/node_modules", "libexec/pyenv")
    in_bin = os.path.basename(os.path.dirname(file)) in ("bin", "shims")
    return in_bin and any(os.path.exists(f"{above}/{mark}") for mark in marks)


def _package_root(file: str) -> str:
    """Return the folder that a file needs in order to run, or the file if it needs none."""
    above, marker, _ = file.partition("/node_modules/")
    if marker:
        return f"{above}/node_modules"
    folder, home = file, os.path.realpath(user_home())
    for _step in range(_PACKAGE_DEPTH if _SCRIPT.search(file) else 0):
        folder = os.path.dirname(folder)
        if within(home, folder) or folder == "/tmp":
            break
        if any(os.path.exists(f"{folder}/{mark}") for mark in _PACKAGE_MARKS):
            return folder
    return file


def _find_program(word: str) -> str:
    if not (program := shutil.which(word)):
        remedy = "install it, or give the path of an executable file"
        raise CtxError("ENOENT", f"there is no program {word}", remedy)
    folder, name = os.path.split(os.path.abspath(program))
    return os.path.join(os.path.realpath(folder), name)


def _interpreter(program: str) -> list[str]:
    """Return the interpreter that the program's #! line names, as a list of at most one path."""
    line = read_head(program).partition("\n")[0]
    words = [word for word in line[2:].split() if word[0] != "-"] if line[:2] == "#!" else []
    words = words[1:] if words and words[0].endswith("/env") else words
    return [_find_program(word) for word in words[:1] if shutil.which(word)]


def _start_folder(server: ServerDefinition, project: str) -> str:
    """Return the folder that the command's relative paths start from, and normalise `cwd`."""
    words = server.command
    if not server.cwd and os.path.basename(words[0]) == "uv" and "--directory" in words[:-1]:
        at = words.index("--directory")
        server.cwd, server.command = words[at + 1], words[:at] + words[at + 2 :]
    if not server.cwd:
        return os.getcwd()
    folder = os.path.realpath(on_host(os.path.expanduser(server.cwd), project))
    if not os.path.isdir(folder):
        raise CtxError("ENOENT", f"there is no folder {server.cwd} for it to start in")
    if within(os.path.realpath(user_home()), folder) or folder == "/tmp":
        raise invalid(f"{folder} is too wide to show to a server", "name the folder of its code")
    # A server that is not isolated starts at the top of its caller's workspace.
    server.cwd = folder if server.isolated or folder != project else ""
    return folder


def locate(server: ServerDefinition, project: str) -> None:
    """Make the server's command absolute, and fill in its `code` and `path`."""
    folder = _start_folder(server, project)
    program, *words = server.command

    def full(word: str) -> str:
        return os.path.join(folder, on_host(word, project))

    program = _find_program(full(os.path.expanduser(program)) if "/" in program else program)
    scripts = {w: full(w) for w in words if _SCRIPT.search(w) and os.path.isfile(full(w))}
    paths = scripts = {word: os.path.realpath(file) for word, file in scripts.items()}
    if not server.cwd and (server.isolated or folder != project):
        relative = (word for word in words if _RELATIVE.match(word) and os.path.exists(word))
        paths = {word: os.path.realpath(word) for word in relative} | scripts
    server.command = [program, *(paths.get(word, word) for word in words)]
    programs = [program, *_interpreter(program)]
    if not _is_toolchain(program):
        programs.append(os.path.realpath(program))
    code = [os.path.realpath(path) for path in programs if not _is_toolchain(path)]
    code = [path for path in (*code, *scripts.values()) if not _is_toolchain(path)]
    outside = (path for path in code if not any(within(path, top) for top in SYSTEM_FOLDERS))
    server.code = sorted({*map(_package_root, outside), *filter(None, [server.cwd])})
    # uv runs a project in the project's environment, whose interpreter may be anywhere.
    has_venv = (server.cwd or not server.isolated) and os.path.isfile(f"{folder}/.venv/pyvenv.cfg")
    if has_venv and os.path.basename(program) == "uv":
        programs.append(f"{folder}/.venv/bin/python")
    server.path = list(dict.fromkeys(map(os.path.dirname, programs)))
