"""Format a session's messages and its request preview, for commands and the REPL."""

from cortexfs.abi.events import ToolCall
from cortexfs.abi.messages import Message
from cortexfs.abi.text import one_line
from cortexfs.abi.transcript import describe_call
from cortexfs.agents.prompt.context import RequestPreview, body_of
from cortexfs.host.console import say
from cortexfs.tools.shell_calls import unwrap
from ctxtool.common.printing import table_lines


def as_text(message: Message) -> str:
    """Return a message as its role followed by its text and tool calls."""
    role = "tool (failed)" if message.is_error else message.role
    lines = [message.content.rstrip()] if message.content.strip() else []
    lines += [describe_call(ToolCall(call.id, *unwrap(call)), 2000) for call in message.tool_calls]
    return f"{role}: " + "\n".join(lines).replace("\n", "\n  ")


def show_pack(pack: RequestPreview) -> None:
    """Print a request preview as a table with one row for each part."""
    rows = [
        {"tokens": p.tokens, "kind": p.kind, "name": p.name, "starts": one_line(body_of(p), 60)}
        for p in pack.parts
    ]
    say("\n".join(table_lines(rows)))
    window = f" of {pack.window} ({pack.tokens / pack.window:.0%})" if pack.window else ""
    say(f"about {pack.tokens}{window} tokens to {pack.model}")
