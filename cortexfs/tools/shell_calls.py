"""Read a model's call of `tsh`, through which it calls every tool that is not declared to it."""

from typing import Any

from cortexfs.abi import frames
from cortexfs.abi.errors import CtxError
from cortexfs.abi.messages import Call
from cortexfs.tools.catalog import TSH


def unwrap(call: Call) -> tuple[str, dict[str, Any] | str]:
    """Return the tool that a call means, and its input. Input that is not an object stays text."""
    arguments = call.arguments
    if call.name != TSH.name or isinstance(arguments, str) or "tool" not in arguments:
        return call.name, arguments
    # Small models put the input beside `tool`, or quote it. The meaning is clear either way.
    given = arguments.get("input", {k: v for k, v in arguments.items() if k != "tool"}) or {}
    if isinstance(given, str):
        try:
            given = frames.parse_object(given, "the input")
        except CtxError:
            return str(arguments["tool"]), given
    return str(arguments["tool"]), given if isinstance(given, dict) else frames.dumps(given)
