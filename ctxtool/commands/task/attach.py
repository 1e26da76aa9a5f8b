"""Join a task's terminal, to see it and type into it.

An interactive program's screen is drawn at your terminal's size, and your keys go to that program.
If it ends meanwhile, its exit status is this command's. Ctrl-] detaches, and leaves it running.
"""

import argparse

from cortexfs.abi.errors import CtxError
from cortexfs.agents.definition import AgentDefinition
from cortexfs.operations.task_names import find_task
from cortexfs.service.instance import require
from cortexfs.terminal.terminal_frames import Attach
from ctxtool.common import attaching


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("task", metavar="NAME", help="the task")


def run(args: argparse.Namespace) -> int:
    task = find_task(args.task)
    agent = AgentDefinition.existing(require(), task.agent)
    try:
        return attaching.attach(agent, Attach(session=task.session), args.task)
    except CtxError as error:
        if error.code != "ENXIO":
            raise
        remedy = (
            f"see its state: ctx task ls {args.task}; or look around: ctx task shell {args.task}"
        )
        raise CtxError("ENXIO", f"nothing is running in {args.task}", remedy) from None
