"""The line syntax that control files share, and the building blocks of their parsers.

`integer`, `number`, `size` and `choice` return parsers of one value. `single`, `optional`, `many`
and `settings` turn those into parsers of a whole file.
"""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.patterns import lazy_pattern
from cortexfs.abi.text import CONVERT, one_line

T = TypeVar("T")

_COMMENT = lazy_pattern(r"(?:^|\s)#.*")
_NUMBER = lazy_pattern(r"[0-9]+\.?[0-9]*(?:[eE][+-]?[0-9]{1,2})?|\.[0-9]+")
_SIZE = lazy_pattern(r"([0-9]{1,18}(?:\.[0-9]*)?|\.[0-9]+) ?(?:([KMGT])I?)?B?", re.I | re.ASCII)
_UNITS = {"T": 1 << 40, "G": 1 << 30, "M": 1 << 20, "K": 1 << 10, "": 1}


def to_text(data: bytes) -> str:
    """Decode a control file, which must be UTF-8, and normalize its line endings."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise invalid(f"line {line} is not UTF-8", CONVERT) from None
    if "\0" in text:
        raise invalid("the text holds a NUL byte", "save it as UTF-8 text")
    # A BOM can also start a later line, where such a file was appended to another.
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n")


def uncommented(line: str) -> str:
    return _COMMENT.sub("", line).strip()


def each_line(
    text: str, parse: Callable[[str], T], strip: Callable[[str], str] = uncommented
) -> list[T]:
    """Parse every line that is not blank or a comment. An error names its line."""
    items = []
    for number, raw in enumerate(text.split("\n"), 1):
        if line := strip(raw):
            try:
                items.append(parse(line))
            except CtxError as error:
                cause = f"line {number} ({one_line(line, 80)}): {error.cause}"
                raise CtxError(error.code, cause, error.remedy) from None
    return items


def many(parse: Callable[[str], T]) -> Callable[[str], tuple[T, ...]]:
    """Return a parser for a file with one value on each line."""
    return lambda text: tuple(each_line(text, parse))


def optional(parse: Callable[[str], T]) -> Callable[[str], T | None]:
    """Return a parser for a file with at most one value."""

    def parse_file(text: str) -> T | None:
        values = each_line(text, parse)
        if len(values) > 1:
            raise invalid(f"it holds one value, not {len(values)}", "write it with > and not >>")
        return values[0] if values else None

    return parse_file


def single(parse: Callable[[str], T], empty: T) -> Callable[[str], T]:
    """Return a parser for a file with one value. A file without a value gives `empty`."""
    parse_file = optional(parse)
    return lambda text: empty if (value := parse_file(text)) is None else value


def pair(line: str) -> tuple[str, str]:
    """Split a KEY=VALUE line."""
    key, equals, value = line.partition("=")
    if not equals or not key.strip():
        raise invalid("expected KEY=VALUE", "write a name, then =, then its value")
    return key.strip(), value.strip()


def setting(line: str, keys: Mapping[str, Callable[[str], Any]]) -> tuple[str, Any]:
    """Parse a KEY=VALUE line with the parser that `keys` has for its key."""
    key, value = pair(line)
    if key not in keys:
        raise invalid(f"unknown key {key[:40]!r}", f"the keys are: {', '.join(keys)}")
    return key, keys[key](value)


def settings(**keys: Callable[[str], Any]) -> Callable[[str], dict[str, Any]]:
    """Return a parser for KEY=VALUE lines. The last line for a key wins, so >> changes it."""
    return lambda text: dict(each_line(text, lambda line: setting(line, keys)))


def integer(low: int, high: int = 10**15) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch(r"[0-9]{1,18}", text) or not low <= int(text) <= high:
            span = f"of at least {low}" if high == 10**15 else f"from {low} to {high}"
            raise invalid(f"{text[:40]!r} is not a whole number {span}", "write digits alone")
        return int(text)

    return parse


def number(low: float, high: float = 1e15) -> Callable[[str], float]:
    def parse(text: str) -> float:
        value = float(text) if _NUMBER.fullmatch(text) else math.nan
        if not low <= value <= high:
            span = f"of at least {low:g}" if high == 1e15 else f"from {low:g} to {high:g}"
            raise invalid(f"{text[:40]!r} is not a number {span}", "write it like 0.5, no unit")
        return value

    return parse


def size(low: int, high: int = 1 << 50) -> Callable[[str], int]:
    """Return a parser for bytes, such as 512M, 1.5g or 4GiB. Every unit is a power of 1024."""

    def parse(text: str) -> int:
        if not (match := _SIZE.fullmatch(text)):
            raise invalid(f"{text[:40]!r} is not a size", "write it like 512M or 1.5G")
        value = int(float(match[1]) * _UNITS[(match[2] or "").upper()])
        if not low <= value <= high:
            raise invalid(
                f"{text[:40]!r} is not a size from {format_size(low)} to {format_size(high)}",
                "" if match[2] else "a number alone counts bytes; add a unit, as in 512M or 4G",
            )
        return value

    return parse


def format_size(value: int) -> str:
    """Write bytes exactly, in the largest unit that divides them."""
    return next(f"{value // unit}{name}" for name, unit in _UNITS.items() if not value % unit)


def choice(*words: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text not in words:
            raise invalid(f"{text[:40]!r} is not one of: {', '.join(words)}")
        return text

    return parse
