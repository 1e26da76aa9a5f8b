"""Read the YAML front matter of a Markdown file, including the common invalid forms."""

import re
from typing import Any

from cortexfs.abi.patterns import lazy_pattern

_BLOCK = lazy_pattern(r"\A\ufeff?\s*---[ \t]*\r?\n(.*?)^(?:---|\.\.\.)[ \t]*\r?$\n?", re.S | re.M)
_FIELD = lazy_pattern(r"^([\w-]+):[ \t]*(.*?)\s*$", re.MULTILINE)
_MAX_CHARACTERS = 16_384


def split(text: str) -> tuple[dict[str, Any], str]:
    """Return the fields and the body. Values are text, lists or dicts, never dates or numbers."""
    block = _BLOCK.match(text)
    if not block or len(block[1]) > _MAX_CHARACTERS:
        return {}, text
    import yaml  # It is slow to import, and most commands read no front matter.

    try:
        # An alias can expand a few lines into gigabytes.
        if any(isinstance(token, yaml.AliasToken) for token in yaml.scan(block[1])):
            raise yaml.YAMLError
        fields = yaml.load(block[1], yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError, ValueError):
        # A line such as `description: Use when: ...` is invalid YAML, but its meaning is clear.
        fields = dict(_FIELD.findall(block[1]))
    return (fields, text[block.end() :]) if isinstance(fields, dict) else ({}, text)
