"""A model of a terminal's screen: output goes in, and cells or a redrawing of them come out.

It takes about a megabyte a second, so its owner must not feed it a flood.
"""

import itertools
import re

from pyte import modes

from cortexfs.terminal.screen_grid import GridParser, GridRow, ScreenGrid
from cortexfs.terminal.sequences import SequenceFilter
from cortexfs.terminal.styles import PLAIN, ScreenContents, StyledText, apply_sgr, sgr

_MAX_ROWS, _MAX_COLUMNS = 500, 1000
_ANSWERED = {"\x1b[5n", "\x1b[6n", "\x1b[c", "\x1b[0c"}
# What we do in pyte's place: styles, and the switch of screens. It would misread a cursor's shape.
_OURS = re.compile(r"\x1b\[(?:([0-9;:]*)m|\?(?:47|1047|1049)([hl])|[0-9;:]* q)")


class _ModelFilter(SequenceFilter):
    """Leaves what a viewer would be sent, in a form that pyte takes, and a few queries."""

    def _allowed_form(self, match: re.Match[str]) -> str:
        if match[0] in _ANSWERED:
            return match[0]
        allowed, final = super()._allowed_form(match), match["final"]
        if not allowed or not final or final in ("m", "h", "l", " q"):
            return allowed
        numbers = match["parameters"].replace(":", ";").split(";")
        return f"\x1b[{';'.join(numbers[: 2 if final in 'Hfr' else 1])}{final}"


def _bounded(rows: int, columns: int) -> tuple[int, int]:
    return min(max(rows, 1), _MAX_ROWS), min(max(columns, 2), _MAX_COLUMNS)


def _move(row: int, column: int) -> str:
    return f"\x1b[{row + 1};{column + 1}H"


class ScreenModel:
    """What a terminal would show after the output that it was fed."""

    def __init__(self, rows: int, columns: int) -> None:
        self._grid = ScreenGrid(*_bounded(rows, columns))
        self._parser = GridParser(self._grid)
        self._parser.use_utf8 = False  # Or it would ignore the set of line-drawing characters.
        self._filter = _ModelFilter()

    def resize(self, rows: int, columns: int) -> None:
        self._grid.change_size(*_bounded(rows, columns))

    def feed(self, output: str) -> str:
        """Take some output, and return what a terminal would answer to the queries in it."""
        grid, text, done = self._grid, self._filter.feed(output), 0
        for match in _OURS.finditer(text):
            self._parser.feed(text[done : match.start()])
            done = match.end()
            if match[1] is not None:
                grid.set_style(apply_sgr(grid.style, match[1]))
            elif match[2]:
                grid.switch_screen(to_alternate=match[2] == "h")
        self._parser.feed(text[done:])
        answers, grid.answers = grid.answers, []
        return "".join(answers)

    def _line(self, row: GridRow) -> list[StyledText]:
        groups = itertools.groupby(row.cells(self._grid.columns), lambda cell: cell.style)
        return [StyledText("".join(cell.data for cell in cells), style) for style, cells in groups]

    def contents(self) -> ScreenContents:
        grid, cursor = self._grid, self._grid.cursor
        lines = [self._line(grid.buffer[y]) for y in range(grid.lines)]
        position = None if cursor.hidden else (cursor.y, min(cursor.x, grid.columns - 1))
        return ScreenContents(grid.lines, grid.columns, lines, position)

    def _drawn(self, row: GridRow) -> str:
        parts = self._line(row)
        return "".join(
            part.text if part.style == PLAIN else f"{sgr(part.style)}{part.text}\x1b[m"
            for part in parts
        )

    def _drawn_rows(self, rows: list[GridRow]) -> str:
        """A full row that went on in the next is left to wrap, so that it is copied as one line."""
        columns, parts = self._grid.columns, []
        for row, following in itertools.pairwise(rows):
            is_full = row.is_wrapped and len(row.cells(columns)) == columns
            parts += [self._drawn(row), "" if is_full and following.cells(columns) else "\r\n"]
        return "".join(parts) + self._drawn(rows[-1])

    def _cursor(self) -> str:
        grid, cursor = self._grid, self._grid.cursor
        top = grid.margins.top if grid.margins and modes.DECOM in grid.mode else 0
        if cursor.x < grid.columns:
            return _move(cursor.y - top, cursor.x)
        # Only drawing the last character again makes the next one wrap.
        row, x = grid.buffer[cursor.y], grid.columns - 1
        if not row[x].data:
            x -= 1
        return _move(cursor.y - top, x) + sgr(row[x].style) + str(row[x].data)

    def drawing(self, set_modes: str = "", *, with_history: bool = False) -> str:
        """Return the output that gives a cleared terminal of this size the same screen.

        `set_modes` goes where it disturbs neither the drawing nor the cursor.
        """
        grid = self._grid
        buffer, cursor = grid.covered or (grid.buffer, grid.cursor)
        if with_history and grid.history:
            text = self._drawn_rows([*grid.history, *(buffer[y] for y in range(grid.lines))])
        else:
            text = self._drawn_rows(grid.used_rows(buffer, cursor.y))
        if grid.covered:
            text += _move(cursor.y, cursor.x) + "\x1b[?1049h\x1b[H\x1b[2J"
            text += self._drawn_rows(grid.used_rows(grid.buffer, 0))
        if grid.saved:
            saved, style = grid.saved
            text += f"{_move(saved.y, saved.x)}{sgr(style)}\x1b7"
        if grid.margins:
            text += f"\x1b[{grid.margins.top + 1};{grid.margins.bottom + 1}r"
        return text + set_modes + self._cursor() + sgr(grid.style)
