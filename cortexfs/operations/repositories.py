"""Treating the copies of a session's several repositories as one.

An operation does its work on each copy in turn. The results are joined here, and name the files of
a further repository by their path from the workspace, such as `../library/a.py`.
"""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from cortexfs.abi.paths import within
from cortexfs.checkpoints.database import RunSpan
from cortexfs.copies.store import WorkspaceCopy
from cortexfs.operations.results import Branch, ChangedPath, LeftInCopy, Undone
from cortexfs.operations.selection import Selection
from cortexfs.operations.sessions import SessionRef

R = TypeVar("R", bound=Struct)


class RepositoryPart(NamedTuple):
    """One repository's share of an operation."""

    ref: SessionRef
    paths: Sequence[str]
    prefix: str = ""


def companion_parts(ref: SessionRef, copy: WorkspaceCopy) -> list[RepositoryPart]:
    return [
        RepositoryPart(
            ref._replace(session=copy.session, repository=other.workspace), (), other.prefix
        )
        for other in copy.companions()
        if other.is_made
    ]


def parts_of(ref: SessionRef, paths: Sequence[str] = ()) -> list[RepositoryPart]:
    """Return the workspace's part and the others, or with `paths` those in which these lie."""
    selection = Selection(ref)
    if not (copy := selection.copy()) or not (others := companion_parts(ref, copy)):
        return [RepositoryPart(ref, paths)]
    parts = [RepositoryPart(ref._replace(session=copy.session), ()), *others]
    if not paths:
        return parts
    shares: list[list[str]] = [[] for _ in parts]
    for path in selection.full_paths(paths, copy.workspace):
        numbers = (n for n, part in enumerate(parts) if n and within(path, part.ref.repository))
        shares[next(numbers, 0)].append(path)
    return [part._replace(paths=own) for part, own in zip(parts, shares, strict=True) if own]


def spans_across(ref: SessionRef, run: str) -> list[tuple[RepositoryPart, RunSpan]]:
    """If that run, or else the last one, has written a further repository, return its spans."""
    selection = Selection(ref)
    others = [part for copy in selection.copies_here() for part in companion_parts(ref, copy)]
    if not others:
        return []
    parts = [RepositoryPart(ref, ()), *others]
    found = [(part, place.span) for part in parts if (place := Selection(part.ref).run(run))]
    if not found:
        return []
    newest = max((span for _, span in found), key=lambda span: span.time)
    # Each repository's undo of one apply has an id of its own.
    same = [
        (p, s) for p, s in found if s.id == newest.id or (s.undoes and s.undoes == newest.undoes)
    ]
    return same if any(part.prefix for part, _ in same) else []


def _moved(item: object, prefix: str) -> object:
    if isinstance(item, ChangedPath):
        return replace(item, path=prefix + item.path)
    if isinstance(item, Branch):
        return replace(item, repository=os.path.normpath(prefix) if prefix else "")
    return prefix + item if isinstance(item, str) else item


def _join(values: list[tuple[str, Any]]) -> Any:
    first = values[0][1]
    if isinstance(first, list):
        return [_moved(item, prefix) for prefix, items in values for item in items]
    if isinstance(first, dict):
        return {prefix + path: why for prefix, reasons in values for path, why in reasons.items()}
    if isinstance(first, bytes):
        return b"".join(value for _, value in values)
    if isinstance(first, bool):
        return any(value for _, value in values)
    return joined(values) if isinstance(first, LeftInCopy) else first


def joined(results: list[tuple[str, R]]) -> R:
    """Join results, each with its prefix. Their keys, and the strings in their lists, are paths."""
    first = results[0][1]
    fields = {
        name: _join([(prefix, getattr(result, name)) for prefix, result in results])
        for name in first.__struct_fields__
    }
    return replace(first, **fields)


def joined_undos(results: list[tuple[str, Undone]]) -> Undone:
    return replace(joined(results), is_complete=all(done.is_complete for _, done in results))
