"""Join an agent's terminal, to see it and type into it.

If the session runs an interactive program, you get that program's screen and its exit status.
Ctrl-] detaches, and leaves the terminal running.
"""

import argparse
import os

from cortexfs.agents.definition import AgentDefinition
from cortexfs.service.instance import require
from cortexfs.terminal.terminal_frames import Attach
from ctxtool.common import attaching, session_args

define = session_args.add_session


def run(args: argparse.Namespace) -> int:
    agent = AgentDefinition.existing(require(), args.agent)
    request = session_args.for_session(Attach(directory=os.getcwd()), args, args.session or "")
    return attaching.attach(agent, request)
