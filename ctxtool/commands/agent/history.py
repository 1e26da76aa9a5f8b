"""Print a session's messages. --json prints them as they are stored, one to a line."""

import argparse

from cortexfs.abi import frames
from cortexfs.abi.events import ToolCall
from cortexfs.abi.messages import Message
from cortexfs.abi.transcript import describe_call
from cortexfs.agents.execution.tool_runner import unwrap
from cortexfs.host.console import say, warn
from ctxtool.common import session_args
from ctxtool.common.output import add_json


def define(parser: argparse.ArgumentParser) -> None:
    session_args.add_session(parser)
    add_json(parser)


def as_text(message: Message) -> str:
    role = "tool (failed)" if message.is_error else message.role
    lines = [message.content.rstrip()] if message.content.strip() else []
    lines += [describe_call(ToolCall(call.id, *unwrap(call)), 2000) for call in message.tool_calls]
    return f"{role}: " + "\n".join(lines).replace("\n", "\n  ")


def run(args: argparse.Namespace) -> None:
    messages, damaged = session_args.to_read(args)[1].messages()
    for _, message in messages:
        say(frames.dumps(message) if args.json else as_text(message))
    if damaged:
        warn(f"warning: skipped {damaged} damaged record(s)")
