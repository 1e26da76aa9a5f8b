"""Show, check, grant and revoke an agent's rights. A right is given as `CLASS:NAME PERMISSION`."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from cortexfs.abi.errors import CtxError
from cortexfs.abi.policy import Right, Rule, parse_right_line, rights_of
from cortexfs.abi.text import one_line
from cortexfs.agents.definition import AgentDefinition
from cortexfs.agents.sessions import run_records
from cortexfs.agents.sessions.directory import SessionDirectory
from cortexfs.agents.sessions.session import Session
from cortexfs.client import model_catalog
from cortexfs.client.objects import Object
from cortexfs.host import files
from cortexfs.network import secret_store
from cortexfs.operations.live_runs import live_runs
from cortexfs.sandbox.workspace_paths import workspace_for
from cortexfs.service.instance import require
from cortexfs.tools import catalog


class ListedRight(NamedTuple):
    """A right that an agent's policy or the project names, or that one session was granted."""

    right: str
    allowed: bool
    note: str


class AgentRights(NamedTuple):
    """An agent's rights, and the subjects of the rules in its policy that do not apply to it."""

    subject: str
    rights: list[ListedRight]
    other_subjects: list[str]


class Verdict(NamedTuple):
    """Whether an agent has a right."""

    right: str
    rule: str
    """The line of policy that grants it."""
    refusal: CtxError | None
    missing: str
    """A warning, if it names something that does not exist. That may be a typo."""


class Refused(NamedTuple):
    """What the present or last run of a session was refused, and the agent still lacks."""

    session: str
    rights: list[Verdict]


def _agent(name: str) -> AgentDefinition:
    return AgentDefinition.existing(require(), name)


def _target(agent: AgentDefinition, right: Right) -> Object | None:
    """Return the tool or model whose own policy also applies to the right."""
    if right.kind == "tool":
        return catalog.find(agent.tool_path(), right.name)
    if right.kind == "model":
        with suppress(CtxError):
            return model_catalog.resolve(agent.instance, right.name)
    return None


def _missing(agent: AgentDefinition, right: Right) -> str:
    kind, name, permission = right
    if kind in ("tool", "model"):
        exists = _target(agent, right) is not None
    elif kind == "agent" and permission != "create":
        exists = AgentDefinition.named(agent.instance, name).exists()
    elif kind == "secret":
        exists = name in secret_store.names(agent.instance)
    else:
        exists = kind != "shared" or os.path.isdir(f"{agent.instance.root}/shared/{name}")
    return "" if exists else f"there is no {'space' if kind == 'shared' else kind} {name}"


def _verdict(agent: AgentDefinition, right: Right) -> Verdict:
    refusal = agent.refusal(right, _target(agent, right))
    return Verdict(str(right), str(Rule(agent.subject, right)), refusal, _missing(agent, right))


def _session_grants(agent: AgentDefinition) -> Iterator[tuple[Session, list[str]]]:
    """Yield each session in which the user has allowed hosts when asked, with those rights."""
    sessions = SessionDirectory.of(agent.instance, agent.name)
    with files.if_readable():
        for session in map(sessions.session, sessions.names()):
            if granted := session.load("grants", list[str]):
                yield session, granted


def _project_rights(agent: AgentDefinition, directory: str) -> list[ListedRight]:
    try:
        here = agent.in_project(workspace_for(agent.instance, directory))
        permissions = here.permissions()
    except CtxError:  # The directory is no project, or its file is invalid.
        return []
    return [
        ListedRight(str(right), not permissions.refusal(right), "from this project's file")
        for right in sorted(permissions.project.granted.allow)
    ]


def list_rights(agent: str, directory: str) -> AgentRights:
    definition = _agent(agent)
    permissions, listed = definition.permissions(), []
    _, subject, rules = permissions.layers[0]
    for right in sorted(rights_of(rules, subject)):
        refusal = permissions.refusal(right, _target(definition, right))
        note = refusal.cause.rpartition(": ")[2] if refusal else _missing(definition, right)
        listed.append(ListedRight(str(right), not refusal, note))
    listed += _project_rights(definition, directory)
    for session, granted in _session_grants(definition):
        note = f"only in the session {session.name}"
        listed += [ListedRight(one_line(right), True, note) for right in granted]
    return AgentRights(subject, listed, sorted({rule.subject for rule in rules} - {subject}))


def check(agent: str, right: str) -> Verdict:
    return _verdict(_agent(agent), parse_right_line(right))


def allow(agent: str, right: str) -> Verdict:
    """Add a rule to the agent's policy. An ancestor or a tool may still refuse the right."""
    definition, parsed = _agent(agent), parse_right_line(right)
    definition.allow(parsed)
    return _verdict(definition, parsed)


def revoke(agent: str, right: str) -> Verdict:
    """Take a right out of the policy, and out of every session. A wider rule may still allow it."""
    definition, parsed = _agent(agent), parse_right_line(right)
    was_granted = False
    if parsed.kind in ("network", "secret"):
        for session, granted in _session_grants(definition):
            was_granted |= str(parsed) in granted
            session.save("grants", [other for other in granted if other != str(parsed)])
    definition.revoke(parsed)
    if was_granted:
        definition.touch_policy()
    return _verdict(definition, parsed)


def last_refused(agent: str, session: str = "", directory: str = "") -> Refused:
    """Look at the named session, or else at the newest in `directory` or anywhere."""
    definition = _agent(agent)
    sessions = SessionDirectory.of(definition.instance, agent)
    if not session:
        newest = chain(sessions.in_directory(directory or os.getcwd()), sessions.newest_first())
        # A request that was refused at its start leaves a folder that is not yet a session.
        session = next((name for name in newest if sessions.session(name).exists()), "")
    if not session:
        raise CtxError("ENOENT", f"{agent} has had no run yet", "add a rule with: ctx policy allow")
    live = (run.refused for run in live_runs(definition.instance, agent) if run.session == session)
    ended = (run.refused for run in run_records.newest_first(sessions.existing(session)) if run.end)
    refused: list[str] = next(chain(live, ended), [])
    verdicts = (_verdict(definition, parse_right_line(right)) for right in refused)
    return Refused(session, [verdict for verdict in verdicts if verdict.refusal])
