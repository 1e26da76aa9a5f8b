"""Validate the names of objects, and derive keys from names."""

import re

from cortexfs.abi.errors import invalid

NAME = re.compile(r"[a-zA-Z0-9][a-zA-Z0-9._+-]{0,63}")
RESERVED_SUFFIXES = (".sock", ".d")
ALIASES = ("main", "helper")
DEFAULT_AGENT = "coder"
_RESERVED = {"session": ("index",), "provider": ALIASES}


def is_name(text: str) -> bool:
    return NAME.fullmatch(text) is not None and not text.endswith(RESERVED_SUFFIXES)


def check_name(text: str, kind: str) -> str:
    """Return `text` if it is a valid name for this kind of object, and otherwise raise."""
    if not is_name(text):
        raise invalid(
            f"{text[:80]!r} is not a valid {kind} name",
            "use up to 64 letters, digits and . _ + -, starting with a letter or digit"
            " and not ending in .d or .sock",
        )
    if text in _RESERVED.get(kind, ()):
        raise invalid(f"{text!r} is reserved and cannot name a {kind}", "choose another name")
    return text


def name_from(text: str, taken: set[str]) -> str:
    """Return a valid name that resembles `text` and is not in `taken`."""
    stem = re.sub(r"[^a-zA-Z0-9._+-]", "-", text).lstrip("._+-")[:64] or "unnamed"
    stem = re.sub(r"\.(d|sock)$", r"-\1", stem)
    name, count = stem, 1
    while name in taken:
        count += 1
        name = f"{stem[: 63 - len(str(count))]}-{count}"
    return name


def fnv1a(text: str) -> str:
    """Return the 64-bit FNV-1a hash as 16 hex digits."""
    value = 0xCBF29CE484222325
    for byte in text.encode("utf-8", "surrogateescape"):
        value = ((value ^ byte) * 0x100000001B3) & 0xFFFFFFFFFFFFFFFF
    return f"{value:016x}"


def cwd_key(workspace: str) -> str:
    """Return the key of a workspace in the index of sessions."""
    return f"cwd-{fnv1a(workspace)}"


def socket_key(path: str) -> str:
    """Return the short name of an object's socket, which is also a valid systemd instance name.

    A socket's path is limited to 107 bytes, and PROVIDER/NAME alone can reach 129.
    """
    kind, _, name = path.partition("/")
    return name.replace("+", ":") if kind == "agent" else f"_{fnv1a(path)}"
