"""Markdown with YAML front matter, as people write it."""

import re
from typing import Any

_BLOCK = re.compile(r"\A\ufeff?\s*---[ \t]*\r?\n(.*?)^(?:---|\.\.\.)[ \t]*\r?$\n?", re.S | re.M)
_FIELD = re.compile(r"^([\w-]+):[ \t]*(.*?)\s*$", re.MULTILINE)
_MAX_CHARACTERS = 16_384


def split(text: str) -> tuple[dict[str, Any], str]:
    """The fields and the body. Values are text, lists and mappings: never dates or numbers."""
    block = _BLOCK.match(text)
    if not block or len(block[1]) > _MAX_CHARACTERS:
        return {}, text
    import yaml  # Slow to import, and most commands meet no front matter.

    try:
        # An alias can make a few lines stand for gigabytes.
        if any(isinstance(token, yaml.AliasToken) for token in yaml.scan(block[1])):
            raise yaml.YAMLError
        fields = yaml.load(block[1], yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError, ValueError):
        # Such as `description: Use when: ...`, which is no YAML but whose meaning is clear.
        fields = dict(_FIELD.findall(block[1]))
    return (fields, text[block.end() :]) if isinstance(fields, dict) else ({}, text)
