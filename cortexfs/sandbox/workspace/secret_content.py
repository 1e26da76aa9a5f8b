"""Recognizing a file of secrets by what it holds, whatever it is called.

Only small files are read, and source code, prose and media never are. One whose name suggests
settings may hold any kind of secret, and any other a private key. A verdict is kept until the file
changes.

A token that is committed is left as it is, but a private key outside the tests is not.
"""

import os
import re
import stat
import threading
import time
from functools import lru_cache
from hashlib import sha256

from cachetools import LRUCache, cached

from cortexfs.abi.limits import KIB
from cortexfs.abi.patterns import lazy_pattern
from cortexfs.abi.secret_vocabulary import (
    TOKEN,
    holds_certain_token,
    holds_key,
    holds_stored_login,
    named_values,
)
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
_NEVER_READ = frozenset((
    "py", "pyi", "pyx", "ipynb", "js", "mjs", "cjs", "jsx", "ts", "mts", "cts", "tsx", "vue",
    "svelte", "go", "rs", "java", "kt", "kts", "scala", "groovy", "clj", "c", "h", "cc", "cpp",
    "cxx", "hh", "hpp", "s", "m", "mm", "cs", "fs", "swift", "rb", "erb", "php", "lua", "pl", "pm",
    "ex", "exs", "erl", "hs", "ml", "zig", "dart", "r", "jl", "proto", "snap", "patch", "diff",
    "md", "mdx", "rst", "adoc", "pod", "tex", "po", "html", "htm", "css", "scss", "less", "map",
    "svg", "png", "jpg", "jpeg", "gif", "webp", "ico", "pdf", "woff", "woff2", "ttf", "mp3", "wav",
    "pyc", "class", "jar", "o", "d", "a", "so", "mo", "rlib", "rmeta", "wasm", "gz", "zip",
))  # fmt: skip
_TOKEN = lazy_pattern(rf"{TOKEN}[\w-]*")
_TOKEN_SIGNS = lazy_pattern("AKIA|ASIA|gh[pousr]_|github_pat_|sk-|k_live_|xox|glpat-|AIza")
_EXAMPLE = lazy_pattern(r"example|x{6}|0{6}|123456|your", re.IGNORECASE)
_PUBLIC_BLOCK = lazy_pattern(
    r"-----BEGIN ((?:[A-Z0-9]+ ){0,2}(?:CERTIFICATE(?: REQUEST)?|PUBLIC KEY(?: BLOCK)?|CRL"
    r"|PARAMETERS))-----[A-Za-z0-9+/=\s]*+-----END \1-----"
)


def suggests_settings(name: str) -> bool:
    """Whether a file of this name could be a key or settings."""
    stem, _, ending = name.rpartition(".")
    return not stem or ending.rstrip("~") in _ENDINGS or name.startswith(("id_", "."))


def is_plausible(name: str) -> bool:
    """Whether a file of this name is read at all."""
    return name.rpartition(".")[2].lower() not in _NEVER_READ or suggests_settings(name)


def _holds_real_token(text: str) -> bool:
    if not _TOKEN_SIGNS.search(text):
        return False
    tokens = (token for token in _TOKEN.findall(text) if not _EXAMPLE.search(token))
    # A word such as `sk-learn-compatible-estimators` has no digit.
    return any(holds_certain_token(token) and re.search(r"\d", token) for token in tokens)


def holds_secret(text: str) -> bool:
    """Whether text has a private key, a token of a certain shape, or a stored login."""
    return holds_key(text) or _holds_real_token(text) or holds_stored_login(text)


def without_secrets(text: str) -> str:
    """Return the other settings of a file that holds a secret, or "" if none can be shown."""
    if holds_key(text) or '"terraform_version"' in text or not re.search("[=:]", text):
        return ""
    shown = redaction.redact(_TOKEN.sub("", text))
    return "" if holds_secret(shown) else shown


@cached(LRUCache(256), key=lambda text: sha256(os.fsencode(text)).digest(), lock=threading.Lock())
def is_public_pem(text: str) -> bool:
    """Whether text has only certificates and public keys, with the usual remarks between them.

    Each start asks about the same bundles, and one takes 20 ms. The text itself is not kept.
    """
    rest, blocks = _PUBLIC_BLOCK.subn("", text)
    has_data = "-----" in re.sub(r"(?m)^[#\s-]*$|^#.*", "", rest) or re.search(r"[\w+/]{65}", rest)
    if any(named_values(re.sub(r"(?m)^[ \t#].*", "", rest))):
        return False
    return blocks > 0 and not has_data and "PRIVATE KEY" not in rest and not holds_secret(rest)


def _examine(path: str) -> bool:
    holds = holds_secret if suggests_settings(os.path.basename(path)) else holds_key
    return holds(read_head(path, MAX_BYTES))


@lru_cache(32768)
def _verdict(path: str, version: tuple[int, ...]) -> bool:
    return _examine(path)


def is_secret_file(path: str) -> bool:
    """Whether a path is a small regular file that holds a secret. A link is not followed."""
    try:
        info = os.lstat(path)
    except OSError:
        return False
    if not stat.S_ISREG(info.st_mode) or not 20 <= info.st_size <= MAX_BYTES:
        return False
    if time.time_ns() - info.st_ctime_ns < TICK_NS:  # It could change again, and keep its times.
        return _examine(path)
    return _verdict(path, (info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns))
