"""msg.send, msg.read and job.add."""

from cortexfs.abi.names import check_name
from cortexfs.abi.policy import Right
from cortexfs.inbox import jobs, mail
from cortexfs.memory.scope import store_of
from cortexfs.tools.function import tool
from cortexfs.tools.hosted_context import ToolContext
from cortexfs.tools.memory_access import SPACE, granted_spaces, scope_of

# A tool's result is cut at 64 KiB, and a message that was claimed must not be what is cut.
_ENOUGH_CHARACTERS = 12_000


@tool(
    name="msg.send",
    direct=True,
    parameters={
        "to": 'An agent\'s name, or "user".',
        "text": "The message.",
        "space": SPACE,
    },
)
def send(context: ToolContext, /, to: str, text: str, space: str = "") -> str:
    """Leave a message for an agent's next turn, or for the user with to="user"."""
    scope = scope_of(context, space, "write")
    if not mail.mailbox(scope, to).startswith("@"):
        context.require(Right("agent", to, "write"))
    return mail.send(scope, to, text)


@tool(
    name="msg.read",
    direct=True,
    parameters={
        "space": SPACE,
    },
)
def read(context: ToolContext, /, space: str = "") -> str:
    """Read your unread messages."""
    boxes = mail.own_mailboxes(scope_of(context, space))
    texts: list[str] = []
    for name in [space] if space else ["", *granted_spaces(context)]:
        for message in mail.list_messages(store_of(context.instance, name), boxes):
            if texts and sum(map(len, texts)) + len(message.text) > _ENOUGH_CHARACTERS:
                return "\n\n".join([*texts, "[there are more; read again]"])
            if mail.claim(message):
                texts.append(message.as_text())
    return "\n\n".join(texts) or "no unread messages"


@tool(
    name="job.add",
    direct=True,
    parameters={
        "agent": "Its name.",
        "task": "All that it needs to know.",
    },
)
def add_job(context: ToolContext, /, agent: str, task: str) -> str:
    """Queue a task for an agent on this workspace, and return the job's id without waiting."""
    context.require(Right("agent", check_name(agent, "agent"), "start"))
    fields = context.job_fields()
    return jobs.add(scope_of(context, "", "write"), agent, task, fields, context.session).id
