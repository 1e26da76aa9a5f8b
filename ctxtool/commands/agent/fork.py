"""Copy a session, and print the copy's name.

Use the copy to continue from the same point in another direction.
"""

import argparse

import trio

from cortexfs.abi.errors import CtxError
from cortexfs.agents.definition import AgentDefinition
from cortexfs.agents.sessions.directory import SessionDirectory, fresh_name
from cortexfs.agents.sessions.session import EVENTS, MESSAGES, Session
from cortexfs.copies import making
from cortexfs.copies.store import WorkspaceCopy
from ctxtool.common import session_args

# The logs are copied last, because the other files of a running session refer to their records.
_COPIED = (
    *(f"context/{name}.json" for name in ("summary", "prefix", "tools", "outlined", "asides")),
    *("context/seen.json", "context/task.json"),
    *("workspace", "cwd", "latest.md", EVENTS, MESSAGES),
)


def define(parser: argparse.ArgumentParser) -> None:
    session_args.add_session(parser)
    parser.add_argument("new", nargs="?", metavar="NEW", help="the copy's name")


async def _fork(
    agent: AgentDefinition, sessions: SessionDirectory, source: Session, copy: Session
) -> None:
    async with copy.files.locked():
        if copy.exists():
            raise CtxError("EEXIST", f"there already is a session {copy.name}", "name a new one")
        settings = source.settings()
        if settings.copy:
            workspace = WorkspaceCopy.load(agent.instance, settings.copy)
            settings.copy = making.duplicate(workspace, agent.name, copy.name).id
        copy.save("session", settings)
        for name in _COPIED:
            if data := source.files.read(name):
                copy.files.put(name, data)
        copy.set("state", "idle")
    await sessions.note(copy.name, copy.get("workspace"), default=True)


def run(args: argparse.Namespace) -> None:
    agent, source = session_args.session_to_read(args)
    sessions = session_args.agent_sessions(args)[1]
    copy = sessions.session(args.new or fresh_name())
    trio.run(_fork, agent, sessions, source, copy)
    print(copy.name)
