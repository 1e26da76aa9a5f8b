"""Finding credentials in the host's settings files, and removing them from a copy.

These are guesses from names and shapes. They cover how package managers and most other programs
write a credential, in INI, TOML, YAML, JSON, XML and shell syntax.
"""

import os
import re

from cortexfs.build_variables import public_url
from cortexfs.host.files import read_head
from cortexfs.memory.sources import holds_secret

_NAME = (
    r"(?:token|secret|password|passwd|passphrase|credentials?|authorization|authident"
    r"|(?<![a-z])(?:auth|pass|pwd|psk)|(?:api|access|secret|private|signing)[_.-]?key)"
)
# A value that refers to a variable, or is a switch, is no credential.
_SETTING = re.compile(
    rf"""({_NAME}(?:["']?[ \t]*[=:][ \t]*|[ \t]+(?=")|>(?=[^<\n]*</)))
    (?!["']?(?:\$[{{(A-Z]|(?:true|false|yes|no|none|null)\b))
    (?:("{{3}}|'{{3}}|["'])(?:(?<=["']{{3}})[\s\S]+?|(?:\\.|[^\\\n])+?|.+?)\2
      |(?<=>)[^<\n]+
      |(?<!>)[^\s"'{{\[].*)""",
    re.IGNORECASE | re.VERBOSE,
)
_URL = re.compile(r"""://(?:[^\s"'<>,|]|[,|](?![\w+]+://)(?=\S*@))+""")
_USER_IN_URL = re.compile(r"://(?!git@)[^\s/@$]+@")
_FILE_NAME = re.compile(
    r"\.?(.*[._-])?(credentials?|secrets?|passwords?|tokens?|auth|history|netrc|pgpass)"
    r"(\.(json|jsonl|ya?ml|toml|ini|txt|xml|db))?|\.env(\..*)?|\.envrc|.*\.(key|p12|pfx|keytab)"
    r"|id_(rsa|dsa|ecdsa|ed25519)|\.(ssh|gnupg|aws|azure|kube|docker|password-store)|keyrings",
    re.IGNORECASE,
)
_SETTINGS_FILE = re.compile(
    r"\.?(\w*rc|env|conf|config|settings|key)"
    r"|.*\.(toml|json|ya?ml|ini|cfg|conf|properties|xml|env|pem)"
)
# Searching for these first spares most files the slow patterns.
_NAME_PARTS = ("token", "secret", "pass", "credential", "auth", "pwd", "psk", "key")
_COMMENT = re.compile(r"^[ \t]*[#;].*|<!--[\s\S]*?-->", re.MULTILINE)


def is_credential_name(name: str) -> bool:
    """Whether a file or folder of this name is made for keeping credentials."""
    return bool(_FILE_NAME.fullmatch(name))


def without_comments(text: str) -> str:
    return _COMMENT.sub("", text)


def _without_values(text: str) -> str:
    lowered = text.lower()
    if not any(part in lowered for part in _NAME_PARTS):
        return text
    return _SETTING.sub(lambda found: found[1] + 2 * (found[2] or "")[:1], text)


def redact(text: str) -> str:
    """Return settings without their credentials, or "" if they hold one that we cannot cut out."""
    text = _without_values(_URL.sub(lambda url: public_url(url[0]) or "://", text))
    return "" if holds_secret("", text) else text


def holds_credential(text: str) -> bool:
    """Whether settings or a script have a credential written into them."""
    active = without_comments(text)
    return bool(
        _USER_IN_URL.search(active) or _without_values(active) != active or holds_secret("", text)
    )


def is_credential_file(entry: os.DirEntry[str]) -> bool:
    """Whether an entry of a tool's folder holds a credential, by its name or its content."""
    if entry.is_file() and os.access(entry, os.X_OK):
        return False
    is_settings = entry.is_file(follow_symlinks=False) and _SETTINGS_FILE.fullmatch(entry.name)
    return is_credential_name(entry.name) or bool(
        is_settings and holds_credential(read_head(entry.path))
    )
