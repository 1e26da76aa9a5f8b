"""What the commands that run a server share."""

import argparse
import dataclasses
import os

from cortexfs.abi.errors import invalid
from cortexfs.abi.policy import Right
from cortexfs.abi.text import plural
from cortexfs.agents.definition import AgentDefinition
from cortexfs.host.console import say, warn
from cortexfs.mcp.install.installer import InstallReport
from cortexfs.mcp.install.settings import check_key
from ctxtool.commands.policy import allow
from ctxtool.common import keys
from ctxtool.common.output import add_json, show_json


def add_allow(parser: argparse.ArgumentParser) -> None:
    summary = "let this agent run each of its tools"
    parser.add_argument("--allow", action="append", default=[], metavar="AGENT", help=summary)
    add_json(parser)


def key_value(name: str, *, may_read: bool = False) -> str:
    """From the variable of that name, else from the person."""
    value = os.environ.get(name, "").strip()
    if not value and (may_read or keys.at_terminal()):
        value = keys.read(f"{name}: ")
    if not value:
        # A word with a lower-case letter may be the key itself, from a stray $.
        shown = name if name.isupper() and len(name) < 48 else "that is named"
        raise invalid(f"the key {shown} is not set", "export it, or run this on a terminal")
    return check_key(name, value)


def announce(
    args: argparse.Namespace, report: InstallReport, agents: list[AgentDefinition]
) -> None:
    for agent in agents:
        for tool in report.tools:
            allow(agent, Right("tool", tool, "execute"))
    for warning in report.warnings:
        warn(warning)
    if args.json:
        return
    may = f", which {' and '.join(agent.name for agent in agents)} may run" * bool(agents)
    say(f"{report.name} has {plural(len(report.tools), 'tool')}{may}")
    for what in ("keys", "added", "changed", "removed"):
        if names := getattr(report, what):
            say(f"  {what}: {' '.join(names)}")
    if report.added and not agents:
        say(f"  to let an agent run them: ctx mcp refresh {report.name} --allow AGENT")


def finish(args: argparse.Namespace, reports: list[InstallReport]) -> None:
    if args.json:
        show_json([dataclasses.asdict(report) for report in reports])
