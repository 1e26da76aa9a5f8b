"""The hosts and the uses of secrets that a run was refused, as questions for later.

A connection cannot wait for a user who is away, so it is refused at once. The question has no store
of its own: it is open while the host is among the run's refusals, and the user has not decided.
"""

import os
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress

from cortexfs.abi.errors import CtxError
from cortexfs.abi.events import ApprovalRequest
from cortexfs.abi.hosts import parse_destination
from cortexfs.abi.messages import new_call_id
from cortexfs.abi.policy import NETWORK, Right, parse_right_line
from cortexfs.agents.definition import AgentDefinition
from cortexfs.agents.sessions.session import Session
from cortexfs.client import project_settings
from cortexfs.host import files, procfs

_GRANTED, _DECLINED = "grants", "declined"
_KINDS = ("network", "secret")


def _hosts(lines: Iterable[str]) -> list[Right]:
    with suppress(CtxError):
        rights = map(parse_right_line, lines)
        # The user is asked only about single hosts and secrets, so nothing else can be an answer.
        return [right for right in rights if right.kind in _KINDS and right != NETWORK]
    return []


def granted(session: Session) -> set[Right]:
    """Return the hosts that the user has allowed for this session."""
    return set(_hosts(session.load(_GRANTED, list[str]) or []))


def note_answer(session: Session, right: Right, *, is_granted: bool) -> None:
    name = _GRANTED if is_granted else _DECLINED
    session.save(name, sorted({*(session.load(name, list[str]) or []), str(right)}))


def allow_in_project(agent: AgentDefinition, workspace: str, right: Right) -> str:
    """Add a right to the project's file. If the agent still lacks it, this returns why."""
    project_settings.add_right(agent.instance, workspace, right)
    agent = AgentDefinition.named(agent.instance, agent.name).in_project(workspace)
    if refusal := agent.refusal(right):
        return f"allowed for this session only: {agent.project().notice or refusal.cause}"
    return ""


def right_of(question: ApprovalRequest) -> Right:
    return parse_right_line(question.id)


def _is_worth_asking(right: Right) -> bool:
    """A local port that the host does not serve was meant to be one of the sandbox's own."""
    if right.kind != "network":
        return True
    destination = parse_destination(right.name)
    return destination.host != "localhost" or destination.port in procfs.listening_ports()


def questions(
    agent: AgentDefinition, session: Session, run: str, refused: Iterable[str]
) -> list[ApprovalRequest]:
    """Return a question for each refused host that the user can allow, and has not decided on."""
    if not (hosts := _hosts(refused)) or not os.access(agent.folder, os.W_OK):
        return []
    decided = granted(session) | set(_hosts(session.load(_DECLINED, list[str]) or []))
    found, agent = [], agent.in_project(session.get("workspace"))
    with files.if_readable(), suppress(CtxError):  # An unreadable policy cannot be added to.
        for right in hosts:
            is_open = right not in decided and agent.refusal(right) and _is_worth_asking(right)
            # The user's answer cannot add to the policy of an ancestor.
            if is_open and not agent.permissions(also={right}).refusal(right):
                name, shown = f"{right.kind}:{right.name}", {"permission": right.permission}
                found.append(ApprovalRequest(str(right), name, shown, run=run))
    return found


async def ask_for_all(
    agent: AgentDefinition,
    session: Session,
    ask: Callable[[ApprovalRequest], Awaitable[str]],
    rights: list[Right],
) -> None:
    """Ask in one question for hosts that a program is known to need, before it is refused them."""
    declined = _hosts(session.load(_DECLINED, list[str]) or [])
    rights = [right for right in rights if right not in declined]
    if not rights or not os.access(agent.folder, os.W_OK):
        return
    hosts = ", ".join(right.name for right in rights)
    decision = await ask(ApprovalRequest(new_call_id(), f"network:{hosts}", {}))
    for right in rights:
        if decision == "allow_always":
            agent.allow(right)
        elif decision == "deny":
            note_answer(session, right, is_granted=False)
        elif decision.startswith("allow"):
            if decision == "allow_project":
                allow_in_project(agent, agent.grants.workspace, right)
            note_answer(session, right, is_granted=True)
            agent.grants.for_session.add(right)
    if decision.startswith("allow"):
        agent.log(f"the user granted {hosts}: {decision}")


def was_refused(question: ApprovalRequest) -> bool:
    """Whether a question is one of these, for which no call waits."""
    return ":" in question.name and question.id.startswith(f"{question.name} ")
