"""Extract the headings of a Markdown file, each with the line range of its section."""

import re

from markdown_it import MarkdownIt

from cortexfs.outlines.definitions import Definition
from cortexfs.outlines.syntax_nodes import first_line

_FRONT_MATTER = re.compile(r"\A---\n[\w-]+:.*?\n(---|\.\.\.)\n", re.DOTALL)


def headings(text: str, lines: int) -> list[Definition]:
    # Blank the front matter, or its closing dashes would turn its last line into a heading.
    text = _FRONT_MATTER.sub(lambda match: "\n" * match[0].count("\n"), text)
    tokens = MarkdownIt().disable("inline").parse(text)
    found: list[Definition] = []
    within: list[tuple[int, Definition]] = []
    for index, token in enumerate(tokens):
        if token.type != "heading_open" or token.level or not token.map:
            continue
        level, line = int(token.tag[1]), token.map[0] + 1
        while within and within[-1][0] >= level:
            within.pop()[1].last = line - 1
        name = " ".join(tokens[index + 1].content.split())
        symbol = f"{within[-1][1].symbol}.{name}" if within else name
        signature = f"{'#' * level} {name}"
        heading = Definition(
            name, symbol, "block", signature, depth=len(within), lead=line, first=line, last=lines
        )
        after = tokens[index + 3 : index + 5]
        if after and after[0].type == "paragraph_open":
            heading.doc = first_line(after[1].content)
        found.append(heading)
        within.append((level, heading))
    return found
