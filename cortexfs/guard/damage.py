"""Decide whether a change to a guarded file is damage or an edit. Nothing here does I/O.

A file is damaged if it is deleted or replaced by a symlink, holds only white space, is a stub, or
is no longer the valid JSON or TOML that it was. A stub is `{}`, or has under 40 characters and a
quarter of its former size, or under 400 and a tenth.
"""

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

# A file is a stub if, for one of these pairs, it has fewer characters than the first number and is
# also under that share of its old length.
_STUBS = ((40, 1 / 4), (400, 1 / 10))
_PROSE = (".md", ".mdc", ".txt", ".yaml", ".yml")


class Content(NamedTuple):
    """One version of a file: its bytes and its mode."""

    data: bytes
    """The file's bytes or, for a link, its target."""
    mode: int

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.mode)


def _reject_constant(constant: str) -> None:
    raise ValueError(constant)


def _json(text: str) -> object:
    return json.loads(text, parse_constant=_reject_constant, parse_int=float)


def _commented_json(text: str) -> object:
    return jsonc.parse(text, any_value=True).value


def _try_parse(parse: Callable[[str], object], text: str) -> object:
    """Return the table or list that `text` holds, or None if it holds neither."""
    try:
        value = parse(text)
    except (ValueError, RecursionError, CtxError):
        return None
    return value if isinstance(value, dict | list) else None


def _grammars(path: str) -> list[tuple[str, Callable[[str], object]]]:
    """Return the syntaxes that a file of this name may have, strictest first."""
    name = path.lower()
    if name.endswith(".toml"):
        return [("TOML", tomllib.loads)]
    if name.endswith(".jsonc") or (name.endswith(".json") and "/.vscode/" in name):
        return [("JSON", _commented_json)]
    return [] if name.endswith(_PROSE) else [("JSON", _json), ("JSON", _commented_json)]


def _text(content: Content) -> str:
    return decode(content.data).strip(" \t\r\n\0")


def damage(path: str, good: Content, now: Content | None) -> str:
    """Describe the damage to a file, or return "" if `now` is a valid edit of `good`."""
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
        if (old := _try_parse(parse, before)) is not None and before:
            if (new := _try_parse(parse, decode(now.data))) is None:
                return f"no longer {name}"
            if old and not new:
                return "cut to a stub"
            break
    is_stub = any(len(after) < min(limit, len(before) * share) for limit, share in _STUBS)
    return "cut to a stub" if is_stub else ""
