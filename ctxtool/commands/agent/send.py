"""Send a task to an agent, and print the answer.

The task goes to this workspace's session. The command accepts the flags of the agent's executable
file, such as --session, --json and --check.
"""

import argparse

from ctxtool.commands.agent._send_args import define, flags
from ctxtool.common.object_args import execute

__all__ = ["define", "run"]


def run(args: argparse.Namespace) -> None:
    execute("agent", args.agent, flags(args))
