"""The pages with diffs: one task's change, and the attempts of a group side by side."""

import threading
import time
from typing import NamedTuple

from cachetools import LRUCache
from markupsafe import Markup

from cortexfs.abi.errors import CtxError
from cortexfs.abi.text import decode
from cortexfs.operations.results import Diff
from cortexfs.operations.task_details import details
from cortexfs.operations.task_diff import task_diff
from cortexfs.operations.task_ids import TaskId
from cortexfs.operations.task_list import ListedTask
from cortexfs.operations.task_names import find_tasks
from cortexfs.web.diff_html import rows_as_html
from cortexfs.web.patch_rows import ParsedPatch, PatchFile
from cortexfs.web.rendering import link, render
from cortexfs.web.views import Query, number_in, row_of, task_named

# A page shows its first lines at once, and fetches more by itself until it has PAGE_LINES.
_LINES_AT_ONCE, _PAGE_LINES = 1000, 6000
_COLORING_SECONDS = 0.4
_LISTED_FILES = 500
_COMPARED_FILES, _COMPARED_LINES = 30, 120
_TRIES = 3


class ShownChange(NamedTuple):
    """A task's change, and the version of its files that this is of."""

    task: ListedTask
    diff: Diff
    patch: ParsedPatch


class FilePart(NamedTuple):
    """The rows of one file that a page shows."""

    file: PatchFile
    rows: Markup
    is_start: bool


# The later lines of a page must be of the same patch as its first.
_shown: LRUCache[tuple[TaskId, str, bool], ShownChange] = LRUCache(4)
_lock = threading.Lock()


def _change(task: TaskId, since_reply: bool) -> ShownChange:
    after = row_of(task)
    for _ in range(_TRIES):
        before, found = after, task_diff(task, since_reply=since_reply, kind="text")
        if (after := row_of(task)).version == before.version:
            break
    # If the files kept changing, a take refuses the earlier version.
    return ShownChange(before, found, ParsedPatch(decode(found.patch)))


def _parts(patch: ParsedPatch, start: int, end: int, is_split: bool) -> list[FilePart]:
    deadline, parts = time.monotonic() + _COLORING_SECONDS, []
    for file in patch.files:
        if file.start < end and start < file.end:
            rows = list(patch.rows(file, start, end))
            html = rows_as_html(rows, file.path, deadline, is_split=is_split)
            parts.append(FilePart(file, html, file.start >= start))
    return parts


def _lines(change: ShownChange, query: Query, start: int, page_start: int) -> dict[str, object]:
    end, total = start + _LINES_AT_ONCE, len(change.patch.lines)
    common = {"task": change.task.id, "new": query.get("new"), "split": query.get("split")}
    common["version"] = change.task.version
    more = next_page = ""
    if end < min(total, page_start + _PAGE_LINES):
        more = link("lines", **common, page=page_start, start=end)
    elif end < total:
        next_page = link("review", **common, start=end)
    parts = _parts(change.patch, start, end, "split" in query)
    position = {"start": start, "page_start": page_start, "left": total - end}
    return {"parts": parts, "more": more, "next_page": next_page, **position}


def page(query: Query) -> str:
    task, start = task_named(query), number_in(query, "start")
    change = _change(task, "new" in query)
    # A take from a later page covers the earlier ones, so those must have shown this version.
    if has_restarted := start > 0 and query.get("version", "") != change.task.version:
        start = 0
    with _lock:
        _shown[task, change.task.version, "new" in query] = change
    return render(
        "review.html",
        task=change.task,
        diff=change.diff,
        files=change.patch.files[:_LISTED_FILES],
        file_count=len(change.patch.files),
        page_end=start + _PAGE_LINES,
        has_restarted=has_restarted,
        is_new="new" in query,
        is_split="split" in query,
        **_lines(change, query, start, start),
    )


def more_lines(query: Query) -> str:
    with _lock:
        change = _shown.get((task_named(query), query.get("version", ""), "new" in query))
    if not change:
        raise CtxError("ESRCH", "the rest of this diff is no longer at hand", "load the page again")
    lines = _lines(change, query, number_in(query, "start"), number_in(query, "page"))
    return render("lines.html", **lines)


def comparison(query: Query) -> str:
    attempts = find_tasks([query.get("group", "")], query.get("project", ""))
    changes = [_change(task, since_reply=False) for task in attempts]
    deadline = time.monotonic() + _COLORING_SECONDS
    paths = sorted({file.path for change in changes for file in change.patch.files})
    cells: dict[str, list[FilePart | None]] = {path: [] for path in paths[:_COMPARED_FILES]}
    for change in changes:
        files = {file.path: file for file in change.patch.files}
        for path, row in cells.items():
            if file := files.get(path):
                rows = list(change.patch.rows(file, file.start, file.start + _COMPARED_LINES))
                html = rows_as_html(rows, path, deadline, is_split=False)
                row.append(FilePart(file, html, is_start=True))
            else:
                row.append(None)
    return render(
        "compare.html",
        group=query["group"],
        attempts=[(change.task, details(change.task.id)) for change in changes],
        cells=cells,
        more_files=len(paths) - len(cells),
        shown_lines=_COMPARED_LINES,
    )
