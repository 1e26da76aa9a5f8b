"""Read and write users' text files, whatever their line endings and names.

A file is UTF-8 unless the caller names its encoding. Nothing is guessed: invalid bytes are
reported, are read as U+FFFD, and survive an edit.

`fs.write` looks for invalid bytes only in the first 16 MiB of the old file. `fs.read` and
`fs.search` add that note only for a model, so that a script can pipe their output. `fs.write` and
`fs.replace` return only a report, which always has the note.
"""

import codecs
import errno
import os
import re
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import BinaryIO

from cortexfs.abi.limits import KIB, MIB, RESULT_BYTES, STORED_RESULT_BYTES
from cortexfs.abi.text import BOM
from cortexfs.host import files
from cortexfs.tools.function import ToolError
from cortexfs.tools.protocol import ORIGIN, in_sandbox

# Only this much of a file is checked for invalid bytes, so that memory use stays bounded.
CHECKED_BYTES = 16 * MIB
# Line endings are counted, and a NUL is looked for, in this much of a file.
SAMPLE_BYTES = 64 * KIB

ENCODING_HELP = 'Only for a file that is not UTF-8, such as "cp1252".'
NAME_ENCODING = 'name its encoding, such as encoding "cp1252", "shift_jis" or "utf-16"'

_ESCAPED_BYTE = re.compile(rb"\\x([0-9a-f]{2})")
_RANGE = re.compile(r"\s*(\d{0,12})\s*(?:([-:,–]|\.\.)\s*(\d{0,12}))?\s*")
_UNSHOWABLE = re.compile("[\x00-\x1f\x7f\udc80-\udcff]")


def escape_name(name: str) -> str:
    """Return a file name as one line of valid text. `real_path` converts it back."""
    return _UNSHOWABLE.sub(lambda match: f"\\x{ord(match[0]) & 0xFF:02x}", name)


def real_path(path: str) -> str:
    """Return the path that an argument means, undoing `escape_name` and expanding ~."""
    if not path or "\0" in path:
        raise ToolError("the path is empty or holds a NUL")
    if not os.path.lexists(path):
        raw = _ESCAPED_BYTE.sub(lambda match: bytes([int(match[1], 16)]), os.fsencode(path))
        if b"\0" not in raw and os.path.lexists(raw):
            return os.fsdecode(raw)
        return os.path.expanduser(path)
    return path


def line_span(lines: str) -> tuple[int, int]:
    """Parse a range such as "10-40" into its first and last line."""
    match = _RANGE.fullmatch(lines)
    if match:
        first = max(1, int(match[1] or 1))
        last = int(match[3] or sys.maxsize) if match[2] or not match[1] else first
        if first <= last:
            return first, last
    raise ToolError(f'lines must look like "10-40", "10-" or "10", not {lines[:40]!r}')


def max_result_bytes() -> int:
    """Return the bytes that a result may take, leaving space for notes at its end."""
    return (RESULT_BYTES if in_sandbox() else STORED_RESULT_BYTES) - 256


@contextmanager
def open_regular(path: str) -> Iterator[BinaryIO]:
    """Open a regular file for reading. A pipe or a device could block, or never end."""
    fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    mode = os.fstat(fd).st_mode
    if not stat.S_ISREG(mode):
        os.close(fd)
        what = "a directory; use fs.list" if stat.S_ISDIR(mode) else "not a regular file"
        raise ToolError(f"{escape_name(path)} is {what}")
    with open(fd, "rb") as file:
        yield file


def codec_name(encoding: str) -> str:
    """Return Python's name for the encoding that a caller has named, or for UTF-8."""
    try:
        name = codecs.lookup(encoding.strip() or "utf-8").name
        b"\xff".decode(name, "replace")  # Some codecs are not for text, or not for files.
    except (LookupError, ValueError):
        raise ToolError(f"{encoding[:40]!r} is not a known encoding; {NAME_ENCODING}") from None
    return name


def with_note(text: str, note: str) -> str:
    """Add a note to a model's result. Others may pipe theirs, and get the note on stderr."""
    if ORIGIN.get() == "model":
        return text + note
    if note:
        print(note.strip(), file=sys.stderr)
    return text


@dataclass(frozen=True)
class TextFormat:
    """How a text file is stored."""

    encoding: str
    """A codec that neither adds nor drops a byte order mark."""
    has_bom: bool
    newline: str
    is_valid: bool
    is_binary: bool
    is_named: bool
    """Whether the caller has named the encoding."""

    @property
    def note(self) -> str:
        """What a tool says of a file with invalid bytes."""
        if self.is_valid:
            return ""
        if self.is_named:
            return f"\n[the file has bytes that are not valid {self.encoding}]"
        return f"\n[the file is not UTF-8; {NAME_ENCODING}]"

    @property
    def _is_wide(self) -> bool:
        return self.encoding.startswith(("utf-16", "utf-32"))

    @property
    def reading_codec(self) -> str:
        """The codec that leaves out the byte order mark."""
        if self.has_bom and self._is_wide:
            return self.encoding[:-3]
        return "utf-8-sig" if self.encoding == "utf-8" else self.encoding

    @property
    def _errors(self) -> str:
        """The error handler under which invalid bytes survive decoding and encoding."""
        return "surrogatepass" if self._is_wide else "surrogateescape"

    def read(self, data: bytes) -> str:
        """Decode a file for reading."""
        return data.decode(self.reading_codec, "replace")

    def decode(self, data: bytes) -> str:
        """Decode a file for editing. Encoding a part of the text gives its length in the file."""
        with suppress(UnicodeError):
            text = data.decode(self.encoding, self._errors)
            if len(text.encode(self.encoding, self._errors)) == len(data):
                return text
        raise ToolError(f"the file is not valid {self.encoding}; use shell.exec")

    def encode(self, text: str) -> bytes:
        try:
            return text.encode(self.encoding, self._errors)
        except UnicodeEncodeError as error:
            raise ToolError(
                f"the file is in {self.encoding}, which has no {text[error.start]!r};"
                " convert it first, with iconv"
            ) from None


def _is_valid(data: bytes, codec: str) -> bool:
    try:
        # The start of a larger file may end inside a character.
        codecs.getincrementaldecoder(codec)().decode(data, len(data) != CHECKED_BYTES)
    except UnicodeError:
        return False
    return True


def format_of(data: bytes, encoding: str = "") -> TextFormat:
    """Return the format of a file that starts with `data`, in the named encoding or UTF-8."""
    codec = codec_name(encoding).removesuffix("-sig")
    if codec in ("utf-16", "utf-32"):  # These names leave the byte order to the file's mark.
        codec += "-be" if data.startswith(BOM.encode(f"{codec}-be")) else "-le"
    sample = data[:SAMPLE_BYTES].decode(codec, "replace")
    crlf = sample.count("\r\n")
    endings = {"\n": sample.count("\n") - crlf, "\r\n": crlf, "\r": sample.count("\r") - crlf}
    return TextFormat(
        codec,
        has_bom=sample.startswith(BOM),
        newline=max(endings, key=endings.__getitem__),
        is_valid=_is_valid(data, codec),
        is_binary="\0" in sample,
        is_named=bool(encoding.strip()),
    )


def text_format_of(data: bytes, encoding: str, name: str) -> TextFormat:
    """Return the format of a text file, or raise if the file is binary."""
    text_format = format_of(data, encoding)
    if text_format.is_binary:
        raise ToolError(
            f"{name} is binary, or is not {encoding.strip() or 'UTF-8'}; use a program on it,"
            f" or if it is text, {NAME_ENCODING}"
        )
    return text_format


def save(path: str, data: bytes) -> None:
    """Write a whole file, keeping its mode, its owner, its hard links and any symlink to it."""
    try:
        old = os.stat(path)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        with open(path, "wb") as file:
            file.write(data)
        return
    os.close(os.open(path, os.O_WRONLY))  # A rename would bypass a read-only file's mode.
    if old.st_nlink == 1:
        try:
            mode, owner = stat.S_IMODE(old.st_mode), (old.st_uid, old.st_gid)
            files.replace(os.path.realpath(path), data, durable=False, mode=mode, owner=owner)
            return
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
    with open(path, "r+b") as file:
        files.overwrite(file, data)


def cut_line_note(number: int, missing: int) -> str:
    return f'[line {number} is cut here, before {missing} more characters; see lines "{number}"]'


def cut_line_in(text: str) -> str:
    """Return the first `cut_line_note` in a text, or ""."""
    found = re.search(
        r'\[line (\d+) is cut here, before \d+ more characters; see lines "\1"\]', text
    )
    return found[0] if found else ""
