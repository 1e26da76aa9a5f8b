"""The format of a memory record, which is Markdown with YAML front matter."""

import json
import os
import re
import time
from typing import Any, NamedTuple

from cortexfs.abi import frontmatter
from cortexfs.abi.errors import invalid
from cortexfs.abi.limits import too_large
from cortexfs.abi.patterns import lazy_pattern
from cortexfs.host import files

KINDS = ("note", "lesson", "handoff", "knowledge", "scratch")
ARCHIVE = "archive"
PREFERENCES = "preferences.md"
STATE = "state.md"
CAPTURE = "capture"
# The folder, in a home, of what was captured from sessions.
SESSIONS = "session"

Fields = dict[str, Any]

_BLOCK = lazy_pattern(r"---\n(.*?\n)---\n", re.DOTALL)
_LINE = lazy_pattern(r'(?:([\w-]+):|  -)(?: (["{].*)| (\w[\w./:+@ -]*))?')
_BARE = lazy_pattern(r"[A-Za-z][\w./+@-]*|\d{4}-\d\d-\d\dT[\d:.]+Z", re.ASCII)
_YAML_WORDS = ("null", "true", "false", "yes", "no", "on", "off", "y", "n")
_UNPRINTABLE = lazy_pattern("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
_SECONDS = {"m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_ALPHABET = "bcdfghjkmnpqrstvwxz"


class Record(NamedTuple):
    """What the search index knows about one record's file."""

    key: int
    file: str
    origin: str
    """`store` (a memory folder), `repo`, `source` or `session`."""
    home: str
    """The folder that contains its note/, lesson/ and so on, or else its source's folder."""
    project: str
    """A project's name, or `common`."""
    space: str
    id: str
    declared: bool
    """Whether the id is in the front matter. Otherwise the id comes from the path."""
    kind: str
    title: str
    time: str
    author: str
    status: str
    archived: bool
    successor: str
    topic: str = ""
    """The thread of work that a handoff belongs to."""

    @property
    def session(self) -> str:
        """AGENT/SESSION if the record was captured from a session, and otherwise ""."""
        is_captured = self.origin == "store" and self.home.endswith(f"/{self.project}/{SESSIONS}")
        return os.path.dirname(self.file.removeprefix(f"{self.home}/")) if is_captured else ""

    @property
    def marks(self) -> list[str]:
        """Labels for whatever keeps the record from being current, such as `archived`."""
        marks = [f"superseded by {self.successor}"] if self.successor else []
        if self.archived:
            marks.append("archived")
        if self.kind == "session":
            marks.append("past session")
        return marks + ([self.status] if self.status not in ("", "open", "accepted") else [])

    def read(self) -> tuple[Fields, str]:
        fields, body = parse(files.read_text(self.file))
        return fields, body.strip()

    def as_json(self) -> dict[str, Any]:
        """Return the record's metadata as the object that `--json` prints."""
        names = ("id", "kind", "title", "time", "author", "project", "space", "status", "archived")
        metadata = {name: getattr(self, name) for name in names}
        if self.kind == "handoff":
            metadata |= {"topic": self.topic}
        return metadata | {"path": self.file, "superseded_by": self.successor or None}


def _parse_simple(block: str) -> Fields | None:
    """Parse front matter in the form that `render` writes, or return None for any other form.

    A YAML parser is far too slow to run on every record.
    """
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
    """Return a record's fields and body.

    Text that is not clearly front matter stays in the body.
    """
    if "---" not in text[:200]:
        return {}, text
    block = _BLOCK.match(text)
    if block and (fields := _parse_simple(block[1])) is not None:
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
    """Return the text of a record. Fields with empty values are omitted."""
    lines = ["---"]
    for key, value in fields.items():
        if value and isinstance(value, list):
            lines += [f"{key}:", *(f"  - {_scalar(item)}" for item in value)]
        elif value:
            lines.append(f"{key}: {_scalar(value)}")
    return "\n".join([*lines, "---", body.strip("\n"), ""])


def line_of(fields: Fields, key: str) -> str:
    """Return a field as one line of text, or "" if its value is not text."""
    value = fields.get(key)
    return storable(" ".join(value.split())) if isinstance(value, str) else ""


def list_of(fields: Fields, key: str) -> list[Any]:
    """Return a field as a list, even if it holds a single value or none."""
    value = fields.get(key)
    return value if isinstance(value, list) else [value] if value else []


def storable(text: str) -> str:
    """Replace the undecodable bytes of a file name in `text`, which SQLite would refuse."""
    return text if text.isascii() else text.encode("utf-8", "replace").decode()


def checked(text: str, what: str) -> str:
    """Return `text` without surrounding newlines. Raise if it is empty, binary or too large."""
    if len(text.encode("utf-8", "replace")) > files.MAX_BYTES:
        raise too_large(what, files.MAX_BYTES)
    if not text.strip():
        raise invalid(f"{what} is empty", "give some text")
    if "\0" in text:
        raise invalid(f"{what} holds a NUL byte, so it is not text")
    return text.strip("\r\n")


def new_id() -> str:
    """Return a random id. It has no vowels or digits, so it is never a word or a number."""
    return "".join(_ALPHABET[byte % len(_ALPHABET)] for byte in os.urandom(10))


def derived_id(text: str) -> str:
    """Return an id that depends only on the words of `text`, not on case or spacing."""
    import hashlib  # It is slow to import, and a search does not need it.

    digest = hashlib.sha256(storable(" ".join(text.casefold().split()).rstrip(".")).encode())
    return "".join(_ALPHABET[byte % len(_ALPHABET)] for byte in digest.digest()[:10])


def timestamp(nanoseconds: int | None = None) -> str:
    """Return a UTC timestamp. It has microseconds, because records are sorted by it."""
    seconds, rest = divmod(time.time_ns() if nanoseconds is None else nanoseconds, 10**9)
    return f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(seconds))}.{rest // 1000:06}Z"


def utc(value: Any) -> str:
    """Convert a timestamp to our format, or return "" if it is invalid. The default zone is UTC."""
    from datetime import UTC, datetime

    try:
        moment = value if isinstance(value, datetime) else datetime.fromisoformat(str(value))
        moment = moment.astimezone(UTC) if moment.tzinfo else moment
    except (ValueError, OverflowError):
        return ""
    return f"{moment:%Y-%m-%dT%H:%M:%S.%f}Z"


def expiry(text: str) -> str:
    """Return the timestamp for a date, or for a time from now such as 3d."""
    if span := re.fullmatch(r"([0-9]{1,4}) ?([mhdw])", text.strip()):
        return timestamp(time.time_ns() + int(span[1]) * _SECONDS[span[2]] * 10**9)
    remedy = "write a date such as 2031-03-01, or a span such as 30m, 12h, 3d or 2w"
    if not (moment := utc(text.strip())):
        raise invalid(f"{text[:40]!r} is not a time of expiry", remedy)
    if moment <= timestamp():
        raise invalid(f"{moment[:16]} UTC has passed, so the record would never be found", remedy)
    return moment
