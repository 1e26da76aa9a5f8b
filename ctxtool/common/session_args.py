"""The arguments that name an agent's session, and what they mean."""

import argparse
import os
from typing import Any

from cortexfs.abi.names import socket_key
from cortexfs.abi.requests import SessionOp
from cortexfs.agents.definition import AgentDefinition
from cortexfs.agents.sessions.directory import SessionDirectory
from cortexfs.agents.sessions.session import Session
from cortexfs.service import status_files
from cortexfs.service.instance import require


def add_agent(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("agent", metavar="NAME", help="the agent")
    parser.add_argument("--space", default="", help="use the sessions of this shared space")


def add_session(parser: argparse.ArgumentParser) -> None:
    add_agent(parser)
    parser.add_argument("-s", "--session", help="instead of this workspace's latest")


def shelf_of(args: argparse.Namespace) -> tuple[AgentDefinition, SessionDirectory]:
    instance = require()
    agent = AgentDefinition.named(instance, args.agent)
    sessions = SessionDirectory.of(instance, agent.name, args.space)
    # The sessions of a removed agent can still be read.
    return agent if sessions.names() else AgentDefinition.existing(instance, args.agent), sessions


def to_read(args: argparse.Namespace) -> tuple[AgentDefinition, Session]:
    agent, sessions = shelf_of(args)
    named = args.session is not None
    return agent, sessions.existing(args.session) if named else sessions.to_read(os.getcwd())


def published(agent: AgentDefinition) -> dict[str, Any]:
    """Its runtime's state; empty while it sleeps. Connecting to find out would wake it."""
    return status_files.read(agent.live, socket_key(f"agent/{agent.name}"))


def addressed(op: SessionOp, args: argparse.Namespace, session: str) -> SessionOp:
    op.session, op.space = session, args.space
    op.scope = "shared" if args.space else "private"
    return op
