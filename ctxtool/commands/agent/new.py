"""Create an agent.

Without --from or --tool, the agent may use its model and nothing else.
"""

import argparse

from cortexfs.operations.new_agent import create_agent


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the new agent's name")
    parser.add_argument("--from", dest="source", metavar="AGENT", help="copy this agent's files")
    parser.add_argument("--model", help="its model: an alias or PROVIDER/NAME")
    summary = "have this do each task: claude, codex, opencode, aider or any command"
    parser.add_argument("--program", metavar="COMMAND", help=summary)
    summary = "allow and pin this tool, with the workspace access that it needs"
    parser.add_argument("--tool", action="append", default=[], help=summary)


def run(args: argparse.Namespace) -> None:
    agent = create_agent(
        args.name, source=args.source, model=args.model, program=args.program, tools=args.tool
    )
    print(agent.path)
