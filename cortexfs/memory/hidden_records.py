"""Keep the files that an agent's `hide` lines match out of what memory gives that agent.

All agents of a user share one index, so the files are left out when it is read.

A `hide` line with a slash is relative to a source folder, and also to the workspace if the source
lies in it.
"""

import json
import os
import sqlite3
from collections.abc import Iterable
from functools import cache

from cortexfs.abi.ignore import compile_rules, name_filter
from cortexfs.abi.names import is_name
from cortexfs.abi.paths import within
from cortexfs.memory.scope import IndexedFolder, MemoryScope

_MAX_REMEMBERED = 64
_remembered: dict[object, list[int]] = {}


def _hide_lists(scope: MemoryScope) -> tuple[str, ...]:
    """Return the `hide` file of the scope's agent, and those of its ancestors."""
    # The user's own commands hide nothing, and do without these.
    from cortexfs.abi.controls import AgentFile
    from cortexfs.client.objects import Object

    lists: dict[str, str] = {}
    name = scope.agent
    while is_name(name) and name not in lists:
        agent = Object("agent", f"{scope.instance.root}/agent/{name}")
        if not agent.exists():
            break
        lists[name] = "\n".join(agent.read(AgentFile.hide))
        name = agent.read(AgentFile.parent)
    return tuple(dict.fromkeys(lists.values()))


def _hidden_keys(
    files: Iterable[tuple[int, bytes]], lists: tuple[str, ...], prefixes: list[str]
) -> list[int]:
    """Return the keys of the hidden files. Their paths are tried below each of the `prefixes`."""
    rule_lists = [compile_rules(text) for text in lists]
    may_match = cache(name_filter(rule for rules in rule_lists for rule in rules.rules))
    return [
        key
        for key, path in files
        for relative in (prefix + os.fsdecode(path) for prefix in prefixes)
        if any(map(may_match, relative.split("/")))
        and any(rules.ignoring_rule(relative) for rules in rule_lists)
    ]


def leave_out(db: sqlite3.Connection, scope: MemoryScope, trees: list[IndexedFolder]) -> None:
    """Make the connection's `file` table lack the hidden files. It cannot be written afterwards."""
    outside = [tree for tree in trees if tree.origin in ("source", "repo")]
    if not (outside and scope.agent) or not (lists := _hide_lists(scope)):
        return
    of_tree = "FROM file WHERE tree = (SELECT key FROM tree WHERE name = ?)"
    hidden: list[int] = []
    for tree in outside:
        prefixes = [""]
        if within(tree.folder, scope.directory or "/dev/null") and tree.folder != scope.directory:
            prefixes.append(os.path.relpath(tree.folder, scope.directory) + "/")
        # Within a generation, each new file gets a higher key.
        name, newest = json.dumps(tree), f"SELECT max(key), (SELECT id FROM generation) {of_tree}"
        version = name, db.execute(newest, (name,)).fetchone(), lists, *prefixes
        if (found := _remembered.get(version)) is None:
            found = _hidden_keys(
                db.execute(f"SELECT key, path {of_tree}", (name,)), lists, prefixes
            )
            if len(_remembered) >= _MAX_REMEMBERED:
                _remembered.clear()
            _remembered[version] = found
        hidden += found
    if hidden:
        keys = ",".join(map(str, hidden))
        db.execute(f"CREATE TEMP VIEW file AS SELECT * FROM main.file WHERE key NOT IN ({keys})")
