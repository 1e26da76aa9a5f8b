"""Watch an agent's terminal without typing into it.

It shows the recent scrollback, and then every call as it runs. Without --session, it waits for this
workspace's newest run and follows it. It neither wakes the agent nor keeps it awake. Press q or
Ctrl-C to leave.
"""

import argparse
import os

from cortexfs.abi.names import check_name, socket_key
from cortexfs.agents.definition import AgentDefinition
from cortexfs.client.socket import SocketClient
from cortexfs.service import status_reader
from cortexfs.service.instance import require
from cortexfs.terminal.terminal_frames import STOPPED, Watch
from cortexfs.terminal.viewer import DETACHED, Viewer
from ctxtool.common import session_args
from ctxtool.common.printing import add_json

_POLL_SECONDS = 0.05


def define(parser: argparse.ArgumentParser) -> None:
    session_args.add_session(parser)
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    agent = AgentDefinition.existing(require(), args.agent)
    name = "" if args.session is None else check_name(args.session, "session")
    watch = session_args.for_session(Watch(directory=os.getcwd()), args, name)
    viewer, ended_pid = Viewer(agent.name, typing=False, as_json=args.json), None
    # Look these up once, so that the wait survives a restart of the mount.
    folder, key = agent.status_folder, socket_key(f"agent/{agent.name}")
    with viewer.borrowed():
        while True:
            viewer.note(f"waiting for {agent.name} " + (f"in session {name}" if name else "here"))
            while not (status := status_reader.read(folder, key)) or status.pid == ended_pid:
                if not viewer.pause(_POLL_SECONDS):
                    return
                if not os.path.exists(agent.socket):
                    AgentDefinition.existing(require(), agent.name)
            with SocketClient(agent.socket) as client:
                client.send(watch)
                if viewer.follow(client) in (DETACHED, STOPPED):
                    return
            ended_pid = status.pid
