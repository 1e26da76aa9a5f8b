"""What counts as damage. Pure: two contents in, a verdict out."""

import json
import stat
import tomllib
from collections.abc import Callable
from typing import NamedTuple

from cortexfs.abi import jsonc
from cortexfs.abi.errors import CtxError
from cortexfs.abi.text import decode

DELETED, LINKED = "deleted", "replaced by a link"
REMOVALS = (DELETED, LINKED)

# A stub is under so many characters, and also under such a share of what it replaced.
_STUBS = ((40, 1 / 4), (400, 1 / 10))
_PROSE = (".md", ".mdc", ".txt", ".yaml", ".yml")


class Content(NamedTuple):
    data: bytes
    """For a link, its target."""
    mode: int

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.mode)


def _refuse(constant: str) -> None:
    raise ValueError(constant)


def _json(text: str) -> object:
    return json.loads(text, parse_constant=_refuse, parse_int=float)


def _commented_json(text: str) -> object:
    return jsonc.parse(text, any_value=True).value


def _parsed(parse: Callable[[str], object], text: str) -> object:
    """The table or list that `text` holds, else None."""
    try:
        value = parse(text)
    except (ValueError, RecursionError, CtxError):
        return None
    return value if isinstance(value, dict | list) else None


def _grammars(path: str) -> list[tuple[str, Callable[[str], object]]]:
    """Those that a file of this name may be in, strictest first."""
    name = path.lower()
    if name.endswith(".toml"):
        return [("TOML", tomllib.loads)]
    if name.endswith(".jsonc") or (name.endswith(".json") and "/.vscode/" in name):
        return [("JSON", _commented_json)]
    return [] if name.endswith(_PROSE) else [("JSON", _json), ("JSON", _commented_json)]


def _text(content: Content) -> str:
    return decode(content.data).strip(" \t\r\n\0")


def damage(path: str, good: Content, now: Content | None) -> str:
    """What has happened to the file, or nothing if `now` is a valid edit of `good`."""
    if now is None:
        return DELETED
    if now.is_link:
        return "" if good.is_link else LINKED
    before, after = _text(good), _text(now)
    if before and not after:
        return "emptied"
    if good.is_link:
        return ""
    for name, parse in _grammars(path):
        if (old := _parsed(parse, before)) is not None and before:
            if (new := _parsed(parse, decode(now.data))) is None:
                return f"no longer {name}"
            if old and not new:
                return "cut to a stub"
            break
    is_stub = any(len(after) < min(most, len(before) * share) for most, share in _STUBS)
    return "cut to a stub" if is_stub else ""
