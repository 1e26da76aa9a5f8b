"""JSON as settings files have it, read and edited in place: comments and layout stay as they are.

Beside comments it takes trailing commas, bare keys and single quotes.
"""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.limits import JSON_DEPTH

_BLANK = re.compile(r"(?:\s+|//[^\n]*|/\*.*?\*/)*", re.DOTALL)
_SCALAR = re.compile(r""""(?:[^"\\\n]|\\.)*"|'[^'\\\n]*'|[\w$+.-]+""")


@dataclass
class JsonNode:
    start: int
    end: int = 0
    value: Any = None
    children: list["JsonNode"] = field(default_factory=list)
    key: str = ""
    lead: int = 0
    """Where its key starts; in an array, where it does."""
    comma: int = -1
    """Where the comma after it stands."""


class _JsoncParser:
    def __init__(self, text: str, what: str) -> None:
        self.text, self.what, self.at = text, what, 0

    def fault(self, wanted: str) -> CtxError:
        line = self.text.count("\n", 0, self.at) + 1
        return invalid(f"{self.what} is not valid JSON: expected {wanted} on line {line}")

    def peek(self) -> str:
        blank = _BLANK.match(self.text, self.at)
        self.at = blank.end() if blank else self.at
        return self.text[self.at : self.at + 1]

    def scalar(self, *, is_key: bool) -> Any:
        word = match[0] if (match := _SCALAR.match(self.text, self.at)) else ""
        try:
            if word[:1] == "'" or (is_key and word[:1] not in '"'):
                value = word.strip("'")
            else:
                value = json.loads(word)
        except ValueError:
            raise self.fault("a key" if is_key else "a value") from None
        self.at += len(word)
        return value

    def node(self, depth: int = 0) -> JsonNode:
        opening = self.peek()
        node = JsonNode(self.at)
        if depth > JSON_DEPTH:
            raise self.fault("less nesting")
        if opening in ("{", "["):
            self.at += 1
            self.members(node, "}" if opening == "{" else "]", depth)
        else:
            node.value = self.scalar(is_key=False)
        node.end = self.at
        return node

    def members(self, node: JsonNode, closing: str, depth: int) -> None:
        while self.peek() != closing:
            if node.children and node.children[-1].comma < 0:
                raise self.fault(f"a comma or {closing}")
            lead, key = self.at, ""
            if closing == "}":
                key = self.scalar(is_key=True)
                if self.peek() != ":":
                    raise self.fault("a colon")
                self.at += 1
            node.children.append(child := self.node(depth + 1))
            child.lead, child.key = lead, key
            if self.peek() == ",":
                child.comma, self.at = self.at, self.at + 1
        self.at += 1
        if closing == "}":
            node.value = {child.key: child.value for child in node.children}
        else:
            node.value = [child.value for child in node.children]


def parse(text: str, what: str = "it", *, any_value: bool = False) -> JsonNode:
    """Parse a document, which must be an object unless `any_value` is set."""
    parser = _JsoncParser(text, what)
    if parser.peek() != "{" and not any_value:
        raise parser.fault("an object")
    top = parser.node()
    if parser.peek():
        raise parser.fault("the end")
    return top


def loads(text: str, what: str) -> dict[str, Any]:
    return dict(parse(text, what).value)


def _margin(text: str, at: int) -> str:
    line = text[text.rfind("\n", 0, at) + 1 : at]
    return line[: len(line) - len(line.lstrip())]


def insert(text: str, parent: JsonNode, key: str | None, value: Any) -> str:
    """Add a last member to an object, or with no key to an array."""
    newline = "\r\n" if "\r\n" in text else "\n"
    step = found[1] if (found := re.search(r'\n([ \t]+)["\w]', text)) else "  "
    outer, last = _margin(text, parent.start), next(reversed(parent.children), None)
    own_line = last and "\n" in text[parent.start : last.lead]
    margin = _margin(text, last.lead) if last and own_line else outer + step
    member = ("" if key is None else f"{json.dumps(key)}: ") + json.dumps(value, indent=step)
    comma = "," if last and last.comma >= 0 else ""
    member = f"\n{member}{comma}".replace("\n", newline + margin)
    # After any comment that follows the last member.
    head, tail = text[: parent.end - 1], text[parent.end - 1 :]
    gap, head = head[len(head.rstrip()) :], head.rstrip()
    if last and last.comma < 0:
        head = f"{head[: last.end]},{head[last.end :]}"
    return "".join((head, member, gap if "\n" in gap else newline + outer, tail))


def delete(text: str, parent: JsonNode, child: JsonNode) -> str:
    index = parent.children.index(child)
    head, tail = text[: child.lead], text[max(child.end, child.comma + 1) :]
    if child.comma < 0 and index:
        comma = parent.children[index - 1].comma
        head = head[:comma] + head[comma + 1 :]
    # A line comment above it must still end before what follows.
    return (head.rstrip() if re.match(r"[ \t]*\r?\n", tail) else head) + tail
