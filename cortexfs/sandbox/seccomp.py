"""The few system calls that a sandbox may not make, as a BPF program for bwrap.

In a nested user namespace a process has every capability again, which opens much of the kernel.
bwrap's --disable-userns bars that too, but fails where /proc/sys is read-only, as in containers.
The kernel's keyrings have no namespace, and would show the user's keys.
"""

import errno
import os
import struct
from collections.abc import Iterator

# By audit architecture: unshare and clone, then add_key, request_key and keyctl.
_CALLS = {
    0xC000003E: ((272, 56), (248, 249, 250)),  # x86-64
    0x40000003: ((310, 120), (286, 287, 288)),  # i386
    0xC00000B7: ((97, 220), (217, 218, 219)),  # AArch64
    0x40000028: ((337, 120), (309, 310, 311)),  # Arm
    0xC00000F3: ((97, 220), (217, 218, 219)),  # RISC-V 64
}
_MACHINES = ("x86_64", "i686", "aarch64", "armv7l", "riscv64")
_CLONE3, _NEW_USER, _X32_BIT = 435, 0x10000000, 0x40000000
_LOAD, _AND, _IF_EQUAL, _IF_BITS, _RETURN = 0x20, 0x54, 0x15, 0x45, 0x06
_NUMBER_AT, _ARCHITECTURE_AT, _FIRST_ARGUMENT_AT = 0, 4, 16
_ALLOW, _FAIL = 0x7FFF0000, 0x00050000

Instruction = tuple[int, int, int, int]


def _do(code: int, value: int) -> Instruction:
    return code, 0, 0, value


def _when(test: int, value: int, *then: Instruction) -> Iterator[Instruction]:
    yield test, 0, len(then), value
    yield from then


def _rules(cloning: tuple[int, ...], keyrings: tuple[int, ...]) -> Iterator[Instruction]:
    allow, refuse = _do(_RETURN, _ALLOW), _do(_RETURN, _FAIL | errno.EPERM)
    yield _do(_LOAD, _NUMBER_AT)
    yield _do(_AND, 0xFFFFFFFF ^ _X32_BIT)
    # A filter cannot see clone3's flags. On ENOSYS, a C library falls back to clone.
    for number in (_CLONE3, *keyrings):
        yield from _when(_IF_EQUAL, number, _do(_RETURN, _FAIL | errno.ENOSYS))
    for number in cloning:
        flags = _do(_LOAD, _FIRST_ARGUMENT_AT), *_when(_IF_BITS, _NEW_USER, refuse), allow
        yield from _when(_IF_EQUAL, number, *flags)
    yield allow


def program() -> bytes | None:
    """Return the filter, or None on a processor whose system call numbers we lack."""
    if os.uname().machine not in _MACHINES:
        return None
    instructions = [_do(_LOAD, _ARCHITECTURE_AT)]
    for architecture, calls in _CALLS.items():
        instructions += _when(_IF_EQUAL, architecture, *_rules(*calls))
    instructions.append(_do(_RETURN, _FAIL | errno.ENOSYS))
    return b"".join(struct.pack("HBBI", *instruction) for instruction in instructions)
