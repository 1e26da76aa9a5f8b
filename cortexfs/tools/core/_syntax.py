"""Telling a model that its edit has broken a file's syntax."""

import json
import tomllib

from cortexfs.abi.limits import MIB
from cortexfs.tools.core._textfile import TextFormat
from cortexfs.tools.protocol import ORIGIN


def _error(path: str, text: str) -> str:
    """Return where the text fails to parse, or "" if it parses or its language is unknown."""
    from cortexfs.outlines.definitions import language_of

    try:
        if path.endswith((".json", ".toml")):
            (json.loads if path.endswith(".json") else tomllib.loads)(text)
        elif (language := language_of(path, text)) not in ("", "markdown"):
            from cortexfs.outlines.source_file import SourceFile

            errors = SourceFile(path, language, text).source.errors
            return f"near line {errors[0]}" if errors else ""
    except ValueError as error:
        return str(error)
    except RecursionError:
        pass
    return ""


def syntax_note(path: str, text_format: TextFormat, before: bytes, after: bytes) -> str:
    """Return a note if the file parsed before, or is new, and does not parse now."""
    if ORIGIN.get() != "model" or max(len(before), len(after)) > MIB or not after.strip():
        return ""
    old, new = text_format.read(before), text_format.read(after)
    if not (error := _error(path, new)) or (old.strip() and _error(path, old)):
        return ""
    return f"\n[the file was saved, but now seems to have a syntax error: {error}]"
