"""Turn values into HTML. Whatever an agent has written stays text."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup

from cortexfs.abi.text import age, escape, plural
from cortexfs.terminal.styles import Color, TextStyle

_MAX_MARKDOWN, _MAX_CELLS = 100_000, 20_000
_CUBE = (0, 95, 135, 175, 215, 255)
_BASIC_COLORS = (
    *("#1e1e1e", "#e5626a", "#5fb865", "#d9b350", "#5f9ee8", "#c07be0", "#4fb8c4", "#d4d4d4"),
    *("#767676", "#ff8088", "#7ee287", "#f0d070", "#80b8ff", "#dca0f8", "#70dce8", "#ffffff"),
)


class _SafeMarkdown(MarkdownIt):
    """No HTML, no image, and links only to the web."""

    def __init__(self) -> None:
        super().__init__("js-default", {"html": False})
        # Each use of a reference would repeat its address, however long that is.
        self.disable(["image", "reference"])
        for name in ("link_open", "th_open", "td_open"):
            self.add_render_rule(name, _opening_tag)

    def validateLink(self, url: str) -> bool:
        return url.lower().startswith(("http://", "https://"))


def _opening_tag(renderer: Any, tokens: Sequence[Token], index: int, options: Any, env: Any) -> str:
    token = tokens[index]
    token.attrs.pop("style", None)  # The page's policy allows no inline style.
    if token.tag == "a":
        # A link's text can name another place, so its title is always the real one.
        token.attrs |= {"rel": "noopener noreferrer", "target": "_blank"}
        token.attrs["title"] = token.attrs["href"]
    return str(renderer.renderToken(tokens, index, options, env))


_MARKDOWN = _SafeMarkdown()


def _most_cells(text: str) -> int:
    """A table's short rows are filled up, so a little text can make very many cells."""
    blocks = (block.split("\n") for block in text.split("\n\n"))
    return sum(len(lines) * max(line.count("|") for line in lines) for lines in blocks)


def _markdown(text: str) -> Markup:
    if len(text) > _MAX_MARKDOWN or _most_cells(text) > _MAX_CELLS:
        return Markup("<pre>{}</pre>").format(escape(text))
    # Again afterwards, as an entity or a link's address can spell any character.
    return Markup(escape(_MARKDOWN.render(escape(text))))


def _hex(color: Color) -> str:
    if not isinstance(color, int):
        return color or ""
    if color < 16:
        return _BASIC_COLORS[color]
    if color >= 232:
        return "#" + f"{8 + 10 * (color - 232):02x}" * 3
    red, rest = divmod(color - 16, 36)
    return "#" + "".join(f"{_CUBE[level]:02x}" for level in (red, *divmod(rest, 6)))


def _colors(style: TextStyle) -> dict[str, str | None]:
    """Return the attributes from which the page's script colours a piece of a screen."""
    front, back = _hex(style.foreground), _hex(style.background)
    if style.reverse:
        front, back = back or _BASIC_COLORS[0], front or _BASIC_COLORS[7]
    flags = [name for name in ("bold", "dim", "italic", "underline") if getattr(style, name)]
    return {
        "data-front": front or None,
        "data-back": back or None,
        "class": " ".join(flags) or None,
    }


def _money(cost: float | None) -> str:
    if cost is None:
        return "?"
    return f"{cost:.4f}" if 0 < cost < 0.01 else f"{cost:,.2f}"


def _duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def link(view: str, **parameters: object) -> str:
    given = {name: str(value) for name, value in parameters.items() if value}
    return f"/{view}?{urlencode(given, safe='/', errors='backslashreplace')}".removesuffix("?")


def _shown(value: Any) -> Any:
    """Control characters, and those that reorder text, are written as escapes."""
    return escape(value) if type(value) is str else value


_TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).parent / "templates"),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_shown,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals |= {"link": link, "plural": plural}
_TEMPLATES.filters |= {"markdown": _markdown, "colors": _colors, "money": _money, "age": age}
_TEMPLATES.filters |= {"duration": _duration, "basename": os.path.basename}
_TEMPLATES.filters["number"] = lambda count: "?" if count is None else f"{count:,}"


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(values)
