"""A tool's output, bounded while it is read."""

import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from typing import BinaryIO

from cortexfs.abi.limits import MIB, RESULT_BYTES, STORED_RESULT_BYTES

# Leaves room for the note on the cut, and for a line that the tool adds after its output.
_MAX_BYTES = RESULT_BYTES - 1024
_HALF = _MAX_BYTES // 2
# The sandbox's /tmp is memory, so only the latest outputs stay.
_KEPT_FILES = 8


def _spill_file() -> BinaryIO:
    folder = f"{tempfile.gettempdir()}/ctx-output-{os.getuid()}"
    os.makedirs(folder, 0o700, exist_ok=True)
    names = sorted(os.listdir(folder), key=lambda name: (len(name), name))
    for name in names[: 1 - _KEPT_FILES]:
        os.unlink(f"{folder}/{name}")
    number = int(names[-1]) + 1 if names and names[-1].isdigit() else 1
    return open(f"{folder}/{number}", "xb", buffering=0)


def _text(data: bytes, *, keep_end: bool = False) -> str:
    """Decode half of a result. It is cut again, as U+FFFD is longer than the byte it replaces."""
    encoded = data.decode(errors="replace").encode()
    return (encoded[-_HALF:] if keep_end else encoded[:_HALF]).decode(errors="ignore")


class BoundedOutput:
    """Collects one call's output: its head and tail in memory, and its first 16 MiB in a file."""

    def __init__(
        self, *, spill: bool = True, echo: Callable[[bytes], object] | None = None
    ) -> None:
        self._echo = echo
        self._head = bytearray()
        self._tail = b""
        self._size = 0
        self._may_spill = spill
        self._file: BinaryIO | None = None

    def add(self, data: bytes) -> None:
        if self._echo:
            self._echo(data)
        if self._size + len(data) > _MAX_BYTES:
            self._spill(data)
        self._head += data[: _MAX_BYTES - len(self._head)]
        self._tail = (self._tail + data[-_HALF:])[-_HALF:]
        self._size += len(data)

    def _spill(self, data: bytes) -> None:
        with suppress(OSError):
            if self._may_spill:
                self._may_spill = False
                self._file = _spill_file()
                self._file.write(self._head)
            if self._file and self._size < STORED_RESULT_BYTES:
                self._file.write(data[: STORED_RESULT_BYTES - self._size])

    def finish(self) -> str:
        """Return the output, with a note in place of what was cut."""
        if self._size <= _MAX_BYTES:
            if len((whole := self._head.decode(errors="replace")).encode()) <= _MAX_BYTES:
                return whole
            self._spill(b"")
        head, tail = _text(bytes(self._head)), _text(self._tail, keep_end=True)
        cut = max(0, self._size - len(head.encode()) - len(tail.encode()))
        where = ""
        if self._file:
            self._file.close()
            part = f"first {STORED_RESULT_BYTES // MIB} MiB are"
            where = f"; the {part if self._size > STORED_RESULT_BYTES else 'whole is'} in "
            where += self._file.name
        return f"{head}\n[{cut} of {self._size} bytes cut here{where}]\n{tail}"


def bounded(text: str, *, spill: bool = True) -> str:
    """Return the text cut to the size that a model may be given."""
    data = text.encode("utf-8", "backslashreplace")
    if len(data) <= RESULT_BYTES:
        return data.decode()
    output = BoundedOutput(spill=spill)
    output.add(data)
    return output.finish()
