"""A record: Markdown with front matter, and what the index knows of it."""

import json
import os
import re
import time
from typing import Any, NamedTuple

from cortexfs.abi import frontmatter
from cortexfs.abi.errors import invalid
from cortexfs.abi.limits import too_large
from cortexfs.host import files

KINDS = ("note", "lesson", "handoff", "knowledge", "scratch")
ARCHIVE = "archive"
PREFERENCES = "preferences.md"
STATE = "state.md"

Fields = dict[str, Any]

_BLOCK = re.compile(r"---\n(.*?\n)---\n", re.DOTALL)
_LINE = re.compile(r'(?:([\w-]+):|  -)(?: (["{].*)| (\w[\w./:+@ -]*))?')
_BARE = re.compile(r"[A-Za-z][\w./+@-]*|\d{4}-\d\d-\d\dT[\d:.]+Z", re.ASCII)
_YAML_WORDS = ("null", "true", "false", "yes", "no", "on", "off", "y", "n")
_UNPRINTABLE = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
_ALPHABET = "bcdfghjkmnpqrstvwxz"


class Record(NamedTuple):
    key: int
    file: str
    origin: str
    """`store` (a memory folder), `repo`, `source` or `session`."""
    home: str
    """The folder that holds its note/, lesson/ and so on; else that of its source."""
    project: str
    """A project's name, or `common`."""
    space: str
    id: str
    declared: bool
    """Its id is in its front matter. Otherwise the id comes from its path."""
    kind: str
    title: str
    time: str
    author: str
    status: str
    archived: bool
    successor: str

    @property
    def marks(self) -> list[str]:
        """Whatever keeps it from being plainly current."""
        marks = [f"superseded by {self.successor}"] if self.successor else []
        marks += ["archived"] if self.archived else []
        marks += ["past session"] if self.origin == "session" else []
        return marks + [self.status] * (self.status in ("closed", "candidate", "rejected"))

    def read(self) -> tuple[Fields, str]:
        fields, body = parse(files.read_text(self.file))
        return fields, body.strip()

    def facts(self) -> dict[str, Any]:
        named = ("id", "kind", "title", "time", "author", "project", "space", "status", "archived")
        facts = {name: getattr(self, name) for name in named}
        return facts | {"path": self.file, "superseded_by": self.successor or None}


def _simple(block: str) -> Fields | None:
    """Front matter in the form that we write, for which YAML is too slow by far."""
    fields: Fields = {}
    items: list[Any] | None = None
    for line in block[:-1].split("\n"):
        if not (match := _LINE.fullmatch(line)):
            return None
        key, quoted, bare = match.groups()
        try:
            value = json.loads(quoted) if quoted else (bare or "").rstrip()
        except (ValueError, RecursionError):
            return None
        if key and not quoted and not bare:
            fields[key] = items = []
        elif key:
            fields[key], items = value, None
        elif items is None:
            return None
        else:
            items.append(value)
    return fields


def parse(text: str) -> tuple[Fields, str]:
    """The fields and the body. What is not plainly front matter stays in the body."""
    if "---" not in text[:200]:
        return {}, text
    block = _BLOCK.match(text)
    if block and (fields := _simple(block[1])) is not None:
        return fields, text[block.end() :]
    fields, body = frontmatter.split(text)
    return (fields, body) if fields else ({}, text)


def _scalar(value: Any) -> str:
    if not isinstance(value, dict):
        value = word = str(value)
        if _BARE.fullmatch(word) and word.lower() not in _YAML_WORDS:
            return word
    quoted = json.dumps(value, ensure_ascii=False)
    return _UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", quoted)


def render(fields: Fields, body: str) -> str:
    lines = ["---"]
    for key, value in fields.items():
        if value and isinstance(value, list):
            lines += [f"{key}:", *(f"  - {_scalar(item)}" for item in value)]
        elif value:
            lines.append(f"{key}: {_scalar(value)}")
    return "\n".join([*lines, "---", body.strip("\n"), ""])


def line_of(fields: Fields, key: str) -> str:
    """A field that should be one line of text, whatever was written there."""
    value = fields.get(key)
    return storable(" ".join(value.split())) if isinstance(value, str) else ""


def list_of(fields: Fields, key: str) -> list[Any]:
    value = fields.get(key)
    return value if isinstance(value, list) else [value] if value else []


def storable(text: str) -> str:
    """`text` without the bytes of a file name that is not UTF-8, which SQLite refuses."""
    return text if text.isascii() else text.encode("utf-8", "replace").decode()


def checked(text: str, what: str) -> str:
    if len(text.encode("utf-8", "replace")) > files.MAX_BYTES:
        raise too_large(what, files.MAX_BYTES)
    if not text.strip():
        raise invalid(f"{what} is empty")
    if "\0" in text:
        raise invalid(f"{what} holds a NUL byte, so it is not text")
    return text.strip("\r\n")


def new_id() -> str:
    """With no vowel or digit, it is never a word or a number."""
    return "".join(_ALPHABET[byte % len(_ALPHABET)] for byte in os.urandom(10))


def derived_id(text: str) -> str:
    """The same for the same words."""
    import hashlib  # Slow to import, and a search has no use for it.

    digest = hashlib.sha256(storable(" ".join(text.casefold().split()).rstrip(".")).encode())
    return "".join(_ALPHABET[byte % len(_ALPHABET)] for byte in digest.digest()[:10])


def moment(nanoseconds: int | None = None) -> str:
    """To the microsecond, since records are put in order by it."""
    seconds, rest = divmod(time.time_ns() if nanoseconds is None else nanoseconds, 10**9)
    return f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(seconds))}.{rest // 1000:06}Z"
