"""Give a coding agent an image from outside its sandbox, whose path the user pastes or drags.

The process at the user's keyboard reads the file, and sends its bytes among the keys. The runtime
opens no path of anyone's, so neither a program nor a client of its socket can make it fetch a file.
"""

import binascii
import os
import re
import stat
from collections.abc import Callable
from contextlib import suppress

MAX_IMAGE_BYTES = 20 << 20
_PASTE_START = b"\x1b[200~"
_PASTE = rb"(?<=\x1b\[200~)[^\x00-\x1f]{1,4096}(?=\x1b\[201~)"
# This is the key that detaches, so it is never among the keys that a terminal sends.
_MARK = b"\x1d"
_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp")


def _path_in(pasted: str) -> str:
    """Terminals give a dragged file as it is, quoted for a shell, or as a URL."""
    import shlex
    from urllib.parse import unquote

    text = pasted.strip()
    forms = [text, unquote(text.removeprefix("file://"))]
    with suppress(ValueError):
        if len(words := shlex.split(text)) == 1:
            forms += words
    for path in map(os.path.expanduser, forms):
        if path.startswith("/") and path.lower().endswith(_SUFFIXES) and os.path.isfile(path):
            return path
    return ""


def _with_content(paste: re.Match[bytes]) -> bytes:
    with suppress(OSError):
        if path := _path_in(os.fsdecode(paste[0])):
            with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                info = os.fstat(file.fileno())
                if stat.S_ISREG(info.st_mode) and info.st_size <= MAX_IMAGE_BYTES:
                    fields = (paste[0], os.fsencode(path), file.read(MAX_IMAGE_BYTES))
                    encoded = (binascii.b2a_base64(field, newline=False) for field in fields)
                    return _MARK + b",".join(encoded) + _MARK
    return paste[0]


def with_images(keys: bytes) -> bytes:
    """Add the file to each paste that is only an image's path. Call this on the user's own keys."""
    return re.sub(_PASTE, _with_content, keys) if _PASTE_START in keys else keys


class ImageReceiver:
    """Takes the images out of one viewer's keys, which may arrive in any pieces."""

    def __init__(self) -> None:
        self._pending: bytearray | None = None

    def keys(self, data: bytes, save: Callable[[str, bytes], str]) -> bytes:
        """`save` gets an image's path and bytes. It returns the path to paste instead, or ""."""
        keys = b""
        while True:
            piece, mark, data = data.partition(_MARK)
            if self._pending is None:
                keys += piece
                self._pending = bytearray() if mark else None
            else:
                self._pending += piece
                is_too_long = len(self._pending) > 2 * MAX_IMAGE_BYTES
                if mark or is_too_long or re.search(rb"[^A-Za-z0-9+/=,]", piece):
                    keys += self._pasted(bytes(self._pending), mark, save)
                    self._pending = None
            if not mark:
                return keys

    @staticmethod
    def _pasted(text: bytes, mark: bytes, save: Callable[[str, bytes], str]) -> bytes:
        try:
            fields = (binascii.a2b_base64(field, strict_mode=True) for field in text.split(b","))
            original, path, image = fields
        except ValueError:
            return _MARK + text + mark  # A client of the socket has typed that key.
        return os.fsencode(save(os.fsdecode(path), image)) or original
