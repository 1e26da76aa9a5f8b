"""Regular expressions that are compiled at their first use.

A runtime that wakes would spend a tenth of its imports on patterns that most runs never need.
"""

import re

TYPE_CHECKING = False  # `ctx run` starts without `typing`.
if TYPE_CHECKING:
    from typing import AnyStr


class _LazyPattern:
    def __init__(self, source: str | bytes, flags: int) -> None:
        self.pattern, self._flags = source, flags

    def __getattr__(self, name: str) -> object:
        value = getattr(re.compile(self.pattern, self._flags), name)
        setattr(self, name, value)
        return value


def lazy_pattern(source: "AnyStr", flags: int = 0) -> "re.Pattern[AnyStr]":
    """Call the result's own methods. The functions of `re` do not accept it."""
    return _LazyPattern(source, flags)  # type: ignore[return-value]
