"""Match paths against the rules of a .gitignore file."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any

IgnoreMatcher = Callable[[str], bool | None]
"""Returns True if a path is ignored, False if it is re-included, and None if no rule matches."""


@lru_cache(256)
def compile_rules(text: str) -> IgnoreMatcher:
    """Compile the text of a .gitignore file."""
    import pathspec  # It is slow to import.

    patterns: list[Any] = []
    for line in text.splitlines():
        with suppress(ValueError, re.error):  # Git also skips an invalid line.
            patterns += pathspec.GitIgnoreSpec.from_lines([line]).patterns
    spec = pathspec.GitIgnoreSpec(patterns)
    return lambda path: spec.check_file(path).include
