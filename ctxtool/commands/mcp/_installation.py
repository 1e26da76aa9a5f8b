"""Read keys, grant tools and print reports, for the commands that install an MCP server."""

import argparse
import dataclasses
import os

import trio

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.policy import Right
from cortexfs.abi.text import plural
from cortexfs.agents.definition import AgentDefinition
from cortexfs.host.console import say, warn
from cortexfs.mcp.client.server_definition import LOGIN_NEEDED, ServerDefinition, read_login
from cortexfs.mcp.install.installer import InstallLocation, InstallReport
from cortexfs.mcp.install.server_draft import check_key
from cortexfs.service.instance import Instance
from ctxtool.common import keys
from ctxtool.common.printing import add_json, show_json


def add_allow(parser: argparse.ArgumentParser) -> None:
    summary = "let this agent run all of the server's tools"
    parser.add_argument("--allow", action="append", default=[], metavar="AGENT", help=summary)
    summary = "log in if the server asks for it, even without a terminal"
    parser.add_argument("--login", action="store_true", help=summary)
    add_json(parser)


def key_value(name: str, *, may_read: bool = False) -> str:
    """Return a key from the environment variable of that name, or else from the user."""
    value = os.environ.get(name, "").strip()
    if not value and (may_read or keys.at_terminal()):
        value = keys.read(f"{name}: ")
    if not value:
        # Do not print a name with lower-case letters: after a stray $, it is the key itself.
        shown = name if name.isupper() and len(name) < 48 else "that is named"
        raise invalid(f"the key {shown} is not set", "export it, or run this on a terminal")
    return check_key(name, value)


def log_in(instance: Instance, server: ServerDefinition, values: dict[str, str]) -> None:
    from cortexfs.mcp.client import oauth  # The SDK is slow to import.

    trio.run(oauth.log_in, server, values, server.login_folder(instance))


def log_out(instance: Instance, server: ServerDefinition, values: dict[str, str]) -> bool:
    """Delete the user's tokens, if there are any. Return whether they were revoked too."""
    if not (server.may_log_in and read_login(server, folder := server.login_folder(instance))):
        return False
    from cortexfs.mcp.client import oauth

    return trio.run(oauth.log_out, server, values, folder)


def install(
    args: argparse.Namespace,
    location: InstallLocation,
    server: ServerDefinition,
    values: dict[str, str],
) -> InstallReport:
    """Install a server with these keys. If it asks for a login, take the user through that."""
    try:
        return location.install(server, values, os.getcwd())
    except CtxError as error:
        if error.code != LOGIN_NEEDED:
            raise
        if not (args.login or keys.at_terminal()):
            remedy = "run this on a terminal or with --login, or give a key with --key"
            raise CtxError(
                error.code, f"the MCP server {server.name} needs a login", remedy
            ) from None
    log_in(location.instance, server, values)
    return location.install(server, values, os.getcwd())


def allow_and_report(
    args: argparse.Namespace, report: InstallReport, agents: list[AgentDefinition]
) -> None:
    """Allow the server's tools to the agents, and print what was installed."""
    for agent in agents:
        for tool in report.tools:
            agent.allow(Right("tool", tool, "execute"))
    for warning in report.warnings:
        warn(warning)
    if args.json:
        return
    may = f", which {' and '.join(agent.name for agent in agents)} may run" if agents else ""
    say(f"{report.name} has {plural(len(report.tools), 'tool')}{may}")
    for what in ("keys", "added", "changed", "removed"):
        if names := getattr(report, what):
            say(f"  {what}: {' '.join(names)}")
    if report.added and not agents:
        say(f"  to let an agent run them: ctx mcp refresh {report.name} --allow AGENT")


def show_json_reports(args: argparse.Namespace, reports: list[InstallReport]) -> None:
    if args.json:
        show_json([dataclasses.asdict(report) for report in reports])
