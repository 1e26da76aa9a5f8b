"""The grammar of `.ctx/project.toml`. `client/project_settings.py` says when it applies."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.lines import to_text
from cortexfs.abi.mounts import parse_folder
from cortexfs.abi.policy import Right, parse_right_line
from cortexfs.abi.text import one_line

PROJECT_FILE = ".ctx/project.toml"
MAX_PROJECT_BYTES = 64 * 1024

T = TypeVar("T")


class ProjectPatterns(tuple[str, ...]):
    """A project's `hide` list. Unlike an agent's, it has no say in what is exempt."""


class ProjectFile(NamedTuple):
    """The settings in one version of the file. Each field is a key."""

    allow: tuple[Right, ...] = ()
    check: str = ""
    setup: str = ""
    hide: tuple[str, ...] = ()
    approval: tuple[str, ...] = ()
    """Tools' names, and the first words of commands."""
    mount: tuple[str, ...] = ()
    """Each is `DIR` or `DIR:ro`, and may be relative to the project."""
    env: tuple[tuple[str, str], ...] = ()

    @property
    def only_restricts(self) -> bool:
        return self == ProjectFile(hide=self.hide, approval=self.approval)


def _string(value: object) -> str:
    if not isinstance(value, str):
        raise invalid(f"{one_line(str(value), 40)} is not a string", "write one string, in quotes")
    if "\0" in value:
        raise invalid("a string holds a NUL character", "remove it")
    if "\xa0" in value:  # A pattern or a command that was pasted with one would not match or run.
        raise invalid(f"{value[:40]!r} holds a no-break space", "type a plain space there")
    return value


def _command(value: object) -> str:
    return _string(value).strip()


def _list_of(parse: Callable[[str], T]) -> Callable[[object], tuple[T, ...]]:
    def parse_list(value: object) -> tuple[T, ...]:
        if not isinstance(value, list):
            raise invalid("it is not a list", 'write it like ["one", "two"]')
        lines = [_string(item).strip() for item in value]
        if any(not line or "\n" in line for line in lines):
            raise invalid("an entry is empty, or has several lines", "write one in each string")
        return tuple(map(parse, lines))

    return parse_list


def _right(line: str) -> Right:
    right = parse_right_line(line)
    if (right.kind, right.name) == ("mount", "workspace"):
        remedy = "leave it to each agent's policy, so that one which only reviews stays read-only"
        raise invalid(f"a project cannot grant {right}", remedy)
    return right


def _pattern(line: str) -> str:
    if line == "!" or line.endswith("\\"):
        raise invalid(f"the pattern {line[:80]!r} is unfinished")
    return line


def _approval(line: str) -> str:
    if re.search(r"""[*;&|<>()$`"'\\]""", line):
        remedy = 'write the name of a tool, or the first words of a command, like "git push"'
        raise invalid(f"{line[:80]!r} holds a pattern or shell syntax", remedy)
    return " ".join(line.split())


def _folder(line: str) -> str:
    parse_folder(line, "/project/folder", "/home/user")
    return line


def _variables(value: object) -> tuple[tuple[str, str], ...]:
    if not isinstance(value, dict):
        raise invalid("it is not a table", 'write [env], and below it lines like NAME = "value"')
    variables = []
    for name, given in value.items():
        if name in ProjectFile._fields:
            raise invalid(f"{name} stands below [env], so it is a variable", "move it above that")
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise invalid(f"{name[:40]!r} cannot name a variable")
        text = str(given).lower() if isinstance(given, int) else _string(given)
        variables.append((name, text))
    return tuple(variables)


_PARSERS: dict[str, Callable[[object], Any]] = {
    "allow": _list_of(_right),
    "check": _command,
    "setup": _command,
    "hide": _list_of(_pattern),
    "approval": _list_of(_approval),
    "mount": _list_of(_folder),
    "env": _variables,
}


def _unknown_key(key: str) -> CtxError:
    import difflib

    remedy = f"the keys are: {', '.join(_PARSERS)}"
    for nearest in difflib.get_close_matches(key[:40].lower(), _PARSERS, 1, 0.5):
        remedy = f"the nearest is {nearest}; {remedy}"
    return invalid(f"unknown key {key[:40]!r}", remedy)


def parse_project_file(data: bytes) -> ProjectFile:
    import tomllib  # Most runs have no such file.

    if len(data) > MAX_PROJECT_BYTES:
        raise invalid(
            f"it has more than {MAX_PROJECT_BYTES} bytes", "move a long command to a script"
        )
    try:
        table = tomllib.loads(to_text(data))
    except (ValueError, RecursionError) as error:
        raise invalid(f"it is not TOML: {one_line(str(error), 200)}", "correct that") from None
    fields = {}
    for key, value in table.items():
        if key not in _PARSERS:
            raise _unknown_key(key)
        try:
            fields[key] = _PARSERS[key](value)
        except CtxError as error:
            raise invalid(f"{key}: {error.cause}", error.remedy) from None
    return ProjectFile(**fields)


def with_right(data: bytes, right: Right) -> bytes:
    """Return a valid file with one more right in `allow`, and with its comments as they are."""
    import tomlkit

    before = parse_project_file(data)
    if right in before.allow:
        return data
    document = tomlkit.parse(to_text(data))
    if "allow" not in document:
        document["allow"] = tomlkit.array().multiline(True)
    rights: Any = document["allow"]
    rights.append(str(right))
    text = tomlkit.dumps(document)
    edited = (text.replace("\n", "\r\n") if b"\r\n" in data else text).encode()
    # The result may be trusted unseen.
    if parse_project_file(edited) != before._replace(allow=(*before.allow, right)):
        raise invalid(f"{right} cannot be added to {PROJECT_FILE}", "add it to `allow` yourself")
    return edited
