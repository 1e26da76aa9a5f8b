"""Read and write users' text files, whatever their encoding, line endings and names."""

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
from cortexfs.abi.text import BOM, detect_encoding
from cortexfs.host import files
from cortexfs.tools.function import ToolError
from cortexfs.tools.protocol import in_sandbox

# The encoding of a larger file is detected from its start, so that memory use stays bounded.
DETECT_BYTES = 16 * MIB
# Line endings are counted, and a NUL is looked for, in this much of a file.
SAMPLE_BYTES = 64 * KIB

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


@dataclass(frozen=True)
class TextFormat:
    """How a text file is stored: its byte order mark, its encoding and its usual line ending."""

    bom: bytes = b""
    encoding: str = "utf-8"
    newline: str = "\n"

    @property
    def note(self) -> str:
        """What a tool's result adds for a file that is not UTF-8, as detection can be wrong."""
        if self.encoding == "utf-8":
            return ""
        return f"\n[the file is not UTF-8; its encoding was detected as {self.encoding}]"

    @property
    def _errors(self) -> str:
        """The error handler under which invalid bytes survive decoding and encoding."""
        is_wide = self.encoding.startswith(("utf-16", "utf-32"))
        return "surrogatepass" if is_wide else "surrogateescape"

    def decode(self, data: bytes) -> str:
        """Decode a file for editing. Encoding a part of the text gives its length in the file."""
        with suppress(UnicodeError):
            text = data[len(self.bom) :].decode(self.encoding, self._errors)
            if len(self.bom) + len(text.encode(self.encoding, self._errors)) == len(data):
                return text
        raise ToolError(f"the file is not valid {self.encoding}; use shell.exec")

    def encode(self, text: str) -> bytes:
        """Encode text without a byte order mark."""
        try:
            return text.encode(self.encoding, self._errors)
        except UnicodeEncodeError as error:
            raise ToolError(
                f"the file is in {self.encoding}, which has no {text[error.start]!r};"
                " convert it first, with iconv"
            ) from None


def format_of(data: bytes) -> TextFormat | None:
    """Return the format of a file that starts with `data`, or None if the file is binary."""
    encoding = detect_encoding(data)
    if not encoding or "\0" in (text := data[:SAMPLE_BYTES].decode(encoding, "replace")):
        return None
    crlf = text.count("\r\n")
    endings = {"\n": text.count("\n") - crlf, "\r\n": crlf, "\r": text.count("\r") - crlf}
    bom = BOM.encode(encoding) if text.startswith(BOM) else b""
    return TextFormat(bom, encoding, max(endings, key=endings.__getitem__))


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
