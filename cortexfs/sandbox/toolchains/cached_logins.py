"""Masking the logins that tools have stored in their caches.

A tool that fetches from `https://TOKEN@host` keeps that URL, and an HTTP cache keeps the request's
`Authorization` if the reply varies by it. Each such file gets a stand-in in which the login is
overwritten at the same length, so that a binary file stays valid.
"""

import glob
import marshal
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from cortexfs.abi.names import fnv1a
from cortexfs.abi.patterns import lazy_pattern
from cortexfs.host import files
from cortexfs.sandbox.assumptions import assume
from cortexfs.sandbox.spec import Protection, SandboxSpec, Tmpfs

_LOGIN = lazy_pattern(
    rb"https?://([\w.~%!$&*+=:-]{1,2000})@"
    rb"|[?&](?i:[a-z_-]{0,20}(?:token|signature|api_?key|password))=([\w.~%+/=-]{8,})"
    rb"|(?i:authorization|private-token)(?s:.{1,16}?)(?:(?i:basic|bearer|token) |(?=gl\w+-))"
    rb"([\w.~+/=-]{8,})"
    # uv stores a header's value apart from its name. A plain word is no login.
    rb"|(?:Basic|Bearer) (?![A-Za-z][a-z-]*\b)([\w.~+/=-]{8,})"
)
_END_BYTES = 1 << 16
_MAX_MASKED = 40
_SETTLE_NS = 120 * 10**9

# By folder: its time, its folders, and those of its files that hold a login.
_Listing = dict[str, tuple[int, list[str], list[str]]]


def _holds_login(path: str) -> bool:
    """An entry of an HTTP cache has its request before or after the reply."""
    with suppress(OSError), files.closing_fd(os.open(path, os.O_RDONLY | os.O_NONBLOCK)) as fd:
        data = os.pread(fd, _END_BYTES, 0)
        if len(data) == _END_BYTES:
            data += os.pread(fd, _END_BYTES, max(_END_BYTES, os.fstat(fd).st_size - _END_BYTES))
        return bool(_LOGIN.search(data))
    return False


def without_logins(data: bytes) -> bytes:
    def overwrite(match: re.Match[bytes]) -> bytes:
        start, end = match.span(match.lastindex or 0)
        return data[match.start() : start] + b"x" * (end - start) + data[end : match.end()]

    return _LOGIN.sub(overwrite, data)


def _time(path: str) -> int:
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return 0


def _settled_time(path: str) -> int:
    """Return a folder's time, or 0 while a tool may still be writing what it has added there."""
    changed = _time(path)
    return changed if changed < time.time_ns() - _SETTLE_NS else 0


def _load(record: str) -> Any:
    with suppress(OSError, ValueError, EOFError, TypeError), open(record, "rb") as file:
        return marshal.loads(file.read())
    return None


def _store(record: str, value: Any) -> None:
    with suppress(OSError):
        files.write(record, marshal.dumps(value), durable=False)


def _below(top: str, record: str) -> list[str]:
    """Read only the folders that have changed. These caches add an entry as a new file."""
    known: _Listing = _load(record) or {}
    listing, pending = {}, [top]
    while pending:
        folder = pending.pop()
        row, changed = known.get(folder), _time(folder)
        if not row or row[0] != changed:
            entries = files.entries(folder)
            plain = (entry.path for entry in entries if entry.is_file(follow_symlinks=False))
            row = (
                _settled_time(folder),
                [entry.path for entry in entries if entry.is_dir(follow_symlinks=False)],
                [path for path in plain if not path.endswith(".body") and _holds_login(path)],
            )
        listing[folder] = row
        pending += row[1]
    if listing != known:
        _store(record, listing)
    return [path for row in listing.values() for path in row[2]]


def _matching(top: str, pattern: str) -> list[str]:
    paths = (f"{top}/{name}" for name in glob.glob(pattern, root_dir=top))
    return list(filter(_holds_login, paths))


def _unless_unchanged(folder: str, record: str, search: Callable[[], list[str]]) -> list[str]:
    """Return what `search` found before, if `folder`, which each download changes, has not."""
    changed, known = _settled_time(folder), _load(record)
    if changed and known and known[0] == changed:
        return list(filter(os.path.isfile, known[1]))
    found = search()
    if changed:
        _store(record, (changed, found))
    return found


def _find(spec: SandboxSpec, path: str, inner: str) -> list[str]:
    if not os.path.isdir(path):
        return [path] if _holds_login(path) else []
    record = f"{spec.instance.private()}/cached-logins/{fnv1a(path + inner)}"
    if inner:
        return _unless_unchanged(path, record, partial(_matching, path, inner))
    if "/_cacache/" in path:  # npm writes each download to `tmp` first.
        search = partial(_below, path, f"{record}.folders")
        return _unless_unchanged(f"{os.path.dirname(path)}/tmp", record, search)
    return _below(path, f"{record}.folders")


def _matches(cache: str, patterns: Iterable[str]) -> Iterator[tuple[str, str]]:
    for pattern in patterns:
        outer, _, inner = pattern.partition("//")
        for name in glob.glob(outer, root_dir=cache):
            yield f"{cache}/{name}", inner


def add(spec: SandboxSpec, cache: str, patterns: tuple[str, ...]) -> None:
    """Mask the logins in the files that `patterns` match, and below the folders that they match.

    What follows a `//` in a pattern is searched only when the folder before it has changed.
    """

    def search() -> list[tuple[str, list[str]]]:
        return [(path, _find(spec, path, inner)) for path, inner in _matches(cache, patterns)]

    # A mask is never assumed. If its file has gone, bwrap makes an empty one in the agent's layer,
    # which outlasts the start that is thrown away and covers what the user later stores there.
    def needs_no_mask(rows: list[tuple[str, list[str]]]) -> bool:
        return not any(found for _, found in rows)

    for path, found in assume(spec, ("logins", cache, patterns), search, needs_no_mask):
        if len(found) > _MAX_MASKED:  # Each mask is a mount, which slows the start.
            spec.steps.append(Tmpfs(path))
            continue
        for real in map(os.path.realpath, found):
            stand_in = f"{spec.live_files}/masks/cached-{len(spec.protections)}"
            with open(stand_in, "wb") as file:
                file.write(without_logins(files.read(real, 1 << 28) or b""))
            spec.protections.append(Protection(real, "hide-file", stand_in, writable=True))
