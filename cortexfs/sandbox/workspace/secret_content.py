"""Recognizing a file of secrets by what it holds, whatever it is called.

Only small files that could be a key or settings are read, and source code never is. A verdict is
kept until the file changes.
"""

import os
import re
import stat
import time
from functools import lru_cache

from cortexfs.abi.limits import KIB
from cortexfs.abi.secret_vocabulary import PRIVATE_KEY, TOKEN, holds_certain_token, named_values
from cortexfs.host.files import TICK_NS, read_head
from cortexfs.sandbox import redaction

MAX_BYTES = 64 * KIB

_ENDINGS = frozenset((
    "json", "yaml", "yml", "toml", "ini", "cfg", "conf", "config", "cnf", "properties", "xml",
    "txt", "csv", "sh", "vars", "local", "dev", "prod", "production", "staging", "bak", "backup",
    "old", "orig", "save", "asc", "priv", "private", "pk8", "p8", "crt", "cer", "ovpn", "secret",
    "token", "rsa", "dsa", "ecdsa", "ed25519", "sec", "gpg", "pgp",
    "com", "org", "net", "io",  # A key is often named after its host.
))  # fmt: skip
# A manual shows a key's first line. Only a real one goes on with a body.
_KEY = re.compile(
    rf"{PRIVATE_KEY}[A-Z ]{{0,10}}-----(?>(?:\s|\\[rn]|[\w-]{{1,20}}: [^\n]{{0,80}}\n){{1,40}})"
    r"[A-Za-z0-9+/]{40}|^PuTTY-User-Key-File-\d|^AGE-SECRET-KEY-1[A-Z0-9]{50}"
    r"|client-key-data\"?: *\"?[A-Za-z0-9+/]{40}",
    re.MULTILINE,
)
_KEY_SIGNS = ("PRIVATE KEY", "PuTTY-", "AGE-SECRET", "client-key-data")
_TOKEN = re.compile(rf"{TOKEN}[\w-]*")
_TOKEN_SIGNS = re.compile("AKIA|ASIA|gh[pousr]_|github_pat_|sk-|k_live_|xox|glpat-|AIza")
# These fields are written by a program that stores a login or a state.
_STORED_LOGIN = re.compile(
    r'"(?:refresh_token|client_secret)": *"[\w./+~-]{20}|"terraform_version":[^{]{0,200}"lineage"'
    r"|aws_secret_access_key *= *[\w/+]{40}"
)
_EXAMPLE = re.compile(r"example|x{6}|0{6}|123456|your", re.IGNORECASE)
_PUBLIC_BLOCK = re.compile(
    r"-----BEGIN ((?:[A-Z0-9]+ ){0,2}(?:CERTIFICATE(?: REQUEST)?|PUBLIC KEY(?: BLOCK)?|CRL"
    r"|PARAMETERS))-----[A-Za-z0-9+/=\s]*+-----END \1-----"
)


def is_plausible(name: str) -> bool:
    """Whether a file of this name could be a key or settings."""
    stem, _, ending = name.rpartition(".")
    return not stem or ending.rstrip("~") in _ENDINGS or name.startswith(("id_", "."))


def holds_key(text: str) -> bool:
    return any(sign in text for sign in _KEY_SIGNS) and _KEY.search(text) is not None


def _holds_real_token(text: str) -> bool:
    if not _TOKEN_SIGNS.search(text):
        return False
    tokens = (token for token in _TOKEN.findall(text) if not _EXAMPLE.search(token))
    # A word such as `sk-learn-compatible-estimators` has no digit.
    return any(holds_certain_token(token) and re.search(r"\d", token) for token in tokens)


def holds_secret(text: str) -> bool:
    """Whether text has a private key, a token of a certain shape, or a stored login."""
    return holds_key(text) or _holds_real_token(text) or _STORED_LOGIN.search(text) is not None


def without_secrets(text: str) -> str:
    """Return the other settings of a file that holds a secret, or "" if none can be shown."""
    if holds_key(text) or '"terraform_version"' in text or not re.search("[=:]", text):
        return ""
    shown = redaction.redact(_TOKEN.sub("", text))
    return "" if holds_secret(shown) else shown


def is_public_pem(text: str) -> bool:
    """Whether text has only certificates and public keys, with the usual remarks between them."""
    rest, blocks = _PUBLIC_BLOCK.subn("", text)
    has_data = "-----" in re.sub(r"(?m)^[#\s-]*$|^#.*", "", rest) or re.search(r"[\w+/]{65}", rest)
    if any(named_values(re.sub(r"(?m)^[ \t#].*", "", rest))):
        return False
    return blocks > 0 and not has_data and "PRIVATE KEY" not in rest and not holds_secret(rest)


@lru_cache(32768)
def _verdict(path: str, version: tuple[int, ...]) -> bool:
    return holds_secret(read_head(path, MAX_BYTES))


def is_secret_file(path: str) -> bool:
    """Whether a path is a small regular file that holds a secret. A link is not followed."""
    try:
        info = os.lstat(path)
    except OSError:
        return False
    if not stat.S_ISREG(info.st_mode) or not 20 <= info.st_size <= MAX_BYTES:
        return False
    if time.time_ns() - info.st_ctime_ns < TICK_NS:  # It could change again, and keep its times.
        return holds_secret(read_head(path, MAX_BYTES))
    return _verdict(path, (info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns))
