"""Compare and check absolute paths, as text."""

import posixpath
import re

from cortexfs.abi.errors import invalid


def within(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or below it. Only the text is compared."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def upwards(path: str) -> list[str]:
    """Return an absolute, normal path, and then each folder above it."""
    found = [path]
    while (above := posixpath.dirname(found[-1])) != found[-1]:
        found.append(above)
    return found


def is_plain_path(path: str) -> bool:
    """Whether a path can be stored as one line of UTF-8. Unusual spaces and joiners are fine."""
    return not re.search("[\x00-\x1f\x7f-\x9f\ud800-\udfff]", path)


def parse_path(text: str) -> str:
    """Validate and normalize an absolute path."""
    if not text.startswith("/") or ".." in text.split("/"):
        raise invalid(f"{text[:80]!r} is not an absolute path without ..", "~ is not expanded")
    return posixpath.normpath("/" + text.lstrip("/"))
