"""Tools that a vendor defines and the client runs, as functions for other vendors' models.

A request names such a tool only by its type, since the vendor's own models know its arguments.
"""

from typing import Any

from cortexfs.abi.messages import Function

_TEXT, _NUMBER = {"type": "string"}, {"type": "integer"}
_TEXTS, _NUMBERS = {"type": "array", "items": _TEXT}, {"type": "array", "items": _NUMBER}
_EDITS = ["view", "create", "str_replace", "insert"]
_EDIT_FIELDS = {
    **dict.fromkeys(("path", "file_text", "old_str", "new_str", "insert_text"), _TEXT),
    "insert_line": _NUMBER,
    "view_range": _NUMBERS,
}


def _schema(required: list[str], **properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": required}


def _choice(words: list[str]) -> dict[str, Any]:
    return {"type": "string", "enum": words}


# A custom tool takes free text, so to other providers it is a function of one string.
CUSTOM_SCHEMA = _schema(["input"], input=_TEXT)

_TOOLS = (
    Function(
        "bash",
        "Run a command in a shell that keeps its state, or restart that shell.",
        _schema([], command=_TEXT, restart={"type": "boolean"}),
    ),
    Function(
        "text_editor",
        "View a file or folder, create a file, replace a unique text in one, or insert lines.",
        _schema(["command", "path"], command=_choice(_EDITS), **_EDIT_FIELDS),
    ),
    Function(
        "memory",
        "Read and edit the files below /memories, which outlast this conversation.",
        _schema(
            ["command"],
            command=_choice([*_EDITS, "delete", "rename"]),
            old_path=_TEXT,
            new_path=_TEXT,
            **_EDIT_FIELDS,
        ),
    ),
    Function(
        "local_shell",
        "Run a program. `command` is its name, followed by its arguments.",
        _schema(["command"], command=_TEXTS, working_directory=_TEXT, timeout_ms=_NUMBER),
    ),
    Function(
        "shell",
        "Run shell commands, in order.",
        _schema(["commands"], commands=_TEXTS, timeout_ms=_NUMBER),
    ),
    Function(
        "apply_patch",
        "Create, update or delete a file. Each line of `diff` starts with +, - or a space,"
        " and a line @@ starts each change of an update.",
        _schema(
            ["type", "path"],
            type=_choice(["create_file", "update_file", "delete_file"]),
            path=_TEXT,
            diff=_TEXT,
        ),
    ),
)
DEFINED_TOOLS = {tool.name: tool for tool in _TOOLS}
