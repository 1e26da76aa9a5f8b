"""A harness's row of the table, as edits and links for one project."""

import os
import shlex
import shutil
import sys
from importlib import resources
from json import dumps
from typing import NamedTuple

from cortexfs.adapters.edits import BlockEdit, Edit, SettingEdit
from cortexfs.adapters.syntax import syntax_of
from cortexfs.adapters.table import CODING_AGENTS
from cortexfs.host import files
from cortexfs.service.instance import Instance, user_home

_SYSTEM_PROGRAMS = ("/usr/bin", "/usr/local/bin")


class AdapterPlan(NamedTuple):
    edits: dict[str, list[Edit]]
    links: dict[str, str]
    """Both by paths as the table writes them."""


def place(path: str, project: str) -> str:
    is_home = path.startswith("~/")
    return os.path.normpath(f"{user_home()}/{path[2:]}" if is_home else f"{project}/{path}")


def signs_of(name: str, project: str) -> list[str]:
    def shows(sign: str) -> bool:
        return os.path.exists(place(sign, project)) if "/" in sign else bool(shutil.which(sign))

    return list(filter(shows, CODING_AGENTS[name].signs))


def ctx_command() -> list[str]:
    """A harness has its own PATH, and may hand on none of our variables."""
    beside = os.path.join(os.path.dirname(sys.executable), "ctx")
    program = [beside] if os.access(beside, os.X_OK) else [sys.executable, "-m", "ctxtool"]
    if any(os.path.realpath(f"{one}/ctx") == os.path.realpath(beside) for one in _SYSTEM_PROGRAMS):
        program = ["ctx"]
    names = ("CTX_ROOT", "CTX_STATE", "CTX_RUNTIME", "XDG_DATA_HOME")
    named = [f"{name}={os.path.abspath(os.environ[name])}" for name in names if os.getenv(name)]
    return ["env", *named, *program] if named else program


def _text(name: str) -> str:
    return resources.files("cortexfs").joinpath(f"data/adapters/{name}").read_text()


def _skill_links(instance: Instance, folder: str, project: str) -> dict[str, str]:
    """The user's skills, and the project's for a harness that looks elsewhere."""
    own, shared = f"{instance.home()}/skill", f"{project}/.agents/skills"
    links = {name: f"{own}/{name}" for name in files.names(own)}
    if folder != ".agents/skills" and not folder.startswith("~/"):
        names = (name for name in files.names(shared) if not os.path.islink(f"{shared}/{name}"))
        links |= {n: os.path.relpath(f"{shared}/{n}", place(folder, project)) for n in names}
    files_of = {n: os.path.join(place(folder, project), to, "SKILL.md") for n, to in links.items()}
    skills = (name for name, file in files_of.items() if os.path.isfile(os.path.normpath(file)))
    return {f"{folder}/{name}": links[name] for name in skills}


def plan(instance: Instance, name: str, project: str, *, remove: bool = False) -> AdapterPlan:
    harness, ctx = CODING_AGENTS[name], ctx_command()
    servers, hooks = harness.servers, harness.hooks
    edits: dict[str, list[Edit]] = {}
    edits[harness.instructions] = [BlockEdit(_text("instructions.md"), seed=harness.front_matter)]
    present = (one for one in servers.others if os.path.exists(place(one, project)))
    file, entry = next(present, servers.file), servers.entry([*ctx, "mcp", "serve", "--name", name])
    keys = (*servers.keys, "cortexfs")
    # The harness may have read another of them when it was adapted.
    for one in (servers.file, *servers.others) if remove else (file,):
        edits[one] = [SettingEdit(syntax_of(one), keys, entry, f" mcp serve --name {name}")]
    if hooks:
        for event, key in (("start", hooks.start), ("tool", hooks.failure)):
            entry = hooks.entry(shlex.join([*ctx, "hook", name, event]))
            mark, syntax = f" hook {name} {event}", syntax_of(hooks.file)
            setting = SettingEdit(syntax, ("hooks", key), entry, mark, listed=True, seed=hooks.seed)
            edits.setdefault(hooks.file, []).append(setting)
    if harness.plugin:
        code = _text("hook.js").replace("COMMAND", dumps([*ctx, "hook", name]))
        edits[harness.plugin] = [BlockEdit(code + _text(f"{name}.js"), "// {}")]
    return AdapterPlan(edits, _skill_links(instance, harness.skills, project))
