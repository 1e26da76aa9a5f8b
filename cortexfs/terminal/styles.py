"""What a screen shows, as plain values, and the SGR sequences that set a style."""

from functools import lru_cache
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

# A number is an index in the terminal's palette of 256, text is "#rrggbb", and None the default.
Color = int | str | None


class TextStyle(Struct, frozen=True, omit_defaults=True, cache_hash=True):
    """How a character is drawn."""

    foreground: Color = None
    background: Color = None
    bold: bool = False
    dim: bool = False
    italic: bool = False
    underline: bool = False
    blink: bool = False
    reverse: bool = False
    hidden: bool = False
    strike: bool = False


PLAIN = TextStyle()


class StyledText(Struct, omit_defaults=True):
    """Neighbouring characters of one style. The text holds no control character."""

    text: str
    style: TextStyle = PLAIN


class ScreenContents(Struct):
    """A screen at one moment. A line lacks its trailing blanks."""

    rows: int
    columns: int
    lines: list[list[StyledText]]
    cursor: tuple[int, int] | None
    """Its row and column, from 0, or None if it is hidden."""

    @property
    def text(self) -> str:
        return "\n".join("".join(part.text for part in line) for line in self.lines).rstrip()


_FLAGS = {
    1: "bold",
    2: "dim",
    3: "italic",
    4: "underline",
    5: "blink",
    7: "reverse",
    8: "hidden",
    9: "strike",
}
_CHANGES: dict[int, dict[str, Any]] = {
    **{code: {name: True} for code, name in _FLAGS.items()},
    **{code + 20: {name: False} for code, name in _FLAGS.items()},
    21: {"underline": True},
    22: {"bold": False, "dim": False},
    **{30 + index: {"foreground": index} for index in range(8)},
    **{40 + index: {"background": index} for index in range(8)},
    **{90 + index: {"foreground": 8 + index} for index in range(8)},
    **{100 + index: {"background": 8 + index} for index in range(8)},
    39: {"foreground": None},
    49: {"background": None},
}
_EXTENDED = {38: "foreground", 48: "background", 58: ""}


def _extended_color(numbers: list[int]) -> Color:
    match [min(number, 255) for number in numbers]:
        case [5, index]:
            return index
        case [2, red, green, blue] | [2, _, red, green, blue]:
            return f"#{red:02x}{green:02x}{blue:02x}"
    return None


@lru_cache(maxsize=1024)
def apply_sgr(style: TextStyle, parameters: str) -> TextStyle:
    """Return the style after an SGR sequence, whose parameters are digits, `;` and `:`."""
    groups = [[int(number or 0) for number in part.split(":")] for part in parameters.split(";")]
    while groups:
        code, *details = groups.pop(0)
        if code in _EXTENDED:
            if not details:
                count = 2 if groups[:1] == [[5]] else 4
                details, groups = [group[0] for group in groups[:count]], groups[count:]
            if name := _EXTENDED[code]:
                style = replace(style, **{name: _extended_color(details)})
        elif code == 0:
            style = PLAIN
        elif (code, details) == (4, [0]):
            style = replace(style, underline=False)
        else:
            style = replace(style, **_CHANGES.get(code, {}))
    return style


def _color_code(color: int | str, base: int) -> str:
    if isinstance(color, str):
        return f"{base + 8};2;" + ";".join(map(str, bytes.fromhex(color[1:])))
    if color < 8:
        return str(base + color)
    return str(base + 52 + color) if color < 16 else f"{base + 8};5;{color}"


def sgr(style: TextStyle) -> str:
    """Return the sequence that sets a style, whatever the one before it was."""
    codes = ["0", *(str(code) for code, name in _FLAGS.items() if getattr(style, name))]
    for color, base in ((style.foreground, 30), (style.background, 40)):
        if color is not None:
            codes.append(_color_code(color, base))
    return f"\x1b[{';'.join(codes)}m"
