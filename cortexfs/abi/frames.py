"""Parse and write JSON. Parsing limits the nesting depth, and its errors name the input."""

import re
from itertools import accumulate
from typing import Any, TypeVar

import msgspec

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.limits import JSON_DEPTH
from cortexfs.abi.patterns import lazy_pattern

T = TypeVar("T")

_ESCAPE = lazy_pattern(rb"\\.", re.DOTALL)
_IRRELEVANT_BYTES = bytes(set(range(256)) - set(b'[]{}"'))
_DEPTH_CHANGE = dict.fromkeys(b"[{", 1) | dict.fromkeys(b"]}", -1)


def _is_too_deep(data: bytes) -> bool:
    if data.count(b"[") + data.count(b"{") <= JSON_DEPTH:
        return False
    # Once escapes are removed, every second piece between quotes is outside the strings.
    brackets = b"".join(_ESCAPE.sub(b"", data).translate(None, _IRRELEVANT_BYTES).split(b'"')[::2])
    return any(map(JSON_DEPTH.__lt__, accumulate(map(_DEPTH_CHANGE.__getitem__, brackets))))


def parse(data: bytes | str, what: str) -> Any:
    """Parse untrusted JSON. `what` names the input in an error message."""
    if isinstance(data, str):
        data = data.encode("utf-8", "surrogateescape")
    data = data.removeprefix(b"\xef\xbb\xbf")
    if _is_too_deep(data):
        raise CtxError("EMSGSIZE", f"{what} is nested deeper than the limit of {JSON_DEPTH}")
    try:
        return msgspec.json.decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        reason = str(error).removeprefix("JSON is malformed: ")
        raise invalid(f"{what} is not valid JSON: {reason}") from None


def parse_object(data: bytes | str, what: str) -> dict[str, Any]:
    value = parse(data, what)
    if not isinstance(value, dict):
        raise invalid(f"{what} must be a JSON object")
    return value


def convert(value: Any, shape: type[T], what: str) -> T:
    """Validate a parsed value against a type, and return it as that type."""
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise invalid(f"{what} is not valid: {error}") from None


def line(value: Any) -> bytes:
    """Encode a value as one line of JSON, with its newline."""
    return msgspec.json.encode(value) + b"\n"


def dumps(value: Any) -> str:
    return msgspec.json.encode(value).decode()
