"""Guess whether a value is a secret or an ordinary setting, from its name and its shape."""

import re

from cortexfs.abi import secret_vocabulary
from cortexfs.mcp.client.server_definition import REFERENCE

_PATH_NAME = re.compile(r"[_-](file|path|dir)$", re.IGNORECASE)
_PIN = re.compile(r"pass|pw|secret|(?<![a-z])(pin|otp)$", re.IGNORECASE)
_SWITCH = re.compile(r"true|false|yes|no|on|off|none|[01]", re.IGNORECASE)
_SCHEME = re.compile(r"\b(Bearer|Basic) +[\w.~+/=-]{8}|\beyJ[\w-]{10,}\.eyJ")
# A name and a value, as in a header, a query, a connection string or JSON.
_PAIR = re.compile(r"""(?<![\w@/-])([\w-]{1,64})"?(?:=|: |": ?) *"?([^\s"&;,]+)""")
_RANDOM = re.compile(r"(?<![^\W_])(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{20}")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_SHORTEST_ARGUMENT = 16


def _has_secret_word(name: str) -> bool:
    words = secret_vocabulary.name_words(name)
    joined = "".join(words)
    if any(word in joined for word in secret_vocabulary.LONG_WORDS):
        return True
    if joined == "pwd":  # The shell's working directory.
        return False
    return bool(words) and words[-1] in secret_vocabulary.SHORT_WORDS


def by_name(name: str, value: str = "") -> bool:
    """Return whether a setting's name suggests a secret, and its value does not rule that out."""
    is_count = value.isdigit() and len(value) < 8 and not _PIN.search(name)
    is_setting = is_count or _SWITCH.fullmatch(value) or _PATH_NAME.search(name)
    if is_setting:
        return False
    return _has_secret_word(name) or secret_vocabulary.is_secret_setting(name, value)


def _is_obvious(text: str) -> bool:
    has_password = re.search(secret_vocabulary.URL_PASSWORD, text)
    return bool(has_password or _SCHEME.search(text) or secret_vocabulary.holds_token(text))


def in_setting(name: str, value: str) -> bool:
    """Return whether a variable or a header seems to contain a secret.

    A false positive only keeps a setting private, so a value that looks random is enough.
    """
    if by_name(name, value) and not REFERENCE.search(value):
        return True
    text = REFERENCE.sub("", value)
    is_random = _RANDOM.search(text) and not text.startswith(("/", "./", "~/"))
    has_secret_pair = any(by_name(*pair) for pair in _PAIR.findall(text))
    return bool(is_random or _is_obvious(text) or has_secret_pair)


def in_path(segment: str) -> bool:
    """Return whether a segment of a URL seems to be a secret."""
    return in_setting("", segment) or bool(_UUID.fullmatch(segment))


def in_command(words: list[str]) -> bool:
    """Return whether a command line seems to contain a secret.

    A false positive rejects the server, so looking random, as a commit hash does, is not enough.
    """
    for word, following in zip(words, [*words[1:], ""], strict=True):
        pairs = _PAIR.findall(word) + ([(word, following)] if word.startswith("--") else [])
        named = (value for name, value in pairs if "=" not in name and by_name(name, value))
        if any(len(value) >= _SHORTEST_ARGUMENT and value[0] not in "-/.$" for value in named):
            return True
        if _is_obvious(word) or any(map(by_name, REFERENCE.findall(word))):
            return True
    return False
