"""Run a command, or another coding agent, in an agent's sandbox.

The command works in this project, under the agent's policy and limits. Its terminal, pipes, signals
and exit status are those of ctx run. OPENAI_BASE_URL, ANTHROPIC_BASE_URL and their key variables
lead to your models, and no real key is inside. claude, codex, opencode and aider need no set-up.
Ctrl-], or the loss of your terminal, leaves an interactive program running: see `ctx task attach`.
Afterwards, use `ctx agent runs`, `diff`, `undo` or `apply`, as for any run.
"""

import argparse
import os

from cortexfs.abi.errors import invalid
from cortexfs.abi.names import DEFAULT_AGENT, check_name
from cortexfs.abi.run_flags import add_run_flags, run_options
from cortexfs.client.object_folders import check_agent
from cortexfs.service.instance import require
from ctxtool.common.running import run_sandboxed


def define(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    text = f"whose sandbox and policy ({DEFAULT_AGENT})"
    add("--agent", default=DEFAULT_AGENT, metavar="NAME", help=text)
    add("-s", "--session", help="continue, or start, the session of this name")
    text = "start it in the background on a terminal of its own, and print the session's name"
    add("-d", "--detach", action="store_true", help=text)
    add_run_flags(parser)
    add("--workspace", default="", metavar="DIR", help="instead of the git root or this directory")
    text = (
        "give no models, so that a coding agent signs in with your subscription; it is remembered"
    )
    add("--own-login", action="store_true", help=text)
    add("command", nargs=argparse.REMAINDER, metavar="COMMAND", help="a command with its arguments")


def _offer_hosts(args: argparse.Namespace, command: str) -> None:
    """Ask here, since CortexFS draws nothing once the program has the terminal."""
    from cortexfs.operations import vendor_hosts

    if hosts := vendor_hosts.missing(args.agent, command, args.allow):
        question = f"Its vendor is at {', '.join(hosts)}. Add them to the policy of {args.agent}?"
        os.write(2, f"{question} [y/N] ".encode())
        if os.read(0, 200).strip().lower() in (b"y", b"yes"):
            vendor_hosts.allow(args.agent, hosts)


def run(args: argparse.Namespace) -> int:
    words = args.command
    if words[:1] == ["--"]:
        words = words[1:]
    if not words:
        raise invalid("there is no command to run", "give one, as in: ctx run claude")
    if args.own_login and os.isatty(0) and os.isatty(2):
        check_agent(require(), args.agent)
        _offer_hosts(args, words[0])
    return run_sandboxed(
        words,
        args.agent,
        detach=args.detach,
        session="" if args.session is None else check_name(args.session, "session"),
        workspace=args.workspace,
        own_login=args.own_login,
        **run_options(args),
    )
