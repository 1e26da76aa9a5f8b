"""Call the C library, for the system calls that Python lacks."""

import os

TYPE_CHECKING = False  # The command host does without `typing`.
if TYPE_CHECKING:
    from collections.abc import Callable

_functions: "dict[str, Callable[..., int]]" = {}


def call(name: str, *arguments: int | bytes | bytearray) -> int:
    """Return the function's result, or raise its error. It may write to a `bytearray`."""
    import ctypes  # Many commands could make such a call, and few do.

    converted: list[object] = []
    for argument in arguments:
        if isinstance(argument, bytearray):
            converted.append((ctypes.c_char * len(argument)).from_buffer(argument))
        else:
            converted.append(ctypes.c_long(argument) if isinstance(argument, int) else argument)
    if name not in _functions:
        _functions[name] = ctypes.CDLL(None, use_errno=True)[name]
    result = _functions[name](*converted)
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result
