"""Files as people really have them: any encoding, any line ending, any name."""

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

from cortexfs.abi.limits import KEPT_RESULT_BYTES, RESULT_BYTES
from cortexfs.abi.text import split_bom
from cortexfs.tools.function import ToolError
from cortexfs.tools.protocol import in_sandbox

SAMPLE_BYTES = 64 * 1024

_ESCAPED_BYTE = re.compile(rb"\\x([0-9a-f]{2})")
_RANGE = re.compile(r"\s*(\d{0,12})\s*(?:([-:,–]|\.\.)\s*(\d{0,12}))?\s*")
_UNSHOWABLE = re.compile("[\x00-\x1f\x7f\udc80-\udcff]")


def shown(name: str) -> str:
    """A file name on one line of valid text. `real_path` reads it back."""
    return _UNSHOWABLE.sub(lambda match: f"\\x{ord(match[0]) & 0xFF:02x}", name)


def real_path(path: str) -> str:
    if not path or "\0" in path:
        raise ToolError("the path is empty or holds a NUL")
    if not os.path.lexists(path):
        raw = _ESCAPED_BYTE.sub(lambda match: bytes([int(match[1], 16)]), os.fsencode(path))
        if b"\0" not in raw and os.path.lexists(raw):
            return os.fsdecode(raw)
        return os.path.expanduser(path)
    return path


def line_span(lines: str) -> tuple[int, int]:
    match = _RANGE.fullmatch(lines)
    if match:
        first = max(1, int(match[1] or 1))
        last = int(match[3] or sys.maxsize) if match[2] or not match[1] else first
        if first <= last:
            return first, last
    raise ToolError(f'lines must look like "10-40", "10-" or "10", not {lines[:40]!r}')


def result_room() -> int:
    """The bytes that a result may take, less room for a note on a cut."""
    return (RESULT_BYTES if in_sandbox() else KEPT_RESULT_BYTES) - 256


@contextmanager
def open_regular(path: str) -> Iterator[BinaryIO]:
    """Open for reading. A pipe or a device would hang the call, or never end."""
    fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    mode = os.fstat(fd).st_mode
    if not stat.S_ISREG(mode):
        os.close(fd)
        what = "a directory; use fs.list" if stat.S_ISDIR(mode) else "not a regular file"
        raise ToolError(f"{shown(path)} is {what}")
    with open(fd, "rb") as file:
        yield file


@dataclass(frozen=True)
class TextFormat:
    """How a text file is stored."""

    bom: bytes = b""
    encoding: str = "utf-8"
    newline: str = "\n"

    @property
    def errors(self) -> str:
        """The handler under which every byte survives decoding and encoding."""
        return "surrogateescape" if self.encoding in ("utf-8", "cp1252") else "surrogatepass"

    def decode(self, data: bytes) -> str:
        try:
            return data[len(self.bom) :].decode(self.encoding, self.errors)
        except UnicodeDecodeError:
            raise ToolError(f"the file is not valid {self.encoding}; use shell.exec") from None

    def encode(self, text: str) -> bytes:
        try:
            return self.bom + text.encode(self.encoding, self.errors)
        except UnicodeEncodeError as error:
            raise ToolError(
                f"the file is in {self.encoding}, which has no {text[error.start]!r};"
                " convert it first, with iconv"
            ) from None


def format_of(sample: bytes) -> TextFormat | None:
    """The form of a file that starts with `sample`; None if it is binary."""
    bom, encoding = split_bom(sample)
    if not bom and b"\0" in sample:
        pairs = len(sample) // 2
        zeros = {"utf-16-be": sample[0::2].count(0), "utf-16-le": sample[1::2].count(0)}
        encoding = max(zeros, key=zeros.__getitem__)
        if pairs < 2 or zeros[encoding] < 0.9 * pairs or min(zeros.values()):
            return None
    text = codecs.getincrementaldecoder(encoding)("replace").decode(sample[len(bom) :])
    # Text with good UTF-8 in it is UTF-8 with a flaw. Otherwise Western Windows text is the best
    # guess, and the one under which any other legacy encoding keeps its bytes too.
    if encoding == "utf-8" and not bom and not sample.isascii():
        good = sum(char > "\x7f" and char != "\ufffd" for char in text)
        broken = "\ufffd" in text.replace("\ufffd", "", sample.count("\ufffd".encode()))
        if (broken and good < text.count("\ufffd")) or text.isascii():
            encoding = "cp1252"
    crlf = text.count("\r\n")
    endings = {"\n": text.count("\n") - crlf, "\r\n": crlf, "\r": text.count("\r") - crlf}
    return TextFormat(bom, encoding, max(endings, key=endings.__getitem__))


def _overwrite(path: str, data: bytes) -> None:
    with open(path, "r+b") as file:
        # Claim the room first, so that a full disk stops us before any old byte is gone.
        _reserve(file.fileno(), len(data))
        file.write(data)
        file.truncate()


def _reserve(fd: int, size: int) -> None:
    before = os.fstat(fd).st_size
    try:
        os.posix_fallocate(fd, 0, size)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            os.ftruncate(fd, before)
            raise


def _replace(path: str, data: bytes, old: os.stat_result) -> None:
    temporary = f"{os.path.dirname(path)}/.ctx-{os.urandom(6).hex()}"
    try:
        with open(temporary, "xb") as file:
            os.fchown(file.fileno(), old.st_uid, old.st_gid)
            os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
            file.write(data)
        os.replace(temporary, path)
    finally:
        with suppress(OSError):
            os.unlink(temporary)


def save(path: str, data: bytes) -> None:
    """Write a file whole, keeping its mode, its owner, its hard links and any link to it."""
    try:
        old = os.stat(path)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        with open(path, "wb") as file:
            file.write(data)
        return
    os.close(os.open(path, os.O_WRONLY))  # A rename would go round a read-only file's mode.
    if old.st_nlink == 1:
        try:
            _replace(os.path.realpath(path), data, old)
            return
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
    _overwrite(path, data)
