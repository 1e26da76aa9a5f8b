"""Regular expressions that are compiled at their first use.

A runtime that wakes would spend a tenth of its imports on patterns that most runs never need.
"""

import re
from typing import Any, AnyStr, cast


class _LazyPattern:
    def __init__(self, source: str | bytes, flags: int) -> None:
        self.pattern, self._flags = source, flags

    def __getattr__(self, name: str) -> Any:
        value = getattr(re.compile(self.pattern, self._flags), name)
        setattr(self, name, value)
        return value


def lazy_pattern(source: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """Call the result's own methods. The functions of `re` do not accept it."""
    return cast("re.Pattern[AnyStr]", _LazyPattern(source, flags))
