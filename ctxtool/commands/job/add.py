"""Queue a task for an agent, wake the agent, and print the job's id.

With --every, a systemd user timer queues the task again and again. Where there is no systemd, the
line for your crontab is printed in place of the id.
"""

import argparse

from cortexfs.abi.requests import RunOptions
from cortexfs.abi.run_flags import add_run_flags, run_options
from cortexfs.host.console import warn
from cortexfs.inbox import schedules
from cortexfs.operations.queueing import add_job
from ctxtool.common import memory_args


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("agent", metavar="AGENT", help="the agent that runs the task")
    memory_args.add_text(parser, "TASK")
    parser.add_argument("--workspace", default="", metavar="DIR", help="default: this workspace")
    parser.add_argument("--every", metavar="SCHEDULE", help=f"repeat it: {schedules.FORMS}")
    add_run_flags(parser)


def run(args: argparse.Namespace) -> None:
    task, options = memory_args.text_of(args.text), RunOptions(**run_options(args))
    job = add_job(args.agent, task, options, workspace=args.workspace, every=args.every)
    if job.cron_line:
        cause = "no `systemd --user` runs for you"
        warn(f"{cause}, so add this line with `crontab -e` to repeat the job {job.id}:")
    if job.needs_login:
        warn("it will not start while you are logged out, unless you run: loginctl enable-linger")
    print(job.cron_line or job.id)
