"""The flags for a run's options, which every command that starts a run declares from here.

Each flag sets the field of `requests.RunOptions` that has its `dest`. `ctx run` starts without
msgspec, so this module does not import that class, and a test keeps the two alike.
"""

import argparse
import math
from typing import Any

from cortexfs.abi.limits import BUDGET_KEYS


def _limit(text: str) -> tuple[str, float]:
    key, _, value = text.partition("=")
    try:
        number = float(value)
    except ValueError:
        number = math.nan
    if key not in BUDGET_KEYS or not 0 < number < math.inf:
        keys = ", ".join(BUDGET_KEYS)
        raise argparse.ArgumentTypeError(f"expected KEY=N, with N above 0 and a KEY of: {keys}")
    return key, number


_FLAGS: dict[str, dict[str, Any]] = {
    "--model": {
        "dest": "model",
        "default": "",
        "type": lambda name: name.removeprefix("model/"),
        "help": "use this model, for this run alone",
    },
    "--check": {
        "dest": "check",
        "default": "",
        "metavar": "COMMAND",
        "help": "a command that must pass in the sandbox before the run counts as done",
    },
    "--allow": {
        "dest": "allow",
        "action": "append",
        "default": [],
        "metavar": "RIGHT",
        "help": "grant a right for this run alone, such as 'network:example.org connect'",
    },
    "--mount": {
        "dest": "mounts",
        "action": "append",
        "default": [],
        "metavar": "DIR[:ro]",
        "help": "add a folder to this session; with --isolate, a repository is copied too",
    },
    "--limit": {
        "dest": "limits",
        "action": "append",
        "default": [],
        "type": _limit,
        "metavar": "KEY=N",
        "help": f"lower a limit for this run: {', '.join(BUDGET_KEYS)}",
    },
    "--isolate": {
        "dest": "isolate",
        "action": argparse.BooleanOptionalAction,
        "help": "start a session in a private copy of the workspace, to review and apply later",
    },
    "--from": {
        "dest": "from_ref",
        "default": "",
        "metavar": "REF",
        "help": "start the private copy at this commit or branch; implies --isolate",
    },
    "--read-only": {
        "dest": "read_only",
        "action": "store_true",
        "help": "make the workspace read-only for this run",
    },
    "--group": {
        "dest": "group",
        "default": "",
        "metavar": "NAME",
        "help": "give the run this label, by which ctx agent runs can select it",
    },
}


def add_run_flags(parser: argparse.ArgumentParser) -> None:
    for flag, settings in _FLAGS.items():
        parser.add_argument(flag, **settings)


def run_options(args: argparse.Namespace) -> dict[str, Any]:
    """Return the parsed flags as keyword arguments for a request."""
    options = {settings["dest"]: getattr(args, settings["dest"]) for settings in _FLAGS.values()}
    return options | {"limits": dict(args.limits)}
