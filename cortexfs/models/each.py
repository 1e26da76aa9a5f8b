"""`--each`: put every line or JSON record of standard input through a model, in order.

The other flags, including `--timeout`, apply to each item. The input may hold up to 16 MiB. A line
ends with LF, CRLF or CR.

Among JSON, a line that starts with `#` or `//` is a comment. A row of CSV is one item, even if a
quoted cell has line breaks.

A damaged JSON array is refused. A blank line or a damaged record makes no call.

After ten failures in a row for want of a key, credit, the model or a connection, the remaining
items are not tried.
"""

import csv
import io
import math
import re
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import trio

from cortexfs.abi import frames
from cortexfs.abi.errors import CtxError, advising, explain, invalid
from cortexfs.abi.limits import FRAME_BYTES
from cortexfs.abi.text import escape, escape_json, one_line
from cortexfs.service.relay_server import RelayClient

# After this many failures in a row that no input can cause, the rest would only fail too.
_MAX_HOPELESS = 10
_HOPELESS = ("EACCES", "EDQUOT", "ENOENT", "ECONNREFUSED")
# How many batches each job may be ahead of the oldest one that is unfinished.
_LOOKAHEAD = 64
_OPENS_DOCUMENT = re.compile(r'[\[{]|\[\s*\{\s*".*(?<!\])')
_COMMENT = ("#", "//")
_CLEAR_LINE = "\r\x1b[K"

# Takes the texts of some items, and returns an answer for each: a text, or a JSON value.
Answerer = Callable[[list[str]], Awaitable[list[Any]]]


class InputItem(NamedTuple):
    """One line or record, and the text that the model gets of it."""

    value: Any
    text: str
    error: CtxError | None = None
    """Why a record cannot be read."""


def _record(line: str) -> InputItem:
    try:
        return InputItem(frames.parse_object(line, "the record"), line)
    except CtxError as error:
        return InputItem(line, line, invalid(error.cause, "correct those lines"))


def _table_rows(lines: list[str], delimiter: str) -> list[str] | None:
    """Return the text of each row, if the lines are a table in which a cell has a line break."""
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=delimiter, strict=True)
    rows: list[str] = []
    widths: list[int] = []
    start = 0
    try:
        for cells in reader:
            rows.append("\n".join(lines[start : reader.line_num]))
            start = reader.line_num
            if cells and (not widths or "\n" in rows[-1]):
                widths.append(len(cells))
    except csv.Error:
        return None
    is_table = len(rows) < len(lines) and len(set(widths)) == 1 and widths[0] > 1
    return rows if is_table else None


def _text_items(lines: list[str]) -> list[str]:
    """Return the lines, but keep together those that are one row of CSV."""
    if any(line.count('"') % 2 for line in lines):
        csv.field_size_limit(FRAME_BYTES)
        for delimiter in ",\t;":
            if rows := _table_rows(lines, delimiter):
                return rows
    return lines


def split(piped: str) -> tuple[list[InputItem], bool]:
    """Return the items, and whether they are JSON records: an array, or an object on each line."""
    piped = io.StringIO(piped, newline=None).read()
    lines = piped.removesuffix("\n").split("\n") if piped else []
    # No line of JSON starts as a comment does. In plain text, such lines are items.
    uncommented = ["" if line.lstrip().startswith(_COMMENT) else line for line in lines]
    if filled := [line for line in uncommented if line.strip()]:
        piped = "\n".join(uncommented)
    with suppress(CtxError):
        if piped.lstrip().startswith("["):
            values = frames.parse(piped, "the input")
            return [
                InputItem(v, v if isinstance(v, str) else frames.dumps(v)) for v in values
            ], True
    if all(line.lstrip().startswith("{") for line in filled):
        # A damaged record, such as a last one that was cut off, must not turn the rest into text.
        records = list(map(_record, filled))
        if not all(record.error for record in records):
            return records, True
    with suppress(CtxError):  # Records that are spread over lines, as jq prints them.
        values = frames.parse(f"[{piped}]".replace("}\n{", "},{"), "the input")
        if all(isinstance(value, dict) for value in values):
            return [InputItem(value, frames.dumps(value)) for value in values], True
    if filled and _OPENS_DOCUMENT.fullmatch(filled[0].strip()):
        # Each line of a damaged document would be paid for, and would mean nothing.
        with advising("give one valid JSON array, or an object on each line"):
            frames.parse(piped, "the input")
    return [InputItem(line, line) for line in _text_items(lines)], False


class ItemMapper:
    """Runs one `--each` command. It prints one line for each item, as soon as its turn has come."""

    def __init__(
        self,
        client: RelayClient,
        items: list[InputItem],
        answer: Answerer,
        *,
        as_records: bool,
        has_json_answers: bool,
        seconds: float | None,
    ) -> None:
        self._client = client
        self._items = items
        self._answer = answer
        self._as_records = as_records
        self._has_json_answers = has_json_answers
        self._seconds = seconds or math.inf
        self._results: dict[int, Any] = {}
        self._changed = trio.Event()
        self._finished = self._printed = self._failed = self._hopeless = 0
        self._fatal: CtxError | None = None
        self._remedy = ""

    async def _attempt(self, numbers: list[int]) -> list[Any]:
        """Return an answer or an error for each of these items."""
        if self._fatal:
            return [CtxError(self._fatal.code, "not tried")] * len(numbers)
        try:
            with trio.move_on_after(self._seconds):
                answers = await self._answer([self._items[number].text for number in numbers])
                self._hopeless = 0
                return answers
            raise CtxError("ETIMEDOUT", f"there was no answer within {self._seconds:g} seconds")
        except (CtxError, OSError) as failure:
            error = explain(failure)
        if len(numbers) > 1:  # One bad item must not fail the others of its batch.
            return [(await self._attempt([number]))[0] for number in numbers]
        self._hopeless = self._hopeless + 1 if error.code in _HOPELESS else 0
        if self._hopeless >= _MAX_HOPELESS:
            self._fatal = error
        return [error]

    def _notify(self) -> None:
        self._changed.set()
        self._changed = trio.Event()

    async def _work(self, batches: Iterator[range], ahead: int) -> None:
        for batch in batches:
            while batch[0] > self._printed + ahead:
                await self._changed.wait()
            results = {number: self._items[number].error or "" for number in batch}
            filled = [n for n in batch if self._items[n].text.strip() and not results[n]]
            answers = await self._attempt(filled) if filled else []
            self._results |= results | dict(zip(filled, answers, strict=True))
            self._finished += len(batch)
            self._notify()

    def _line(self, item: InputItem, result: Any) -> str:
        is_error, on_terminal = isinstance(result, CtxError), 1 in self._client.terminals
        if self._as_records:
            outcome = (
                {"error": result.cause, "code": result.code} if is_error else {"output": result}
            )
            line = frames.dumps({"input": item.value} | outcome)
        elif self._has_json_answers:
            line = frames.dumps(None if is_error or not item.text.strip() else result)
        else:
            line = "" if is_error else "\\n".join(result.strip().splitlines())
            return escape(line) if on_terminal else line
        return escape_json(line) if on_terminal else line

    async def _print(self) -> None:
        shows_progress, total = 2 in self._client.terminals, len(self._items)
        self._client.shows_progress = shows_progress
        while self._printed < total:
            pieces = [(2, _CLEAR_LINE)] if shows_progress else []
            while self._printed in self._results:
                result, item = self._results.pop(self._printed), self._items[self._printed]
                self._printed += 1
                pieces.append((1, self._line(item, result) + "\n"))
                if isinstance(result, CtxError):
                    self._failed += 1
                    if result.cause != "not tried":
                        pieces.append((2, f"item {self._printed}: {one_line(result.cause, 400)}\n"))
                        self._remedy = result.remedy
            if shows_progress and self._printed < total:
                failed = f", {self._failed} failed" if self._failed else ""
                pieces.append((2, f"{self._finished} of {total} done{failed}"))
            self._notify()
            changed = self._changed
            await self._client.write(*pieces)
            if self._printed < total:
                await changed.wait()

    async def run(self, jobs: int, batch_size: int) -> None:
        """Map all items. If any has failed, raise at the end."""
        total = len(self._items)
        batches = (range(at, min(at + batch_size, total)) for at in range(0, total, batch_size))
        async with trio.open_nursery() as nursery:
            for _ in range(jobs):
                nursery.start_soon(self._work, batches, jobs * batch_size * _LOOKAHEAD)
            await self._print()
        if self._fatal:
            cause = f"{self._failed} of {total} items failed or were not tried: {self._fatal.cause}"
            raise CtxError(self._fatal.code, cause, self._fatal.remedy)
        if self._failed:
            remedy = self._remedy or "run those again"
            raise CtxError("EIO", f"{self._failed} of {total} items failed", remedy)
