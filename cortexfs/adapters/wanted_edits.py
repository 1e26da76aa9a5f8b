"""Turn a coding agent's description into the edits and links that one project needs."""

import os
import shlex
import shutil
import sys
from typing import NamedTuple

from cortexfs.adapters import instruction_files
from cortexfs.adapters.coding_agents import CODING_AGENTS
from cortexfs.adapters.edits import BlockEdit, Edit, SettingEdit
from cortexfs.adapters.hooks import EVENTS
from cortexfs.adapters.instruction_files import plugin_code, template
from cortexfs.adapters.settings_formats import format_of
from cortexfs.host import files
from cortexfs.service.instance import Instance, user_home

_SYSTEM_PROGRAMS = ("/usr/bin/ctx", "/usr/local/bin/ctx")


class AdapterPlan(NamedTuple):
    """The edits and symlinks for one coding agent, keyed by the paths in its description."""

    edits: dict[str, list[Edit]]
    links: dict[str, str]
    elsewhere: dict[str, list[Edit]]
    """Other files that our instructions may be in, from a time when the project had other files."""


def full_path(path: str, project: str) -> str:
    """Return the absolute form of a path that is relative to the project or starts with ~/."""
    is_home = path.startswith("~/")
    return os.path.normpath(f"{user_home()}/{path[2:]}" if is_home else f"{project}/{path}")


def signs_of(name: str, project: str) -> list[str]:
    """Return the programs and paths that show that the user uses this coding agent."""

    def is_present(sign: str) -> bool:
        return os.path.exists(full_path(sign, project)) if "/" in sign else bool(shutil.which(sign))

    return list(filter(is_present, CODING_AGENTS[name].signs))


def ctx_command() -> list[str]:
    """Return the command by which a coding agent can run `ctx` on this instance.

    It is self-contained, because the coding agent has its own PATH and may drop our variables.
    """
    beside = os.path.join(os.path.dirname(sys.executable), "ctx")
    program = [beside] if os.access(beside, os.X_OK) else [sys.executable, "-m", "ctxtool"]
    if os.path.realpath(beside) in map(os.path.realpath, _SYSTEM_PROGRAMS):
        program = ["ctx"]
    names = ("CTX_ROOT", "CTX_STATE", "CTX_RUNTIME", "XDG_DATA_HOME")
    named = [f"{name}={os.path.abspath(os.environ[name])}" for name in names if os.getenv(name)]
    return ["env", *named, *program] if named else program


def _skill_links(instance: Instance, folder: str, project: str) -> dict[str, str]:
    """Return links to the user's skills, and to the project's if `folder` is not where they are."""
    own, shared = f"{instance.home()}/skill", f"{project}/.agents/skills"
    base = full_path(folder, project)
    links = {name: f"{own}/{name}" for name in files.visible_names(own)}
    if folder != ".agents/skills" and not folder.startswith("~/"):
        for name in files.visible_names(shared):
            if not os.path.islink(skill := f"{shared}/{name}"):
                links[name] = os.path.relpath(skill, base)
    files_of = {name: os.path.join(base, target, "SKILL.md") for name, target in links.items()}
    skills = (name for name, file in files_of.items() if os.path.isfile(os.path.normpath(file)))
    return {f"{folder}/{name}": links[name] for name in skills}


def plan(instance: Instance, name: str, project: str, *, remove: bool = False) -> AdapterPlan:
    """Return the plan for adding a coding agent's adapter to a project, or for removing it."""
    agent, ctx = CODING_AGENTS[name], ctx_command()
    servers, hooks = agent.servers, agent.hooks
    edits: dict[str, list[Edit]] = {}
    instructions, seed, links = instruction_files.choose(agent, project)
    block = BlockEdit(template("instructions.md"), seed=seed)
    edits[instructions] = [block]
    possible = (agent.instructions, *agent.reads, *agent.retired, "CLAUDE.md")
    elsewhere: dict[str, list[Edit]] = {path: [block] for path in possible}
    present = (path for path in servers.others if os.path.exists(full_path(path, project)))
    file = next(present, servers.file)
    entry = servers.entry([*servers.launcher, *ctx, "mcp", "serve", "--name", name])
    keys = (*servers.keys, "cortexfs")
    # When the adapter was added, the coding agent may have been using another of these files.
    for path in (servers.file, *servers.others) if remove else (file,):
        edits[path] = [SettingEdit(format_of(path), keys, entry, f" mcp serve --name {name}")]
    if hooks:
        for event, key in hooks.events.items():
            entry = hooks.entry(shlex.join([*ctx, "hook", name, event]))
            if event == "edit" and hooks.editing_tools:
                entry = {"matcher": hooks.editing_tools} | entry
            mark, format = f" hook {name} {event}", format_of(hooks.file)
            setting = SettingEdit(format, ("hooks", key), entry, mark, listed=True, seed=hooks.seed)
            edits.setdefault(hooks.file, []).append(setting)
    if agent.plugin:
        code = plugin_code(name, [*ctx, "hook"], EVENTS)
        edits[agent.plugin] = [BlockEdit(code, "// {}")]
    return AdapterPlan(edits, links | _skill_links(instance, agent.skills, project), elsewhere)
