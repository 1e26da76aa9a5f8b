"""Decode text files that users have saved, and make untrusted text safe to display."""

import re
from collections import Counter

from cortexfs.abi.patterns import lazy_pattern

BOM = "\ufeff"
CONVERT = "convert it from its encoding with: iconv -f ENCODING -t UTF-8"
# C0 controls except tab and newline, DEL, C1, bidirectional overrides, and undecodable bytes.
_UNSAFE = lazy_pattern("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def decode(data: bytes, errors: str = "replace") -> str:
    """Decode UTF-8 without its byte order mark. No other encoding is ever guessed.

    An invalid byte becomes U+FFFD. Text that will be written back needs `surrogateescape`.
    """
    return data.decode("utf-8-sig", errors)


def encoding_warning(data: bytes, name: str) -> str:
    """Return what to tell a user whose text is not UTF-8, or "" if it is."""
    try:
        data.decode()
    except UnicodeDecodeError:
        return f"{name} is not UTF-8, so its invalid bytes are read as U+FFFD; {CONVERT}"
    return ""


def decode_with_note(data: bytes, name: str) -> str:
    """Decode text for a model, which sees no stderr, and end it with any warning."""
    if b"\0" in data:
        return f"[{name} is not UTF-8 text; {CONVERT}]\n"
    warning = encoding_warning(data, name)
    return f"{decode(data)}\n[{warning}]\n" if warning else decode(data)


def adds_non_ascii(old: str, new: str) -> bool:
    """Whether an edit adds a character whose bytes depend on the file's encoding."""
    before, after = (Counter(re.findall(r"[^\x00-\x7f]", text)) for text in (old, new))
    return bool(after - before)


def _escape_character(match: re.Match[str]) -> str:
    point = ord(match[0])
    if 0xDC80 <= point <= 0xDCFF:
        point -= 0xDC00
    return f"\\x{point:02x}" if point < 0x100 else f"\\u{point:04x}"


def escape(text: str) -> str:
    """Escape every character that a terminal would interpret."""
    return _UNSAFE.sub(_escape_character, text.replace("\r\n", "\n"))


def escape_json(line: str) -> str:
    """Escape the same characters in a line of JSON, which keeps its value."""
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", line)


def one_line(text: str, width: int = 200) -> str:
    """Escape `text`, and shorten it to one line of at most `width` characters."""
    line = escape(" ".join(text[: width * 8].split()))
    return line if len(line) <= width and len(text) <= width * 8 else line[: width - 1] + "…"


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def age(moment: str) -> str:
    """Return how long ago an ISO 8601 time was."""
    from datetime import UTC, datetime  # Every command imports this module.

    minutes = int((datetime.now(UTC) - datetime.fromisoformat(moment)).total_seconds()) // 60
    if minutes < 60:
        return f"{minutes} min"
    return f"{minutes // 60} h" if minutes < 48 * 60 else f"{minutes // 1440} days"
