"""The public interface, one fact to a line. To pin what is new:

PYTHONPATH=tests python tests/release/surface.py > tests/release/interface.txt
"""

import inspect
import typing

import msgspec

from cortexfs import bootstrap, sdk
from cortexfs.abi import controls, events, layout, policy
from cortexfs.agents.server import agent_file, socket_requests
from cortexfs.fs import xattrs
from cortexfs.models import command_line
from ctxtool.parser import actions, build_parser, subcommands


def _command(name, parser):
    yield f"command {name}"
    for action in actions(parser):
        yield from (f"command {name} {flag}" for flag in action.option_strings if flag != "-h")
        if not isinstance(action.choices, dict | None):
            yield from (f"command {name} {action.dest}={word}" for word in action.choices)
    for word, inner in subcommands(parser).items():
        yield from _command(f"{name} {word}", inner)


def _frame(kind, shape):
    for field in msgspec.structs.fields(shape):
        yield f"{kind} {shape.__struct_config__.tag} {field.name}"
    yield f"{kind} {shape.__struct_config__.tag}"


def _python(name, value):
    yield f"python {name}"
    if inspect.isclass(value):
        for member in (key for key in vars(value) if key == "__init__" or key[0] != "_"):
            yield from _python(f"{name}.{member}", getattr(value, member))
    elif inspect.isfunction(value):
        yield from (f"python {name}({word})" for word in inspect.signature(value).parameters)


def facts():
    yield from (f"root {name}" for name in layout.ROOT_ENTRIES)
    yield from (f"attribute {name}" for name in xattrs.NAMES)
    yield from (
        f"control {kind} {name}" for kind, table in controls.TABLES.items() for name in table
    )
    yield from (
        f"policy {kind} {word}" for kind, words in policy.PERMISSIONS.items() for word in words
    )
    for name, parser in (
        ("ctx", build_parser([])),
        ("MODEL", command_line.PARSER),
        ("AGENT", agent_file.PARSER),
    ):
        yield from _command(name, parser)
    for shape in socket_requests._OPS:
        yield from _frame("request", shape)
    for shape in typing.get_args(events.AnyEvent):
        yield from _frame("event", shape)
    for name in sdk.__all__:
        yield from _python(f"sdk.{name}", getattr(sdk, name))
    for _, path, files in bootstrap._shipped():
        yield f"shipped {path}"
        schema = msgspec.json.decode(files.get("schema") or "{}")
        yield from (f"shipped {path} {field}" for field in schema.get("properties", ()))


if __name__ == "__main__":
    print("\n".join(sorted(set(facts()))))
