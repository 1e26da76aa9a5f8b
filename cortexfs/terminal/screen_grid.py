"""pyte's screen, with what today's programs need and pyte lacks.

That is: the alternate screen, a history, lines that wrap anew after a resize, every style with the
palette's own colours, scrolling by sequence, and characters of no width.
"""

import copy
import re
from collections import defaultdict, deque
from functools import lru_cache
from typing import Any, NamedTuple

import pyte
from pyte import charsets, modes
from wcwidth import wcwidth

from cortexfs.terminal.styles import PLAIN, TextStyle

_HISTORY_ROWS = 1000
_MAX_CELL_CHARACTERS = 16
_ASCII_OR_OTHER = re.compile(r"[ -~]+|.", re.DOTALL)


class Cell(NamedTuple):
    """Takes the place of pyte's `Char`. The right half of a wide character has no text."""

    data: str
    style: TextStyle = PLAIN


BLANK = Cell(" ")
_cell = lru_cache(maxsize=4096)(Cell)


class GridRow(dict[int, Cell]):
    """The cells of one row, by column."""

    is_wrapped = False
    """Whether its text goes on in the next row."""

    def __missing__(self, column: int) -> Cell:
        return BLANK

    def cells(self, columns: int, *, to_join: bool = False) -> list[Cell]:
        """Return the cells up to the last that shows something. Half a character is a blank.

        `to_join` keeps the blanks at the end of a row that goes on in the next.
        """
        cells = [self[x] for x in range(min(columns, max(self, default=-1) + 1))]
        for x, cell in enumerate(cells):
            if cell.data.isascii() and cell.data:
                continue
            if cell.data:
                is_whole = not _is_wide(cell) or (x + 1 < columns and not self[x + 1].data)
            else:
                is_whole = x > 0 and _is_wide(cells[x - 1])
            if not is_whole:
                cells[x] = Cell(" ", cell.style)
        while cells and cells[-1] == BLANK and not (to_join and self.is_wrapped):
            cells.pop()
        return cells


def _is_wide(cell: Cell) -> bool:
    return bool(cell.data) and wcwidth(cell.data[0]) == 2


def _rewrap(
    rows: list[GridRow], cursor: tuple[int, int], old: int, new: int
) -> tuple[list[GridRow], tuple[int, int]]:
    """Break rows of `old` columns at `new` ones. Returns them, and where the cursor is then."""
    result, moved = [GridRow()], (0, 0)
    for y, row in enumerate(rows):
        cells = row.cells(old, to_join=True)
        if y == cursor[0]:
            cells += [BLANK] * (cursor[1] - len(cells))
            moved = len(result) - 1, len(result[-1])
        for x, cell in enumerate(cells):
            if cell.data and len(result[-1]) + (2 if _is_wide(cell) else 1) > new:
                result[-1].is_wrapped = True
                result.append(GridRow())
            result[-1][len(result[-1])] = cell
            if y == cursor[0] and x <= cursor[1]:
                moved = len(result) - 1, len(result[-1]) - (1 if x == cursor[1] else 0)
        if not row.is_wrapped and y + 1 < len(rows):
            result.append(GridRow())
    return result, moved


class ScreenGrid(pyte.Screen):
    """The cells of a terminal. A `ScreenModel` owns it, and feeds it through a `GridParser`."""

    buffer: Any
    cursor: Any
    default_char: Any = BLANK

    def __init__(self, rows: int, columns: int) -> None:
        self.history: deque[GridRow] = deque(maxlen=_HISTORY_ROWS)
        self.covered: tuple[Any, Any] | None = None
        """While the alternate screen is shown, the rows and the cursor of the main one."""
        self.saved: Any = None
        self.style = PLAIN
        self.answers: list[str] = []
        self._last_character = " "
        super().__init__(columns, rows)
        self.buffer = defaultdict(GridRow)
        self.cursor.attrs = BLANK

    def write_process_input(self, data: str) -> None:
        self.answers.append(data)

    def report_device_status(self, mode: int) -> None:
        if mode == 6:
            top = self._region()[0] if modes.DECOM in self.mode else 0
            row, column = max(0, self.cursor.y - top), min(self.cursor.x, self.columns - 1)
            self.answers.append(f"\x1b[{row + 1};{column + 1}R")
        else:
            super().report_device_status(mode)

    def set_style(self, style: TextStyle) -> None:
        self.style = style
        # pyte erases with this cell, and terminals erase with the background alone.
        self.cursor.attrs = _cell(" ", TextStyle(background=style.background))

    def _make_room(self, width: int) -> None:
        if self.cursor.x + width <= self.columns:
            return
        if modes.DECAWM in self.mode:
            self.buffer[self.cursor.y].is_wrapped = True
            self.carriage_return()
            self.index()
        else:
            self.cursor.x = self.columns - width

    def _put(self, texts: str | list[str]) -> None:
        if modes.IRM in self.mode:
            self.insert_characters(len(texts))
        row, style = self.buffer[self.cursor.y], self.style
        for x, text in enumerate(texts, self.cursor.x):
            row[x] = _cell(text, style)
        self.cursor.x += len(texts)

    def _combine(self, mark: str) -> None:
        row, x = self.buffer[self.cursor.y], self.cursor.x - 1
        if not row[x].data:
            x -= 1
        if x >= 0:
            row[x] = Cell((row[x].data + mark)[:_MAX_CELL_CHARACTERS], row[x].style)

    def draw(self, data: str) -> None:
        charset = self.g1_charset if self.charset else self.g0_charset
        if charset is not charsets.LAT1_MAP:
            data = data.translate(charset)
        for text in _ASCII_OR_OTHER.findall(data):
            width = wcwidth(text[0])
            if width > 0:
                self._last_character = text[-1]
            if width == 0:
                self._combine(text)
            elif width == 2:
                self._make_room(2)
                self._put([text, ""])
            while width == 1 and text:
                self._make_room(1)
                room = self.columns - self.cursor.x
                self._put(text[:room])
                text = text[room:]

    def repeat(self, count: int = 1, *more: int) -> None:
        self.draw(self._last_character * min(count or 1, self.columns))

    def _region(self) -> tuple[int, int]:
        return self.margins or (0, self.lines - 1)

    def _shift(self, top: int, count: int) -> None:
        """Move the rows from `top` to the region's end up, or down if `count` is negative."""
        span = range(top, self._region()[1] + 1)
        rows = [self.buffer[y] for y in span]
        fresh = [self._erased_row() for _ in range(min(abs(count), len(rows)))]
        rows = rows[len(fresh) :] + fresh if count > 0 else fresh + rows
        self.buffer.update(zip(span, rows, strict=False))

    def _erased_row(self) -> GridRow:
        if self.cursor.attrs == BLANK:
            return GridRow()
        return GridRow(dict.fromkeys(range(self.columns), self.cursor.attrs))

    def scroll_up(self, count: int = 1, *more: int) -> None:
        top, bottom = self._region()
        if top == 0 and not self.covered:
            self.history.extend(self.buffer[y] for y in range(min(count or 1, bottom + 1)))
        self._shift(top, count or 1)

    def scroll_down(self, count: int = 1, *more: int) -> None:
        self._shift(self._region()[0], -(count or 1))

    def index(self) -> None:
        if self.cursor.y == self._region()[1]:
            self.scroll_up()
        else:
            self.cursor.y = min(self.cursor.y + 1, self.lines - 1)

    def reverse_index(self) -> None:
        if self.cursor.y == self._region()[0]:
            self.scroll_down()
        else:
            self.cursor.y = max(self.cursor.y - 1, 0)

    def cursor_up(self, count: int | None = None) -> None:
        top = self._region()[0]
        self.cursor.y = max(self.cursor.y - (count or 1), top if self.cursor.y >= top else 0)

    def cursor_down(self, count: int | None = None) -> None:
        bottom = self._region()[1]
        last = bottom if self.cursor.y <= bottom else self.lines - 1
        self.cursor.y = min(self.cursor.y + (count or 1), last)

    def _shift_at_cursor(self, count: int) -> None:
        top, bottom = self._region()
        if top <= self.cursor.y <= bottom:
            self._shift(self.cursor.y, count)
            self.carriage_return()

    def insert_lines(self, count: int | None = None) -> None:
        self._shift_at_cursor(-(count or 1))

    def delete_lines(self, count: int | None = None) -> None:
        self._shift_at_cursor(count or 1)

    def erase_in_line(self, how: int = 0, private: bool = False) -> None:
        if how in (0, 1, 2):
            super().erase_in_line(how)
            if how != 1 and self.cursor.x < self.columns:
                self.buffer[self.cursor.y].is_wrapped = False

    def erase_in_display(self, how: int = 0, *args: Any, **kwargs: Any) -> None:
        spans = {0: range(self.cursor.y + 1, self.lines), 1: range(self.cursor.y)}
        for y in spans.get(how, range(self.lines)):
            self.buffer[y] = self._erased_row()
        if how in spans:
            self.erase_in_line(how)

    def set_margins(self, top: int | None = None, bottom: int | None = None) -> None:
        super().set_margins(top or 1, bottom or self.lines)
        if self.margins == (0, self.lines - 1):
            self.margins = None

    def cursor_to_line(self, line: int | None = None) -> None:
        self.cursor_position(line, self.cursor.x + 1)

    def tab_forward(self, count: int = 1, *more: int) -> None:
        self.cursor.x = min((self.cursor.x // 8 + (count or 1)) * 8, self.columns - 1)

    def tab(self) -> None:
        self.tab_forward()

    def tab_back(self, count: int = 1, *more: int) -> None:
        self.cursor.x = max(((self.cursor.x + 7) // 8 - (count or 1)) * 8, 0)

    def save_cursor(self, *unused: int) -> None:
        self.saved = copy.copy(self.cursor), self.style

    def restore_cursor(self, *unused: int) -> None:
        cursor, style = self.saved or (pyte.screens.Cursor(0, 0), PLAIN)
        self.cursor.y, self.cursor.x = min(cursor.y, self.lines - 1), min(cursor.x, self.columns)
        self.set_style(style)

    def switch_screen(self, *, to_alternate: bool) -> None:
        if to_alternate:
            self.covered = self.covered or (self.buffer, copy.copy(self.cursor))
            self.buffer = defaultdict(GridRow)
        elif self.covered:
            (self.buffer, cursor), self.covered = self.covered, None
            self.cursor.y, self.cursor.x = cursor.y, cursor.x

    def used_rows(self, buffer: Any, cursor_row: int) -> list[GridRow]:
        """Return a screen's rows, without the empty ones below its cursor."""
        rows = [buffer[y] for y in range(self.lines)]
        while len(rows) > cursor_row + 1 and not rows[-1].cells(self.columns):
            rows.pop()
        return rows

    def change_size(self, rows: int, columns: int) -> None:
        """The main screen's lines wrap anew. The alternate one is cut, and its program redraws."""
        if (rows, columns) == (self.lines, self.columns):
            return
        buffer, cursor = self.covered or (self.buffer, self.cursor)
        kept = [*self.history, *self.used_rows(buffer, cursor.y)]
        y, x = len(self.history) + cursor.y, cursor.x
        if columns != self.columns:
            kept, (y, x) = _rewrap(kept, (y, x), self.columns, columns)
        top = min(max(0, len(kept) - rows), y)
        self.history = deque(kept[:top], _HISTORY_ROWS)
        buffer.clear()
        buffer.update(enumerate(kept[top : top + rows]))
        cursor.y, cursor.x = y - top, x
        self.lines, self.columns, self.margins = rows, columns, None
        if self.covered:
            self.ensure_hbounds()
            self.ensure_vbounds()


class GridParser(pyte.Stream):
    """pyte's parser, with the sequences that `ScreenGrid` adds."""

    csi = pyte.Stream.csi | {
        "S": "scroll_up",
        "T": "scroll_down",
        "b": "repeat",
        "s": "save_cursor",
        "u": "restore_cursor",
        "I": "tab_forward",
        "Z": "tab_back",
        "`": "cursor_to_column",
    }
    events = pyte.Stream.events | frozenset(csi.values())
