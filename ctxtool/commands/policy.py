"""Check, add or remove one rule of an agent's policy."""

import argparse

from cortexfs.abi.controls import AgentFile
from cortexfs.abi.errors import CtxError
from cortexfs.abi.lines import uncommented
from cortexfs.abi.policy import Right, Rule, parse_right
from cortexfs.agents.definition import AgentDefinition
from cortexfs.client import model_catalog as models
from cortexfs.client.objects import Object
from cortexfs.host.console import say, warn
from cortexfs.service.instance import require
from cortexfs.tools import catalog as tools
from ctxtool.common.objects import allow
from ctxtool.common.output import add_json, show_json


def define(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "action",
        choices=("check", "allow", "revoke"),
        help="check exits with 0 if the right is allowed, and 13 if not",
    )
    add("agent", metavar="AGENT", help="the agent's name")
    add("target", metavar="CLASS:NAME", help="such as tool:fs.read or network:default")
    add("permission", metavar="PERMISSION", help="such as execute, use or read")
    add_json(parser)


def _target(agent: AgentDefinition, right: Right) -> Object | None:
    """Return the tool or model whose own policy also applies to the right."""
    if right.kind == "tool":
        return tools.find(agent.tool_path(), right.name)
    try:
        return models.resolve(agent.instance, right.name) if right.kind == "model" else None
    except CtxError:
        return None


def _revoke(agent: AgentDefinition, right: Right) -> None:
    words = str(Rule(agent.subject, right)).split()
    lines = agent.text(AgentFile.policy).splitlines(keepends=True)
    remaining = [line for line in lines if uncommented(line).split() != words]
    if remaining != lines:
        agent.write(AgentFile.policy, "".join(remaining))


def run(args: argparse.Namespace) -> int:
    agent = AgentDefinition.existing(require(), args.agent)
    right = parse_right(args.target, args.permission)
    if args.action != "check":
        (allow if args.action == "allow" else _revoke)(agent, right)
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
