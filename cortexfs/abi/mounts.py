"""Parse and compare the lines of an agent's `mount` file."""

import posixpath
import re
from typing import NamedTuple

from cortexfs.abi.errors import invalid
from cortexfs.abi.paths import is_plain_path, parse_path, within

OPTIONS = ("bind", "rbind", "nosuid", "nodev", "noexec")
# The sandbox itself needs these paths, so no mount may hide them.
RESERVED_TARGETS = ("/proc", "/dev", "/ctx", "/run/cortexfs")
# What is mounted over a hidden file.
PLACEHOLDER = "# This file is hidden from the agent by its `hide` list.\n"


class Mount(NamedTuple):
    """A host path that appears in an agent's sandbox."""

    source: str
    target: str
    writable: bool
    options: frozenset[str] = frozenset()

    def __str__(self) -> str:
        mode = "rw" if self.writable else "ro"
        return "\t".join((self.source, self.target, mode, ",".join(sorted(self.options)) or "-"))


def parse_mount(line: str) -> Mount:
    fields = [field.strip() for field in line.split("\t" if "\t" in line else None)]
    fields = [field for field in fields if field]
    if len(fields) not in (3, 4) or fields[2] not in ("ro", "rw"):
        raise invalid(
            "expected: SOURCE TARGET ro|rw [OPTIONS]", "separate with tabs if a path has a space"
        )
    source, target = parse_path(fields[0]), parse_path(fields[1])
    for path in (source, target):
        # Such a path would be parsed differently once it is written to a file.
        if re.search(r"\s$|\s#|[\r\n]", path):
            cause = f"{path[:80]!r} ends in a space, or holds a line break or a comment"
            raise invalid(cause, "mount the folder above it")
    if any(within(target, reserved) or within(reserved, target) for reserved in RESERVED_TARGETS):
        raise invalid(f"nothing can be mounted on {target}", "choose another target")
    options = frozenset(fields[3].split(",") if fields[3:] not in ([], ["-"]) else ())
    if unknown := options.difference(OPTIONS):
        raise invalid(f"unknown option {min(unknown)!r}", f"use - or any of {','.join(OPTIONS)}")
    return Mount(source, target, fields[2] == "rw", options)


def parse_folder(text: str, start: str, home: str) -> Mount:
    """Parse `DIR` or `DIR:ro`, which is shown at its own path. A relative one begins at `start`."""
    folder, mode = (text[:-3], text[-2:]) if text.endswith((":ro", ":rw")) else (text, "rw")
    if not folder or not is_plain_path(folder):
        raise invalid(f"{text[:80]!r} names no folder", "write DIR, or DIR:ro")
    if home and within(folder, "~"):
        folder = home + folder[1:]
    path = posixpath.normpath(posixpath.join(start, folder))
    return parse_mount(f"{path}\t{path}\t{mode}")


def narrows(asked: Mount, given: Mount) -> bool:
    """Whether `asked` is `given`, or a part of it, with no more rights."""
    below = asked.source.removeprefix(given.source.rstrip("/")).rstrip("/")
    return (
        within(asked.source, given.source)
        and asked.target in (given.target, given.target + below)
        and (given.writable or not asked.writable)
        and ("noexec" in asked.options or "noexec" not in given.options)
    )
