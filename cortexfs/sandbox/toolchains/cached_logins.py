"""Masking the logins that tools have stored in their caches.

A tool that fetches from `https://TOKEN@host` keeps that URL, and an HTTP cache keeps the request's
`Authorization` if the reply varies by it. Each such file gets a stand-in in which the login is
overwritten at the same length, so that a binary file stays valid.
"""

import glob
import marshal
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from cortexfs.abi.names import fnv1a
from cortexfs.host import files
from cortexfs.sandbox.spec import Protection, SandboxSpec, Tmpfs

_LOGIN = re.compile(
    rb"https?://([\w.~%!$&*+=:-]{1,2000})@"
    rb"|[?&](?i:[a-z_-]{0,20}(?:token|signature|api_?key|password))=([\w.~%+/=-]{8,})"
    rb"|(?i:authorization|private-token)(?s:.{1,16}?)(?:(?i:basic|bearer|token) |(?=gl\w+-))"
    rb"([\w.~+/=-]{8,})"
    # uv stores a header's value apart from its name. A plain word is no login.
    rb"|(?:Basic|Bearer) (?![A-Za-z][a-z-]*\b)([\w.~+/=-]{8,})"
)
_END_BYTES = 1 << 16
_MAX_MASKED = 40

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


def _list(top: str, known: _Listing) -> _Listing:
    """Read only the folders that have changed. These caches add an entry as a new file."""
    listing, pending = {}, [top]
    while pending:
        folder = pending.pop()
        row, time = known.get(folder), _time(folder)
        if not row or row[0] != time:
            entries = files.entries(folder)
            plain = (entry.path for entry in entries if entry.is_file(follow_symlinks=False))
            row = (
                time,
                [entry.path for entry in entries if entry.is_dir(follow_symlinks=False)],
                [path for path in plain if not path.endswith(".body") and _holds_login(path)],
            )
        listing[folder] = row
        pending += row[1]
    return listing


def _in_index(spec: SandboxSpec, top: str) -> list[str]:
    record = f"{spec.instance.private()}/cached-logins/{fnv1a(top)}"
    # npm writes each download here first, which spares us a look at each folder of its index.
    last_write = _time(f"{os.path.dirname(top)}/tmp") if "/_cacache/" in top else 0
    known: _Listing = {}
    with suppress(OSError, ValueError, EOFError, TypeError), open(record, "rb") as file:
        written, found = marshal.load(file)
        if last_write and written == last_write:
            return list(filter(os.path.isfile, found))
        known = marshal.loads(file.read())
    listing = _list(top, known)
    found = [path for row in listing.values() for path in row[2]]
    if listing != known or last_write:
        with suppress(OSError):
            data = marshal.dumps((last_write, found)) + marshal.dumps(listing)
            files.write(record, data, durable=False)
    return found


def _matches(cache: str, patterns: Iterable[str]) -> Iterator[str]:
    for pattern in patterns:
        for name in glob.glob(pattern, root_dir=cache):
            yield f"{cache}/{name}"


def add(spec: SandboxSpec, cache: str, patterns: Iterable[str]) -> None:
    """Mask the logins in the files that `patterns` match, and below the folders that they match."""
    for path in _matches(cache, patterns):
        if os.path.isdir(path):
            found = _in_index(spec, path)
        else:
            found = [path] if _holds_login(path) else []
        if len(found) > _MAX_MASKED:  # Each mask is a mount, which slows the start.
            spec.steps.append(Tmpfs(path))
            continue
        for real in map(os.path.realpath, found):
            stand_in = f"{spec.folder}/masks/cached-{len(spec.protections)}"
            with open(stand_in, "wb") as file:
                file.write(without_logins(files.read(real, 1 << 28) or b""))
            spec.protections.append(Protection(real, "hide-file", stand_in, writable=True))
