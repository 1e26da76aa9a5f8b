"""Check or edit one rule of an agent's policy."""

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
from ctxtool.common.output import add_json, show_json


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=("check", "allow", "revoke"), help="check exits 0 or 13")
    parser.add_argument("agent", metavar="AGENT")
    parser.add_argument("target", metavar="CLASS:NAME")
    parser.add_argument("permission", metavar="PERMISSION")
    add_json(parser)


def _target(agent: AgentDefinition, right: Right) -> Object | None:
    """The tool or model whose own policy has a say."""
    if right.kind == "tool":
        return tools.find(agent.tool_path(), right.name)
    try:
        return models.resolve(agent.instance, right.name) if right.kind == "model" else None
    except CtxError:
        return None


def allow(agent: AgentDefinition, right: Right) -> None:
    rule = Rule(agent.subject, right)
    if rule not in agent.read(AgentFile.policy):
        # An append, which the mount merges with any other that is under way.
        with open(agent.file(AgentFile.policy), "a") as file:
            file.write(f"{rule}\n")


def _revoke(agent: AgentDefinition, right: Right) -> None:
    words = str(Rule(agent.subject, right)).split()
    lines = agent.text(AgentFile.policy).splitlines(keepends=True)
    kept = [line for line in lines if uncommented(line).split() != words]
    if kept != lines:
        agent.write(AgentFile.policy, "".join(kept))


def run(args: argparse.Namespace) -> int:
    agent = AgentDefinition.existing(require(), args.agent)
    right = parse_right(args.target, args.permission)
    if args.action != "check":
        (allow if args.action == "allow" else _revoke)(agent, right)
    refusal = agent.refusal(right, _target(agent, right))
    if args.json:
        facts = {"allowed": not refusal, "rule": str(Rule(agent.subject, right))}
        show_json(
            facts | {"reason": refusal and refusal.cause, "remedy": refusal and refusal.remedy}
        )
    elif not refusal:
        say(f"{agent.name} may{' still' * (args.action == 'revoke')}: {right}")
    elif args.action == "revoke":
        say(f"{agent.name} may not: {right}")
    else:
        warn(str(refusal))
    return refusal.status if refusal and args.action != "revoke" else 0
