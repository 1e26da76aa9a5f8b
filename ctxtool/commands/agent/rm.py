"""Remove an agent and stop its process, but keep its sessions."""

import argparse

from cortexfs.agents.definition import AgentDefinition
from cortexfs.service.instance import require


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the agent's name")


def run(args: argparse.Namespace) -> None:
    AgentDefinition.existing(require(), args.name).remove()
