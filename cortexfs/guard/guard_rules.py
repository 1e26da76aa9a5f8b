"""Work out what a rule guards, and export and import rules. A rule is a file or folder path.

A folder's rule leaves out editors' temporary files, `.git`, `node_modules`, `.venv` and
`__pycache__`. A symlink is stored as a link, and its target is guarded too if that is in the same
project. An import refuses a path that leads out of the project. A path that does not exist yet is
guarded once it appears.

An export holds only relative paths: {"version": 1, "guard": ["AGENTS.md", ".cursor/rules"]}.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.paths import is_plain_path, within
from cortexfs.abi.text import decode
from cortexfs.host.files import is_folder
from cortexfs.memory.projects import location_of
from cortexfs.service.instance import Instance, user_home

USUAL = (
    *("AGENTS.md", "AGENTS.override.md", "AGENT.md", ".agents/skills", ".mcp.json"),
    *("CLAUDE.md", "CLAUDE.local.md", ".claudeignore", ".claude/CLAUDE.md"),
    *(".claude/settings.json", ".claude/settings.local.json", ".claude/hooks.json"),
    *(".claude/agents", ".claude/commands", ".claude/hooks", ".claude/rules", ".claude/skills"),
    *(".cursorrules", ".cursorignore", ".cursor/rules", ".cursor/mcp.json", ".cursor/hooks.json"),
    *("GEMINI.md", ".geminiignore", ".gemini/settings.json", ".codex/config.toml"),
    *(".github/copilot-instructions.md", ".github/instructions", ".vscode/mcp.json"),
    *(".windsurfrules", ".windsurf/rules", ".clinerules", ".clineignore", ".roo/rules"),
    *(".aider.conf.yml", ".aiderignore", "opencode.json", "opencode.jsonc"),
)
MAX_FILES = 1000

_SKIPPED = {".git", "node_modules", "__pycache__", ".venv"}
# The temporary files of editors and sed, and names with a newline, which git cannot be asked about.
_TEMPORARY = re.compile(
    r".*(~|\.sw[a-p]|\.tmp(\.[\w.]+)?|\.orig|\.kate-swp|___jb_\w+___)|\.?#.*|4913|sed\w{6}|.*\n.*",
    re.DOTALL,
)


def absolute(word: str) -> str:
    """Return an absolute path with the links among its folders resolved, but not a last link."""
    if not word:
        raise invalid("an empty path names no file")
    if os.path.isdir(word):
        return os.path.realpath(word)
    folder, name = os.path.split(word.rstrip("/"))
    return os.path.normpath(os.path.join(os.path.realpath(folder), name))


def project_at(directory: str) -> str:
    """Return the root of the project that holds a directory."""
    return location_of(directory).root


def root_of(path: str, directory: str) -> str:
    """Return the project root for a guarded path.

    That is its repository if it has one, then the user's working `directory`, and otherwise the
    folder that holds the path.
    """
    holder = path if os.path.isdir(path) and within(directory, path) else os.path.dirname(path)
    if os.path.lexists(f"{(root := project_at(holder))}/.git"):
        return root
    if within(path, directory) and not within(os.path.realpath(user_home()), directory):
        return directory
    parts = holder.split("/")
    hidden = [depth for depth, part in enumerate(parts) if part.startswith(".")]
    return "/".join(parts[: hidden[-1] if hidden else None]) or "/"


def check(instance: Instance, path: str) -> None:
    """Raise if `path` cannot be guarded."""
    for folder in (instance.root, instance.state, instance.runtime):
        if within(path, folder) or within(folder, path):
            raise invalid(f"{path} overlaps {folder}, which is CortexFS's own", "name other files")
    if ".git" in path.split("/"):
        raise invalid(f"{path} is git's own", "name files of the working tree")
    if "\n" in path:
        raise invalid(f"{path!r} has a newline in its name", "rename it")
    if re.search("[\ud800-\udfff]", path if os.path.isdir(path) else os.path.dirname(path)):
        raise invalid(f"{path!r} is in a folder whose name is not UTF-8", "rename the folder")


def walk(rule: str) -> Iterator[tuple[str, list[str]]]:
    """Yield each folder under a rule, with the files in it that are worth guarding."""
    if is_folder(rule):
        for folder, subfolders, names in os.walk(rule):
            names += [name for name in subfolders if os.path.islink(f"{folder}/{name}")]
            subfolders[:] = [
                sub for sub in subfolders if sub not in _SKIPPED and is_plain_path(sub)
            ]
            wanted = (name for name in set(names) - _SKIPPED if not _TEMPORARY.fullmatch(name))
            yield folder, [f"{folder}/{name}" for name in sorted(wanted)]


def members(rule: str) -> list[str]:
    """Return the files that a rule covers now. The list stops at MAX_FILES + 1."""
    if not is_folder(rule):
        return [rule] if os.path.lexists(rule) else []
    found: list[str] = []
    for _, paths in walk(rule):
        found += paths
        if len(found) > MAX_FILES:
            break
    return found[: MAX_FILES + 1]


def well_known_paths(root: str) -> list[str]:
    """Return the well-known instruction and settings files that exist in a project."""
    paths = (f"{root}/{name}" for name in USUAL)
    return [absolute(path) for path in paths if os.path.lexists(path)]


def export_rules(rules: Iterable[str], root: str) -> str:
    """Return a project's rules as JSON, with relative paths."""
    names = [os.path.relpath(rule, root) for rule in rules if within(rule, root)]
    return json.dumps({"version": 1, "guard": names}, indent=2) + "\n"


def import_rules(data: bytes, root: str) -> list[str]:
    """Parse exported rules, and return them as paths in the project at `root`."""
    remedy = "make one with: ctx guard export"
    try:
        document = json.loads(decode(data))
    except (ValueError, RecursionError) as error:
        raise invalid(f"the rules are not JSON: {error}", remedy) from None
    names = document.get("guard") if isinstance(document, dict) else None
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise invalid('the rules have no "guard" list of paths', remedy)
    if document.get("version", 1) != 1:
        raise invalid(f"rules of version {document['version']!r} are unknown", "upgrade CortexFS")
    paths = []
    for name in names:
        if not name or re.search("[\0\ud800-\udc7f\udd00-\udfff]", name):
            raise invalid(f"the rule {name!r} is not a path", "remove it")
        path = absolute(os.path.join(root, name))
        if os.path.isabs(name) or not within(path, root):
            cause = f"the rule {name!r} is absolute, or leads out of the project"
            raise CtxError("EINVAL", cause, "remove it; nothing was imported")
        paths.append(path)
    return paths
