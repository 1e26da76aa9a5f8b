"""Adding one value to a settings file, or dropping one, with the rest of its text untouched.

Whoever calls these reads the result back, and refuses one that means anything else.
"""

import json
import re
import tomllib
from collections.abc import Sequence
from typing import Any, Protocol

import yaml

from cortexfs.abi import jsonc
from cortexfs.abi.errors import invalid
from cortexfs.abi.text import one_line

# A last step that is a number is a place in a list.
Path = Sequence[str | int]


class Syntax(Protocol):
    def load(self, text: str) -> dict[str, Any]: ...

    def add(self, text: str, there: Path, missing: Path, value: Any) -> str:
        """`there` exists in the text, and `missing` leads on from it to the new value."""

    def drop(self, text: str, path: Path) -> str: ...


def nested(path: Path, value: Any) -> Any:
    for step in reversed(path):
        value = [value] if isinstance(step, int) else {step: value}
    return value


def appended(text: str, lines: str) -> str:
    """After a blank line, with the line endings that the text has."""
    newline = "\r\n" if "\r\n" in text else "\n"
    gap = "" if not text else newline if text.endswith("\n") else newline * 2
    return text + gap + lines.replace("\n", newline)


def cut(text: str, start: int, end: int) -> str:
    """Without what `appended` put there."""
    return re.sub(r"(?<=\n)\r?\n\Z", "", text[:start]) + text[end:]


class Json:
    def load(self, text: str) -> dict[str, Any]:
        return jsonc.loads(text, "it") if text.strip() else {}

    @staticmethod
    def _node(text: str, path: Path) -> jsonc.JsonNode:
        node = jsonc.parse(text)
        for step in path:
            places = {one.key: index for index, one in enumerate(node.children)}
            node = node.children[step if isinstance(step, int) else places[step]]
        return node

    def add(self, text: str, there: Path, missing: Path, value: Any) -> str:
        text, key = text if text.strip() else "{}\n", missing[0]
        name = key if isinstance(key, str) else None
        return jsonc.insert(text, self._node(text, there), name, nested(missing[1:], value))

    def drop(self, text: str, path: Path) -> str:
        return jsonc.delete(text, self._node(text, path[:-1]), self._node(text, path))


class Toml:
    def load(self, text: str) -> dict[str, Any]:
        try:
            return tomllib.loads(text)
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise invalid(f"it is not valid TOML: {one_line(str(error))}") from None

    def add(self, text: str, there: Path, missing: Path, value: Any) -> str:
        name = ".".join(map(str, (*there, *missing)))
        lines = (f"{key} = {json.dumps(one, ensure_ascii=False)}\n" for key, one in value.items())
        return appended(text, f"[{name}]\n{''.join(lines)}")

    def drop(self, text: str, path: Path) -> str:
        name = re.escape(".".join(map(str, path)))
        # A table runs to its last setting. Comments after that belong to what follows.
        table = rf"^\[{name}[].].*\n?(?:(?:[ \t]*(?:#.*)?\r?\n)*[ \t]*[^[#\s].*\n?)*"
        while found := re.search(table, text, re.MULTILINE):
            text = cut(text, *found.span())
        return text


class Yaml:
    def load(self, text: str) -> dict[str, Any]:
        try:
            value = yaml.safe_load(text) or {}
        except yaml.MarkedYAMLError as error:
            # Its own text quotes the line, which may hold a key.
            where = f" on line {error.problem_mark.line + 1}" if error.problem_mark else ""
            raise invalid(f"it is not valid YAML: {one_line(str(error.problem))}{where}") from None
        except (yaml.YAMLError, ValueError, RecursionError) as error:
            raise invalid(f"it is not valid YAML: {one_line(str(error))}") from None
        if not isinstance(value, dict):
            raise invalid("it is not a YAML mapping")
        return value

    @staticmethod
    def _nodes(text: str, path: Path) -> tuple[Any, Any]:
        """The key, and the value, at `path`. An item of a list stands for both."""
        node: Any = yaml.compose(text, yaml.SafeLoader)
        key = node
        for step in path:
            if isinstance(step, int):
                key = node = node.value[step]
            elif not (pairs := [pair for pair in node.value if pair[0].value == step]):
                raise invalid(f"its {step} comes from a merge")
            else:
                key, node = pairs[-1]
        return key, node

    @staticmethod
    def _line_end(text: str, node: Any) -> int:
        while isinstance(node.value, list) and node.value and not node.flow_style:
            node = node.value[-1]
            node = node[1] if isinstance(node, tuple) else node
        return text.find("\n", node.end_mark.index - 1) + 1 or len(text)

    def add(self, text: str, there: Path, missing: Path, value: Any) -> str:
        lines = yaml.safe_dump(nested(missing, value), sort_keys=False, width=1 << 20)
        if not there:
            return appended(text, lines)
        key, node = self._nodes(text, there)
        column, at = node.start_mark.column, self._line_end(text, node)
        head, newline = text[:at], "\r\n" if "\r\n" in text else "\n"
        if not node.value or isinstance(node, yaml.ScalarNode):
            head = head[: node.start_mark.index].rstrip(" ") + head[node.end_mark.index :]
            column = key.start_mark.column + 2
        indented = "".join(f"{' ' * column}{line}{newline}" for line in lines.splitlines())
        return head + newline * (not head.endswith("\n")) + indented + text[at:]

    def drop(self, text: str, path: Path) -> str:
        key, node = self._nodes(text, path)
        return cut(text, text.rfind("\n", 0, key.start_mark.index) + 1, self._line_end(text, node))


def syntax_of(file: str) -> Syntax:
    return Toml() if file.endswith(".toml") else Yaml() if file.endswith(".yaml") else Json()
