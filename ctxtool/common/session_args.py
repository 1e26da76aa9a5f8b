"""Define and interpret the arguments that name an agent's session."""

import argparse
import os
from typing import TYPE_CHECKING, TypeVar

from msgspec.structs import replace

from cortexfs.abi.names import socket_key
from cortexfs.agents.sessions.directory import SessionDirectory
from cortexfs.agents.sessions.session import Session
from cortexfs.operations.session_folders import sessions_of

# A command that only reads a session does not wait for these.
if TYPE_CHECKING:
    from cortexfs.abi.requests import SessionOp
    from cortexfs.abi.runtime_status import RuntimeStatus
    from cortexfs.agents.definition import AgentDefinition
    from cortexfs.operations.sessions import SessionRef


class _Once(argparse.Action):
    """Refuses a second value, which would silently take the place of the first."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: object,
        option_string: str | None = None,
    ) -> None:
        if getattr(namespace, self.dest) not in (None, values):
            parser.error(f"{option_string} takes one session; run the command once for each")
        setattr(namespace, self.dest, values)


T = TypeVar("T", bound="SessionOp")


def add_agent(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("agent", metavar="NAME", help="the agent's name")
    parser.add_argument("--space", default="", help="use the sessions of this shared space")


def add_session(parser: argparse.ArgumentParser) -> None:
    add_agent(parser)
    text = "the session (default: this workspace's latest)"
    parser.add_argument("-s", "--session", action=_Once, help=text)


def ref_of(args: argparse.Namespace) -> "SessionRef":
    from cortexfs.operations.sessions import SessionRef

    return SessionRef(args.agent, args.session, args.space)


def agent_sessions(args: argparse.Namespace) -> tuple["AgentDefinition", SessionDirectory]:
    """Return the named agent and the directory of its sessions."""
    from cortexfs.operations.sessions import agent_and_sessions

    return agent_and_sessions(args.agent, args.space)


def chosen_session(args: argparse.Namespace) -> Session:
    """Return the named session, or else the latest session of this workspace."""
    sessions, named = sessions_of(args.agent, args.space), args.session is not None
    return sessions.existing(args.session) if named else sessions.to_read(os.getcwd())


def session_to_read(args: argparse.Namespace) -> tuple["AgentDefinition", Session]:
    """Return the agent, and its `chosen_session`."""
    return agent_sessions(args)[0], chosen_session(args)


def status_of(agent: "AgentDefinition") -> "RuntimeStatus | None":
    """Return the agent's status, or None if it sleeps. Connecting to ask would wake it."""
    from cortexfs.service import status_reader

    return status_reader.read(agent.status_folder, socket_key(f"agent/{agent.name}"))


def for_session(op: T, args: argparse.Namespace, session: str) -> T:
    """Return the request with its session, space and scope filled in."""
    scope = "shared" if args.space else "private"
    return replace(op, session=session, space=args.space, scope=scope)
