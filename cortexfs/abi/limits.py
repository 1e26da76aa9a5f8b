"""The documented size limits of the interface."""

from collections.abc import Callable

from cortexfs.abi.errors import CtxError

KIB = 1024
MIB = 1024 * KIB

CONTROL_BYTES = MIB
FRAME_BYTES = 16 * MIB
JSON_DEPTH = 128
RESULT_BYTES = 64 * KIB
STORED_RESULT_BYTES = 16 * MIB
TOOL_CODE_BYTES = 256 * MIB

# What a run can use up.
BUDGET_KEYS = ("steps", "seconds", "tokens", "cost")


def too_large(what: str, limit: int) -> CtxError:
    return CtxError("EMSGSIZE", f"{what} is larger than the limit of {limit // MIB} MiB")


def read_within(read: Callable[[int], bytes], limit: int, what: str) -> bytes:
    """Read a buffered file whole, or raise at `limit`. It may be an endless pipe or device."""
    if len(data := read(limit + 1)) > limit:
        raise too_large(what, limit)
    return data
