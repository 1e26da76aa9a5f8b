"""Finding credentials in the host's settings files, and removing them from a copy.

These are guesses from names and shapes. They cover how package managers and most other programs
write a credential, in INI, TOML, YAML, JSON, XML and shell syntax.

A setting holds a credential if its name ends in a word such as `password` or `token`. After a word
that also has harmless uses, such as `key`, `pat` or `cookie`, the value must look random too. So
`openai.key=Zq7rT2mXw9Lk` is left out, and `cache.key=v1` is shown.
"""

import os
import re

from cortexfs.abi.patterns import lazy_pattern
from cortexfs.abi.secret_vocabulary import (
    CERTAIN_NAME,
    CERTAIN_SHORT_WORDS,
    CERTAIN_WORDS,
    holds_token,
    is_credential_name,
    is_secret_setting,
    named_values,
    public_url,
)
from cortexfs.host.files import read_head

# A value that refers to a variable, or is a switch, is no credential.
_SETTING = lazy_pattern(
    rf"""({CERTAIN_NAME}(?:["']?[ \t]*[=:][ \t]*|[ \t]+(?=")|>(?=[^<\n]*</)))
    (?!["']?(?:\$[{{(A-Z]|(?:true|false|yes|no|none|null)\b))
    (?:("{{3}}|'{{3}}|["'])(?:(?<=["']{{3}})[\s\S]+?|(?:\\.|[^\\\n])+?|.+?)\2
      |(?<=>)[^<\n]+
      |(?<!>)[^\s"'{{\[].*)""",
    re.IGNORECASE | re.VERBOSE,
)
_URL = lazy_pattern(r"""://(?:[^\s"'<>,|]|[,|](?![\w+]+://)(?=\S*@))+""")
_USER_IN_URL = lazy_pattern(r"://(?!git@)[^\s/@$]+@")
# What ends a value, by the character before it.
_VALUES = {
    '"': re.compile(r'(?:\\.|[^"\r\n])*'),
    "'": re.compile(r"[^'\r\n]*"),
    ">": re.compile(r"[^<\r\n]*"),
}
_REST_OF_LINE = lazy_pattern(r"(?:\\\r?\n|[^\r\n])*")
# Only a value's start is examined, or a line of many names would take quadratic time.
_EXAMINED = 500
_SETTINGS_FILE = lazy_pattern(
    r"\.?(\w*rc|env|conf|config|settings|key)"
    r"|.*\.(toml|json|ya?ml|ini|cfg|conf|properties|xml|env|pem)"
)
# Searching for these first spares most files the slow patterns.
_NAME_PARTS = (*CERTAIN_WORDS, *CERTAIN_SHORT_WORDS, "key")
_COMMENT = lazy_pattern(r"^[ \t]*[#;].*|<!--[\s\S]*?-->", re.MULTILINE)


def without_comments(text: str) -> str:
    return _COMMENT.sub("", text)


def _without_doubtful_values(text: str) -> str:
    """Remove the values that look like secrets, of names such as `openai.key`."""
    parts, position = [], 0
    for name, start in named_values(text):
        pattern = _VALUES.get(text[start - 1], _REST_OF_LINE)
        head = pattern.match(text, start, start + _EXAMINED)
        if start < position or not head:
            continue
        if is_secret_setting(name, head[0].partition(" #")[0].strip()):
            parts.append(text[position:start])
            position = (pattern.match(text, start) or head).end()
    return "".join([*parts, text[position:]])


def _without_values(text: str) -> str:
    lowered = text.lower()
    if any(part in lowered for part in _NAME_PARTS):
        text = _SETTING.sub(lambda found: found[1] + 2 * (found[2] or "")[:1], text)
    return _without_doubtful_values(text)


def redact(text: str) -> str:
    """Return settings without their credentials, or "" if they hold one that we cannot cut out."""
    text = _without_values(_URL.sub(lambda url: public_url(url[0]) or "://", text))
    return "" if holds_token(text) else text


def holds_credential(text: str) -> bool:
    """Whether settings or a script have a credential written into them."""
    active = without_comments(text)
    return bool(
        _USER_IN_URL.search(active) or _without_values(active) != active or holds_token(text)
    )


def is_credential_file(entry: os.DirEntry[str]) -> bool:
    """Whether an entry of a tool's folder holds a credential, by its name or its content."""
    if entry.is_file() and os.access(entry, os.X_OK):
        return False
    is_settings = entry.is_file(follow_symlinks=False) and _SETTINGS_FILE.fullmatch(entry.name)
    return is_credential_name(entry.name) or bool(
        is_settings and holds_credential(read_head(entry.path))
    )
