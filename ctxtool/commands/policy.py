"""Show, check or change what an agent may do.

`show AGENT` lists its rights. `check`, `allow` and `revoke` take one right, such as
`network:example.org connect`. `grant AGENT` shows what its last run was refused, and allows that.
"""

import argparse
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.policy import Right, Rule, parse_right, parse_right_line, rights_of
from cortexfs.abi.text import one_line
from cortexfs.agents.definition import AgentDefinition
from cortexfs.agents.sessions.directory import SessionDirectory
from cortexfs.agents.sessions.session import Session
from cortexfs.client import model_catalog as models
from cortexfs.client.objects import Object
from cortexfs.host import files
from cortexfs.host.console import say, warn
from cortexfs.service.instance import require
from cortexfs.tools import catalog as tools
from ctxtool.common.printing import add_json, show_json


def define(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    actions = ("show", "check", "allow", "revoke", "grant")
    add("action", choices=actions, help="check exits with 0 if the right is allowed, and 13 if not")
    add("agent", metavar="AGENT", help="the agent's name")
    add("target", nargs="?", metavar="CLASS:NAME", help="such as tool:fs.read or network:HOST")
    add("permission", nargs="?", metavar="PERMISSION", help="such as execute, connect or read")
    add("-s", "--session", help="for grant: the session (default: the newest here)")
    add("-y", "--yes", action="store_true", help="for grant: do not ask")
    add_json(parser)


def _target(agent: AgentDefinition, right: Right) -> Object | None:
    """Return the tool or model whose own policy also applies to the right."""
    if right.kind == "tool":
        return tools.find(agent.tool_path(), right.name)
    with suppress(CtxError):
        return models.resolve(agent.instance, right.name) if right.kind == "model" else None
    return None


def _missing(agent: AgentDefinition, right: Right) -> str:
    """Return a warning if the right names something that does not exist, which may be a typo."""
    kind, name, permission = right
    if kind in ("tool", "model"):
        exists = _target(agent, right) is not None
    elif kind == "agent" and permission != "create":
        exists = AgentDefinition.named(agent.instance, name).exists()
    else:
        exists = kind != "shared" or os.path.isdir(f"{agent.instance.root}/shared/{name}")
    return "" if exists else f"there is no {'space' if kind == 'shared' else kind} {name}"


def _session_grants(agent: AgentDefinition) -> Iterator[tuple[Session, list[str]]]:
    """Yield each session in which the user has allowed hosts when asked, with those rights."""
    sessions = SessionDirectory.of(agent.instance, agent.name)
    with files.if_readable():
        for session in map(sessions.session, sessions.names()):
            if granted := session.load("grants", list[str]):
                yield session, granted


def _show(agent: AgentDefinition, args: argparse.Namespace) -> int:
    permissions = agent.permissions()
    _, subject, rules = permissions.layers[0]
    rows = []
    for right in sorted(rights_of(rules, subject)):
        refusal = permissions.refusal(right, _target(agent, right))
        note = refusal.cause.rpartition(": ")[2] if refusal else _missing(agent, right)
        rows.append({"right": str(right), "allowed": not refusal, "note": note})
    for session, granted in _session_grants(agent):
        note = f"only in the session {session.name}"
        rows += [{"right": one_line(right), "allowed": True, "note": note} for right in granted]
    if args.json:
        show_json(rows)
    for row in () if args.json else rows:
        mark = "" if row["allowed"] else "refused: "
        say(f"{row['right']}" + (f"    ({mark}{row['note']})" if row["note"] else ""))
    if others := sorted({rule.subject for rule in rules} - {subject}):
        warn(f"warning: its subject is {subject}, so the rules for {', '.join(others)} do nothing")
    return 0


def _last_refused(agent: AgentDefinition, name: str | None) -> tuple[str, list[Right]]:
    """Return a session's name, and what its last run was refused that is still refused."""
    sessions = SessionDirectory.of(agent.instance, agent.name)
    # A request that was refused at its start leaves a folder that is not yet a session.
    newest = chain(sessions.in_directory(os.getcwd()), sessions.newest_first())
    name = name or next((found for found in newest if sessions.session(found).exists()), "")
    if not name:
        raise CtxError(
            "ENOENT", f"{agent.name} has had no run yet", "add a rule with: ctx policy allow"
        )
    refused = map(parse_right_line, sessions.existing(name).load("refused", list[str]) or [])
    return name, [right for right in refused if agent.refusal(right, _target(agent, right))]


def _grant(agent: AgentDefinition, args: argparse.Namespace) -> int:
    session, rights = _last_refused(agent, args.session)
    rules = [str(Rule(agent.subject, right)) for right in rights]
    if args.json:
        show_json({"session": session, "rules": rules})
    else:
        needs = "needs these rules:" if rules else "needs no further rule"
        say("\n  ".join([f"the last run of the session {session} {needs}", *rules]))
    if rules and not args.yes:
        if not sys.stdin.isatty():
            raise invalid("nothing was granted, as there is no terminal to ask on", "add --yes")
        say("Add them to the policy? [y/N] ", end="", file=sys.stderr)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            return 1
    status = 0
    for right in rights:
        agent.allow(right)
        if refusal := agent.refusal(right, _target(agent, right)):
            warn(str(refusal))
            status = refusal.status
    return status


def _change_or_check(agent: AgentDefinition, right: Right, args: argparse.Namespace) -> int:
    if args.action == "revoke":
        agent.revoke(right)
        for session, granted in _session_grants(agent) if right.kind == "network" else ():
            session.save("grants", [other for other in granted if other != str(right)])
    elif args.action == "allow":
        agent.allow(right)
        if missing := _missing(agent, right):
            warn(f"warning: {missing}, so this rule has no effect yet")
    refusal = agent.refusal(right, _target(agent, right))
    if args.json:
        fields = {"allowed": not refusal, "rule": str(Rule(agent.subject, right))}
        show_json(
            fields | {"reason": refusal and refusal.cause, "remedy": refusal and refusal.remedy}
        )
    elif not refusal:
        say(f"{agent.name} may{' still' if args.action == 'revoke' else ''}: {right}")
    elif args.action == "revoke":
        say(f"{agent.name} may not: {right}")
    else:
        warn(str(refusal))
    return refusal.status if refusal and args.action != "revoke" else 0


def run(args: argparse.Namespace) -> int:
    agent = AgentDefinition.existing(require(), args.agent)
    if args.action in ("show", "grant"):
        if args.target:
            raise invalid(f"{args.action} takes only the agent", "see: ctx policy --help")
        return (_grant if args.action == "grant" else _show)(agent, args)
    if not args.target:
        raise invalid(f"{args.action} needs CLASS:NAME and PERMISSION", "see: ctx policy --help")
    words = (args.target, args.permission)
    right = parse_right(*words) if args.permission else parse_right_line(args.target)
    return _change_or_check(agent, right, args)
