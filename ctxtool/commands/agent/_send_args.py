"""The arguments of `ctx agent send` and `ctx agent repl`, which both pass to the agent's file."""

import argparse


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-s", "--session", help="the session (default: this workspace's latest)")
    parser.add_argument("agent", metavar="NAME", help="the agent's name")
    parser.add_argument("rest", nargs=argparse.REMAINDER, metavar="ARG", help="passed to the agent")


def flags(args: argparse.Namespace) -> list[str]:
    """Return the command line for the agent's executable file."""
    session = [] if args.session is None else [f"--session={args.session}"]
    return ["--send", *session, *args.rest]
