"""The tool shell's own commands, the same for a model and the user. They run no tool's code."""

from collections.abc import Callable
from typing import Any

import msgspec

from cortexfs.abi import frames
from cortexfs.abi.controls import ToolFile
from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.limits import MIB
from cortexfs.abi.runtime_status import WorkerStatus
from cortexfs.abi.text import one_line
from cortexfs.tools.arguments import describe, is_json
from cortexfs.tools.catalog import ToolObject
from cortexfs.tools.loaded import LoadedTools

BUILTINS = {
    "tools": ("[-l] [--json]", "list the tools"),
    "which": ("TOOL", "print its path"),
    "help": ("[TOOL]", "print its usage"),
    "load": ("TOOL", "give its description and schema, and keep it loaded"),
    "unload": ("TOOL", "forget it, and end its worker"),
    "pin": ("TOOL", "load it, and never evict it or its worker"),
    "unpin": ("TOOL", "let it be evicted again"),
    "loads": ("[--json]", "list what is loaded, pinned and resident"),
}
# No tool can be reached by these names.
RESERVED = (*BUILTINS, "tsh", "exit", "quit", "cd")

HELP = "\n".join(
    f"  {f'{name} {takes}':<22}{does}"
    for name, (takes, does) in (
        BUILTINS | {"TOOL": ("[INPUT]", "run it, on JSON, on values in order, or on FIELD=VALUE")}
    ).items()
)


def _usage(name: str) -> CtxError:
    return invalid(f"usage: {name} {BUILTINS[name][0]}", 'as JSON, a TOOL is {"name": TOOL}')


def parse_words(name: str, words: list[str]) -> dict[str, Any]:
    if len(words) == 1 and is_json(words[0]):
        return frames.parse_object(words[0], "the input")
    flags = {"-l": "long", "--json": "json"}
    names = [word for word in words if word not in flags]
    if len(names) > ("TOOL" in BUILTINS[name][0]):
        raise _usage(name)
    given: dict[str, Any] = {flags[word]: True for word in words if word in flags}
    return given | {"name": names[0]} if names else given


def _table(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _describe_briefly(tool: ToolObject) -> dict[str, Any]:
    return {"name": tool.name, "description": tool.read(ToolFile.description)}


class Builtins(msgspec.Struct):
    """Runs one built-in command, on what its caller supplies: a session, or the user's `tsh`."""

    tools: Callable[[], list[ToolObject]]
    find: Callable[[str], ToolObject]
    """Raises for a tool that is missing or denied."""
    path_of: Callable[[ToolObject], str]
    """Returns a tool's path as the caller sees it."""
    loaded: LoadedTools
    workers: list[WorkerStatus]
    evict: Callable[[str], None]

    def run(self, builtin: str, given: dict[str, Any]) -> str:
        name = given.get("name", given.get("tool"))
        if builtin == "tools":
            return self._tools(given)
        if builtin == "loads":
            return self._loads(given)
        if builtin == "help" and (not name or str(name) in BUILTINS):
            return HELP
        if not isinstance(name, str):
            raise _usage(builtin)
        # A tool that has since been removed or denied must still be easy to unload.
        held = name in (*self.loaded.pinned, *self.loaded.state.loaded)
        if builtin == "unpin":
            self.loaded.unpin(name := name if held else self.find(name).name)
            return f"{name} is not pinned"
        if builtin == "unload":
            self.loaded.unload(name := name if held else self.find(name).name)
            self.evict(name)
            return f"{name} is not loaded"
        tool = self.find(name)
        if builtin in ("which", "help"):
            return self.path_of(tool) if builtin == "which" else describe(tool)
        fields = _describe_briefly(tool) | {"schema": tool.read(ToolFile.schema)}
        left = (self.loaded.pin if builtin == "pin" else self.loaded.load)(tool.name)
        return frames.dumps(fields | {"unloaded": left} if left else fields)

    def _tools(self, given: dict[str, Any]) -> str:
        if not (given.get("json") or given.get("long")):
            return "\n".join(tool.name for tool in self.tools())
        rows: list[dict[str, Any]] = []
        for tool in self.tools():
            try:
                fields = _describe_briefly(tool) | {"cap": tool.read(ToolFile.cap)}
            except (CtxError, OSError) as error:
                fields = {"name": tool.name, "description": f"unreadable: {error}", "cap": ()}
            rows.append(fields | {"path": self.path_of(tool)})
        if given.get("json"):
            return frames.dumps(rows)
        return _table(
            [[r["name"], ",".join(r["cap"]) or "-", one_line(r["description"], 100)] for r in rows]
        )

    def _loads(self, given: dict[str, Any]) -> str:
        pinned, loaded = self.loaded.pinned, self.loaded.state.loaded
        rows: list[dict[str, Any]] = []
        for name in dict.fromkeys([*pinned, *loaded, *(worker.tool for worker in self.workers)]):
            sizes = [worker.bytes for worker in self.workers if worker.tool == name]
            state = "pinned" if name in pinned else "loaded" if name in loaded else "cached"
            rows.append({"name": name, "state": state, "workers": len(sizes), "bytes": sum(sizes)})
        if given.get("json"):
            return frames.dumps(rows)
        lines = []
        for row in rows:
            resident = f"resident, {row['bytes'] / MIB:.1f} MiB" if row["workers"] else ""
            lines.append([one_line(row["name"]), row["state"], resident])
        return _table(lines) or "nothing is loaded"
