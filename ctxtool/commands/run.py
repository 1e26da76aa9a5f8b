"""Run a command, or another coding agent, in an agent's sandbox.

The command works in this project, under the agent's policy and limits. Its terminal, pipes, signals
and exit status are those of ctx run. OPENAI_BASE_URL, ANTHROPIC_BASE_URL and their key variables
lead to your models, and no real key is inside. claude, codex, opencode and aider need no set-up.
Ctrl-], or the loss of your terminal, leaves an interactive program running: see `ctx task attach`.
Afterwards, use `ctx agent runs`, `diff`, `undo` or `apply`, as for any run.
"""

import argparse
import os
import select
from contextlib import closing

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.names import check_name
from cortexfs.abi.run_flags import add_run_flags, run_options
from cortexfs.service import bare_socket
from cortexfs.service.instance import require
from cortexfs.terminal.command_request import command_request, send_request

# The runtime launches the sandbox in this time. We wait, as the kernel may put us on the same core.
_LAUNCH_SECONDS = 0.015


def define(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--agent", default="coder", metavar="NAME", help="whose sandbox and policy (coder)")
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
    command, instance = command_request(words), require()
    if not os.path.isdir(f"{instance.root}/agent/{check_name(args.agent, 'agent')}.d"):
        raise CtxError("ENOENT", f"there is no agent {args.agent}", "list them: ctx agent ps")
    if args.own_login and os.isatty(0) and os.isatty(2):
        _offer_hosts(args, words[0])
    request = {
        **command,
        "session": "" if args.session is None else check_name(args.session, "session"),
        "workspace": args.workspace,
        "own_login": args.own_login,
        **run_options(args),
    }
    with closing(bare_socket.connect(instance.socket(f"agent/{args.agent}"))) as runtime:
        streams = send_request(runtime, request, detach=args.detach)
        select.select([runtime], [], [], _LAUNCH_SECONDS)
        from cortexfs.terminal.command_client import CommandClient  # The sandbox boots meanwhile.

        client = CommandClient(runtime, streams)
        return client.wait_detached() if args.detach else client.run()
