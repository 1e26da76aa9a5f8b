"""Talk to an agent in this workspace's session.

It accepts the flags of the agent's executable file, such as --workspace, --temp and --check.
"""

import argparse

from ctxtool.commands.agent._send_args import define, flags
from ctxtool.repl.start import open_repl

__all__ = ["define", "run"]


def run(args: argparse.Namespace) -> int:
    return open_repl(f"agent/{args.agent}", flags(args))
