"""What may be shown of a dotenv file: its names, and the values that are plainly harmless.

Hiding `STRICT=1` would change what a test does, so such a value stays. Any value may be a secret,
though, so this lists what is harmless, and hides the rest.

A dotenv value is plainly harmless if it is a switch, a small number, a word such as `production`,
or plain words under a name such as `AWS_REGION` or `API_URL`. In a committed file, any plain words
are. Under a name such as `API_KEY`, only a switch, a number below 1000 or a stand-in such as
`changeme` is.
"""

import re

from cortexfs.abi.patterns import lazy_pattern
from cortexfs.abi.secret_vocabulary import (
    has_login,
    holds_token,
    is_secret_name,
    name_words,
)
from cortexfs.abi.text import BOM

HIDDEN = "hidden"

_NAME = lazy_pattern(r"(?:.*/)?(?:\.env(?:[-_.~][^/]*)?|[^/]*\.env(?:[.~][^/]*)?|\.dev\.vars[^/]*)")
_VARIABLE = r"[ \t]*+(?:export[ \t]++)?(?P<name>[A-Za-z_][\w.-]{0,79}+)"
_ASSIGNMENT = rf"{_VARIABLE}[ \t]*+=[ \t]*+"
# A quote that is never closed takes the rest of the file.
_ENTRY = lazy_pattern(
    # The loaders of Ruby and Node also take `NAME: value`.
    rf"(?P<start>{_VARIABLE}(?:[ \t]*+=[ \t]*+|(?<=[A-Z\d]):[ \t]++))"
    r"""(?P<value>"(?:\\.|[^"\\])*"?|'[^']*+'?|`[^`]*+`?|(?:\\\r?\n|(?![ \t]#)[^\r\n])*)"""
    r"(?P<rest>[^\r\n]*+)(?P<end>\r?\n?)"
    r"|(?P<other>[^\r\n]++\r?\n?|[\r\n])",
    re.DOTALL,
)
_COMMENTED = lazy_pattern(rf"[#\s]*+{_ASSIGNMENT}(?P<value>.*)")
_LONGEST_VALUE = 300
_LOGIN_BY_VARIABLE = lazy_pattern(r"://(?:[a-z_]{1,20}|\$\{\w+\}):\$\{\w+\}@")
_NO_SECRET = lazy_pattern(
    r"|\d{1,3}|true|false|yes|no|on|off|null|none|\$\{\w+\}|(?-i:\$[A-Z_]+)"
    r"|change[-_ ]?(?:me|this|it)|x+|todo|your[-_ ][a-z_ -]+|<[a-z_ -]+>",
    re.IGNORECASE,
)
_COMMON_VALUE = lazy_pattern(
    r"-?\d{1,5}(?:\.\d{1,3}){0,3}(?:ms|[smhd]|[kmg]b?)?|dev(?:elopment)?|prod(?:uction)?|staging"
    r"|test(?:ing)?|local|ci|debug|info|warn(?:ing)?|error|trace|strict|auto|always|never"
    r"|(?:en|dis)abled?|utf-?8|utc|json|(?:\w+://)?(?:localhost|127\.0\.0\.1)(?::\d+)?/?",
    re.IGNORECASE,
)
# A name that ends in one of these says what its value is.
_SETTING_WORDS = (
    "env", "environment", "mode", "level", "host", "hosts", "hostname", "port", "name", "region",
    "dir", "path", "file", "url", "uri", "endpoint", "origin", "origins", "domain", "locale",
    "lang", "language", "tz", "timezone", "backend", "driver", "adapter", "engine", "provider",
    "model", "module", "app", "format", "version", "type", "timeout", "size", "limit", "ms",
    "seconds", "title", "prefix", "database", "connection", "channel", "flags", "features",
)  # fmt: skip
_SECRET_WORDS = ("salt", "pepper", "seed", "mnemonic", "phrase", "code", "hook")
_PLAIN_CHARACTERS = lazy_pattern(r"""[\w\s.,:/+@*=()\[\]{}$"'-]*""")
_PLAIN_RUN = lazy_pattern(
    r"[a-z]{1,15}|[A-Z]{1,15}|(?:[a-z]{3,12})?(?:[A-Z]{1,4}[a-z]{2,12}){1,3}[A-Z]{0,4}|\w{1,5}"
)


def is_dotenv(path: str) -> bool:
    return _NAME.fullmatch(path) is not None


def _is_words(text: str) -> bool:
    """Whether text is made of words and small numbers, without a login or anything random."""
    if len(text) > _LONGEST_VALUE or has_login(text) or holds_token(text):
        return False
    return all(_PLAIN_RUN.fullmatch(run) for run in re.findall(r"[^\W_]+", text))


def _holds_setting(value: str) -> bool:
    """Whether a value has a login or a secret setting inside, as in `host=db password=a`."""
    names = re.findall(r"([\w.-]+)[= ]", value)
    return any(map(is_secret_name, names)) or re.search(r":[^\s/]+@", value) is not None


def _is_harmless(name: str, written: str, is_committed: bool) -> bool:
    value, words = written.strip().strip("\"'"), name_words(name)
    if len(value) > _LONGEST_VALUE:
        return False
    value = _LOGIN_BY_VARIABLE.sub("://", value)
    if _NO_SECRET.fullmatch(value):
        return True
    if is_secret_name(name) or any(word in _SECRET_WORDS for word in words):
        return False
    if _COMMON_VALUE.fullmatch(value):
        return True
    if _holds_setting(value):
        return False
    is_described = bool(words) and words[-1] in _SETTING_WORDS
    is_plain = bool(_PLAIN_CHARACTERS.fullmatch(value)) and _is_words(value)
    return is_plain and (is_committed or (is_described and "@" not in value))


def _is_harmless_comment(text: str, is_committed: bool) -> bool:
    if not (text := text.strip()):
        return True
    if not text.startswith("#"):
        return False
    if found := _COMMENTED.fullmatch(text):
        return _is_harmless(found["name"], found["value"], is_committed)
    return _is_words(text) and (is_committed or not any(map(is_secret_name, text.split())))


def to_show(text: str, *, is_committed: bool = False) -> str:
    """Return `text` without what may be secret, or "" if it has no setting to show.

    The result is never longer than `text`, so that it can pass for a tracked file. The values of a
    committed file are no secret to the project, so any that is plain words stays.
    """
    parts = [BOM] if text.startswith(BOM) else []
    has_setting = is_in_block = False
    for entry in _ENTRY.finditer(text.removeprefix(BOM)):
        if "-----BEGIN" in entry[0] or is_in_block:
            was_in_block, is_in_block = is_in_block, "-----END" not in entry[0]
            if was_in_block:
                continue
        if entry["other"]:
            if _is_harmless_comment(entry["other"], is_committed):
                parts.append(entry["other"])
        # The last line of wrapped base64 looks like a name with no value.
        elif entry["name"].isupper() or _is_words(entry["name"]):
            value, rest = entry["value"], entry["rest"]
            if not _is_harmless(entry["name"], value, is_committed):
                value = HIDDEN[: len(value)]
            if not _is_harmless_comment(rest, is_committed):
                rest = ""
            parts.append(entry["start"] + value + rest + entry["end"])
            has_setting = True
    shown = "".join(parts)
    return shown if has_setting or shown == text else ""
