"""Rights that the user grants beside an agent's policy: with `--allow`, or when asked."""

import dataclasses
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
from msgspec.structs import replace

from cortexfs.abi.controls import AgentFile
from cortexfs.abi.errors import CtxError, explain
from cortexfs.abi.events import ApprovalRequest, Notice
from cortexfs.abi.messages import new_call_id
from cortexfs.abi.policy import Right, parse_right_line
from cortexfs.abi.requests import Send
from cortexfs.abi.text import one_line
from cortexfs.agents.definition import AgentDefinition
from cortexfs.agents.sessions import further_folders, refused_hosts
from cortexfs.agents.sessions.session import Session
from cortexfs.client import model_catalog
from cortexfs.host.identity import Identity

if TYPE_CHECKING:  # Commands import this module, and trio would add half to their time.
    from cortexfs.agents.runs.run import ActiveRun

S = TypeVar("S", bound=Send)


def authorize(agent: AgentDefinition | None, send: S, caller: Identity) -> S:
    """Check what `send` wants to grant, and return it as it takes effect.

    Only a caller who may edit the policy may add to it.
    """
    if not (send.allow or send.mounts or send.ask_network or send.model):
        return send
    flag = "--allow" if send.allow else "--mount"
    if agent is None:
        if send.allow or send.mounts:
            raise CtxError("EINVAL", "a model has no policy to add to", f"leave out {flag}")
        return send
    if not caller.has_permission(os.stat(agent.folder), os.W_OK):
        if send.allow or send.mounts:
            cause = f"{flag} is only for those who may edit the policy of {agent.name}"
            remedy = f"make your own: ctx agent new NAME --from {agent.name}"
            raise CtxError("EACCES", cause, remedy)
        return replace(send, ask_network=False)
    if send.model:
        model = model_catalog.resolve(agent.instance, send.model)
        if agent.refusal(right := Right("model", send.model, "use"), model):
            send = replace(send, allow=[*send.allow, str(right)])
    if not (rights := set(map(parse_right_line, send.allow))):
        return send
    permissions = agent.permissions(also=rights)
    for right in sorted(rights):
        if refusal := permissions.refusal(right):
            raise refusal
    return send


def _workspace(agent: AgentDefinition, session: Session, send: Send) -> str:
    """Return the session's workspace. A run that names another is refused, and changes nothing."""
    named = os.path.realpath(send.workspace) if send.workspace else ""
    if not session.exists():
        return named or session.get("workspace")
    stored = session.get("workspace")
    # Any member of a space can write a shared session's, so that counts only if the user names it.
    return stored if send.scope != "shared" or named == stored else agent.grants.workspace


def add_folders(agent: AgentDefinition, folders: list[str]) -> None:
    """Set the folders of `--mount`. Raises if one is beyond what the agent's ancestors have."""
    before, agent.grants.mounts = agent.grants.mounts, further_folders.parsed(folders)
    if agent.grants.mounts:
        shown = outside_plan_mode(agent).sandbox_policy().mounts
        for mount in agent.grants.mounts:
            if mount not in shown:
                agent.grants.mounts, parent = before, agent.read(AgentFile.parent)
                cause = f"{agent.name} may not have {mount.source}, which its parent {parent} lacks"
                raise CtxError("EACCES", cause, "add it to the `mount` file of each ancestor")


@contextmanager
def for_run(agent: AgentDefinition, session: Session, send: Send) -> Iterator[None]:
    """Add the rights of `--allow` for one run, and those that the session has stored."""
    # Others can write a shared session, and the user can write any of their own.
    agent.grants.is_store_trusted = send.scope == "private" and os.access(agent.folder, os.W_OK)
    agent.grants.stored = partial(refused_hosts.granted, session)
    agent.grants.refresh()
    agent.grants.workspace = _workspace(agent, session, send)
    earlier = further_folders.stored(session) if agent.grants.is_store_trusted else []
    add_folders(agent, [*earlier, *send.mounts])
    agent.grants.for_run = set(map(parse_right_line, send.allow))
    agent.grants.is_read_only, agent.grants.depth = send.read_only, send.depth
    try:
        yield
    finally:
        agent.grants.for_run, agent.grants.is_read_only = set(), False


def outside_plan_mode(agent: AgentDefinition) -> AgentDefinition:
    """Return the agent with its rights to write. The model is told of plan mode separately."""
    grants = msgspec.structs.replace(agent.grants, is_read_only=False)
    return dataclasses.replace(agent, grants=grants)


def note_changes(agent: AgentDefinition, session: Session) -> list[str]:
    """Store the present rights, and return a notice for the model if they are not the last ones.

    The prompt states the rights, and must not change, so what differs is appended to the history.
    """
    rights = outside_plan_mode(agent).permissions().rights()
    present = sorted(str(right) for right in rights if right.kind != "model")
    if (told := session.load("rights", list[str])) == present:
        return []
    session.save("rights", present)
    if told is None:
        return []
    changes = {"now have": {*present} - {*told}, "no longer have": {*told} - {*present}}
    parts = (f"you {verb} {', '.join(sorted(which))}" for verb, which in changes.items() if which)
    return [f"[The user has changed your rights: {one_line('; '.join(parts), 2000)}]"]


async def ask(
    agent: AgentDefinition,
    session: Session,
    active: "ActiveRun",
    right: Right,
    shown: dict[str, Any],
) -> None:
    """Ask the user for a right, and grant it for as long as they say."""
    request = ApprovalRequest(new_call_id(), f"{right.kind}:{right.name}", shown)
    decision = await active.ask(request)
    if decision == "allow_once":
        agent.grants.for_call.add(right)
    elif decision == "allow_always":
        try:
            agent.allow(right)
        except OSError as error:
            active.emit(Notice(f"allowed for this session only; the policy: {error.strerror}"))
            decision = "allow_session"
    elif decision == "allow_project":
        try:
            problem = refused_hosts.allow_in_project(agent, agent.grants.workspace, right)
        except (CtxError, OSError) as error:
            problem = f"allowed for this session only: {explain(error).cause}"
        if problem:
            active.emit(Notice(problem, is_warning=True))
            decision = "allow_session"
    if decision == "allow_session":
        refused_hosts.note_answer(session, right, is_granted=True)
        agent.grants.for_session.add(right)
    elif decision == "deny":
        refused_hosts.note_answer(session, right, is_granted=False)
    if decision.startswith("allow"):
        agent.log(f"the user granted {right}: {decision}")
