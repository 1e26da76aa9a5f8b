"""The files that make git, an editor or a coding agent run commands without being asked to."""

import os
import re
from collections.abc import Iterator

from cortexfs.abi.patterns import lazy_pattern

_LEFTHOOK = [
    f"{dot}lefthook{local}.{ending}"
    for dot in ("", ".")
    for local in ("", "-local")
    for ending in ("yml", "yaml", "toml", "json", "jsonc")
]
_HUSKY = [f".huskyrc{ending}" for ending in ("", ".json", ".js", ".cjs", ".yml", ".yaml")]
_LINT_STAGED = [
    f".lintstagedrc{end}" for end in ("", ".json", ".js", ".cjs", ".mjs", ".yml", ".yaml")
]
_WHOLE = (
    *(".husky", ".githooks", ".lefthook", ".lefthook-local", *_LEFTHOOK, *_HUSKY, *_LINT_STAGED),
    *("lint-staged.config.js", "lint-staged.config.mjs", "lint-staged.config.cjs"),
    *(".pre-commit-config.yaml", ".pre-commit-config.yml", "prek.toml", ".overcommit.yml"),
    *(".simple-git-hooks.json", ".simple-git-hooks.js", ".simple-git-hooks.cjs"),
    *(".envrc", ".envrc.local", "mise.toml", ".mise.toml", "mise.local.toml", ".mise.local.toml"),
    *(".exrc", ".nvim.lua", ".nvimrc", ".lazy.lua", ".dir-locals.el", ".helix", ".zed"),
    *(".devcontainer.json", ".mcp.json", ".codex", ".cursor", ".aider.conf.yml"),
    *("opencode.json", "opencode.jsonc"),
)

# By the name of an entry in any folder: the entries in it that count, or none if all of it does.
PLACES: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(_WHOLE, ()),
    ".vscode": ("tasks.json", "settings.json", "launch.json", "mcp.json"),
    ".idea": ("workspace.xml", "watcherTasks.xml", "startup.xml", "runConfigurations", "tools"),
    ".devcontainer": ("devcontainer.json",),
    ".claude": ("settings.json", "settings.local.json", "hooks"),
    ".opencode": ("opencode.json", "opencode.jsonc", "plugin", "plugins", "tool", "tools"),
    ".gemini": ("settings.json", "hooks"),
    ".ctx": ("project.toml",),
    ".qwen": ("settings.json",),
    ".windsurf": ("hooks.json",),
    ".kiro": ("hooks", "settings"),
    ".roo": ("mcp.json",),
    ".clinerules": ("hooks",),
    ".continue": ("mcpServers",),
    ".github": ("hooks",),
    ".config": tuple(name for name in (*_LEFTHOOK, "mise.toml") if not name.startswith(".")),
}

_INCLUDE = lazy_pattern(r"include(?:if\..*)?\.path", re.DOTALL)


def is_autorun(relative: str) -> bool:
    """Whether a path is, or lies in, one of the `PLACES`."""
    names = relative.split("/")
    for name, inner in zip(names, [*names[1:], ""], strict=True):
        if name in PLACES and (not PLACES[name] or inner in PLACES[name]):
            return True
    return False


def named_by_git(listing: bytes, work_tree: str, home: str) -> Iterator[str]:
    """Yield the files and folders that git's settings come from, or take commands from.

    `listing` is the output of `git config --list -z --show-scope --show-origin` in that work tree.
    """
    fields = os.fsdecode(listing).split("\0")
    for origin, entry in zip(fields[1::3], fields[2::3], strict=False):
        if not origin.startswith("file:"):
            continue
        file = os.path.join(work_tree, origin.removeprefix("file:"))
        key, _, value = entry.partition("\n")
        if value.startswith("~/"):
            value = home + value[1:]
        yield file
        if value and _INCLUDE.fullmatch(key):
            yield os.path.join(os.path.dirname(file), value)
        elif (value and key == "core.hookspath") or (key == "core.fsmonitor" and "/" in value):
            yield os.path.join(work_tree, value)
