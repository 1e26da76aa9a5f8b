"""Types for numeric arguments. A negative count must not reach a slice, or a date in the future."""

import argparse
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

N = TypeVar("N", int, float)


def _within(kind: Callable[[str], N], low: float, high: float, wanted: str) -> Callable[[str], N]:
    def parse(word: str) -> N:
        with suppress(ValueError):
            if low <= (value := kind(word)) <= high:
                return value
        raise argparse.ArgumentTypeError(f"expected {wanted}, not {word[:40]!r}")

    return parse


def _digits(word: str) -> int:
    if not word.isdecimal():
        raise ValueError(word)
    return int(word)


count = _within(int, 0, 2**63 - 1, "a whole number from 0")
positive = _within(_digits, 1, 10**9 - 1, "a whole number from 1")
amount = _within(float, 0, float("inf"), "a number from 0")
seconds = _within(float, 0.001, 1e9, "a number of seconds above 0")
port = _within(int, 1, 65535, "a port from 1 to 65535")
port_or_any = _within(int, 0, 65535, "a port from 1 to 65535")
