"""Turning a command line into a tool's input, and its schema into a usage text."""

import shlex
from typing import Any

from cortexfs.abi import frames
from cortexfs.abi.controls import ToolFile
from cortexfs.abi.errors import CtxError, invalid
from cortexfs.tools.catalog import ToolObject
from cortexfs.tools.protocol import SHELLS


def _fields(tool: ToolObject) -> dict[str, dict[str, Any]]:
    fields = tool.read(ToolFile.schema).get("properties")
    pairs = fields.items() if isinstance(fields, dict) else ()
    return {name: field if isinstance(field, dict) else {} for name, field in pairs}


def describe(tool: ToolObject) -> str:
    required = tool.read(ToolFile.schema).get("required")
    lines = [f"usage: {tool.name} [--json] [JSON | VALUE... | FIELD=VALUE...]", ""]
    lines += [tool.read(ToolFile.description), ""]
    for name, field in _fields(tool).items():
        need = "required" if isinstance(required, list) and name in required else "optional"
        if "default" in field:
            need = f"default {frames.dumps(field['default'])}"
        kind = " | ".join(map(str, field["enum"])) if "enum" in field else field.get("type", "any")
        lines.append(f"  {name}: {kind}, {need}. {field.get('description', '')}")
    return "\n".join(line.rstrip() for line in lines).rstrip()


def is_json(text: str) -> bool:
    """Whether the text starts like a JSON object. `{ a; b; }` does not: it is a shell command."""
    text = text.strip()
    return text.startswith("{") and text[1:].lstrip()[:1] in ('"', "}", "")


def _value(field: dict[str, Any], text: str) -> Any:
    """Parse one value. What is not JSON stays text, so that the schema's check can report it."""
    kind = field.get("type")
    if kind == "string" or (isinstance(kind, list) and "string" in kind):
        return text
    try:
        return frames.parse(text, "the value")
    except CtxError:
        return text


def parse_input(tool: ToolObject, words: list[str]) -> dict[str, Any]:
    """Parse one JSON object, or values in the order of the schema's fields, or FIELD=VALUE."""
    braced = len(words) == 1 and tool.name not in SHELLS and words[0].lstrip().startswith("{")
    if braced or (len(words) == 1 and is_json(words[0])):
        return frames.parse_object(words[0], "the input")
    fields = _fields(tool)
    given: dict[str, Any] = {}
    plain = []
    for word in words:
        name, equals, value = word.partition("=")
        if equals and (name in fields or not fields):
            given[name] = _value(fields.get(name, {}), value)
        else:
            plain.append(word)
    if tool.name in SHELLS and len(plain) > 1:
        plain = [shlex.join(plain)]
    for name in [name for name in fields if name not in given]:
        if plain and fields[name].get("type") == "array" and not plain[0].startswith("["):
            items = fields[name].get("items")
            given[name] = [_value(items if isinstance(items, dict) else {}, word) for word in plain]
            plain = []
        elif plain:
            given[name] = _value(fields[name], plain.pop(0))
    if plain:
        takes = ", ".join(fields) or "JSON, or FIELD=VALUE"
        raise invalid(f"too many arguments for {tool.name}", f"it takes: {takes}")
    return given
