"""Read a model's context length from the header of its GGUF file."""

import os
import struct
from typing import BinaryIO

from cortexfs.abi.errors import invalid

# The size in bytes of each fixed-size value type, by its type number.
_SIZES = {0: 1, 1: 1, 2: 2, 3: 2, 4: 4, 5: 4, 6: 4, 7: 1, 10: 8, 11: 8, 12: 8}
_STRING, _ARRAY = 8, 9


def _number(file: BinaryIO, form: str) -> int:
    return int(struct.unpack(form, file.read(struct.calcsize(form)))[0])


def _skip(file: BinaryIO, kind: int) -> None:
    if kind == _ARRAY:
        inner, length = _number(file, "<I"), _number(file, "<Q")
        if inner in _SIZES:
            file.seek(length * _SIZES[inner], os.SEEK_CUR)
        else:
            for _ in range(length):
                _skip(file, inner)
    else:
        file.seek(_number(file, "<Q") if kind == _STRING else _SIZES[kind], os.SEEK_CUR)


def context_length(path: str) -> int | None:
    """Return the context length, or None if the header has none. Raise if the file is damaged."""
    damaged = invalid(f"{path} is not a GGUF model file", "name a whole file that ends in .gguf")
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        if file.read(4) != b"GGUF":
            raise damaged
        try:
            file.seek(12, os.SEEK_CUR)  # The version, and the number of tensors.
            for _ in range(_number(file, "<Q")):
                key, kind = file.read(min(_number(file, "<Q"), 65535)), _number(file, "<I")
                if key.endswith(b".context_length"):
                    return int.from_bytes(file.read(_SIZES[kind]), "little") or None
                _skip(file, kind)
        except (struct.error, KeyError, ValueError, OverflowError, OSError, RecursionError):
            raise damaged from None
    return None
