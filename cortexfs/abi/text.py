"""Decode text files that users have saved, and make untrusted text safe to display."""

import codecs
import re
from contextlib import suppress

BOM = "\ufeff"
# These switch character sets with ASCII sequences, so ordinary text can be mistaken for them.
_ESCAPE_ENCODINGS = (
    "utf-7", "hz", "iso2022_jp_2", "iso2022_jp_2004", "iso2022_jp_ext", "iso2022_kr",
)  # fmt: skip
# C0 controls except tab and newline, DEL, C1, bidirectional overrides, and undecodable bytes.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def detect_encoding(data: bytes) -> str | None:
    """Return the codec that `data` is most likely written in, or None if it is binary.

    The codec decodes a byte order mark as `BOM`, so the text can be written back as it was.
    """
    # chardet takes a quarter of a second to load, and nearly all input is valid UTF-8. So is
    # ASCII text in UTF-16, and therefore anything with a NUL is left to chardet.
    with suppress(UnicodeDecodeError):
        if "\0" not in data.decode():
            return "utf-8"
    import chardet

    encoding = chardet.detect(
        data,
        max_bytes=len(data),
        encoding_era=chardet.EncodingEra.MODERN_WEB | chardet.EncodingEra.LEGACY_ISO,
        exclude_encodings=_ESCAPE_ENCODINGS,
        prefer_superset=True,
        compat_names=False,
    )["encoding"]
    if encoding in ("utf-16", "utf-32"):  # These would write this machine's byte order.
        return f"{encoding}-le" if data.startswith(codecs.BOM_LE) else f"{encoding}-be"
    return encoding and encoding.removesuffix("-sig")


def decode(data: bytes) -> str:
    """Decode text for reading only: a BOM is dropped, and undecodable bytes become U+FFFD."""
    return data.decode(detect_encoding(data) or "utf-8", "replace").removeprefix(BOM)


def split_bom(data: bytes) -> tuple[bytes, str]:
    """Return the byte order mark that starts `data` and its encoding, or b"" and UTF-8."""
    encoding = detect_encoding(data) or "utf-8"
    bom = BOM.encode(encoding, "ignore")
    return (bom, encoding) if bom and data.startswith(bom) else (b"", "utf-8")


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
