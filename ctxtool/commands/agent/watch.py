"""See an agent's terminal, read-only: its recent scrollback, and then every call as it runs.

Without --session it waits for this workspace's newest run and follows it. It never wakes the
agent, nor keeps it awake. Leave with q or Ctrl-C.
"""

import argparse
import os

from cortexfs.abi.names import check_name, socket_key
from cortexfs.agents.definition import AgentDefinition
from cortexfs.client.socket import SocketClient
from cortexfs.service import status_files
from cortexfs.service.instance import require
from cortexfs.terminal.frames import STOPPED, Watch
from cortexfs.terminal.viewer import DETACHED, Viewer
from ctxtool.common import session_args
from ctxtool.common.output import add_json

_LOOK_SECONDS = 0.05


def define(parser: argparse.ArgumentParser) -> None:
    session_args.add_session(parser)
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    agent = AgentDefinition.existing(require(), args.agent)
    name = "" if args.session is None else check_name(args.session, "session")
    watch = session_args.addressed(Watch(directory=os.getcwd()), args, name)
    viewer, left = Viewer(agent.name, typing=False, as_json=args.json), None
    # Found once, so that the wait outlasts a restart of the mount.
    folder, key = agent.live, socket_key(f"agent/{agent.name}")
    with viewer.borrowed():
        while True:
            viewer.note(f"waiting for {agent.name} " + (f"in session {name}" if name else "here"))
            while (pid := status_files.read(folder, key).get("pid")) in (None, left):
                if not viewer.pause(_LOOK_SECONDS):
                    return
                if not os.path.exists(agent.socket):
                    AgentDefinition.existing(require(), agent.name)
            with SocketClient(agent.socket) as client:
                client.send(watch)
                if viewer.follow(client) in (DETACHED, STOPPED):
                    return
            left = pid
