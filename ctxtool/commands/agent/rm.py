"""Remove an agent, and end its runtime. Its sessions are kept."""

import argparse

from cortexfs.agents.definition import AgentDefinition
from cortexfs.service.instance import require


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME")


def run(args: argparse.Namespace) -> None:
    AgentDefinition.existing(require(), args.name).remove()
