"""The debug models, which need no provider.

`echo` repeats the prompt. `tool` makes one tool call for each line of the prompt.
"""

from cortexfs.abi import frames
from cortexfs.abi.errors import CtxError
from cortexfs.abi.events import Usage
from cortexfs.abi.messages import Call, Message, Request, new_call_id
from cortexfs.models.protocol import ListedModel, Reply


def _call(line: str) -> Call:
    name, *rest = line.split(None, 1)
    call_id = new_call_id()
    try:
        arguments = frames.parse_object(rest[0] if rest else "{}", "the input")
    except CtxError:
        return Call(call_id, name, rest[0])
    return Call(call_id, "tsh", {"tool": name, "input": arguments})


def _next_call(task: str, since: list[Message]) -> Message:
    lines = [line for line in task.split("\n") if line.strip()]
    results = [message.content.removesuffix("\n") for message in since if message.role == "tool"]
    if len(results) < len(lines):
        return Message("assistant", "", tool_calls=[_call(lines[len(results)])])
    return Message("assistant", "\n".join(results))


def list_models() -> list[ListedModel]:
    return [ListedModel("echo"), ListedModel("tool")]


def answer(model: str, request: Request) -> Reply:
    messages = request.messages
    # Messages that the runtime adds in the user's role have a name, so skip those.
    last = max((i for i, m in enumerate(messages) if m.role == "user" and not m.name), default=-1)
    task = messages[last].content if last >= 0 else ""
    if model != "tool":
        message = Message("assistant", task)
    elif request.tools:
        message = _next_call(task, messages[last + 1 :])
    else:
        raise CtxError(
            "EINVAL",
            "debug/tool makes tool calls, and only an agent can run them",
            "make one that uses it: ctx agent new demo --from coder --model debug/tool",
        )
    return Reply(message, Usage(request.tokens(), message.tokens()))
