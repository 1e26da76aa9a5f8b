"""Treating the copies of a session's several repositories as one.

An operation does its work on each copy in turn. The results are joined here, and name the files of
a further repository by their path from the workspace, such as `../library/a.py`.
"""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from cortexfs.abi.mounts import within
from cortexfs.copies.store import WorkspaceCopy
from cortexfs.operations.results import Branch, ChangedPath, LeftInCopy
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
