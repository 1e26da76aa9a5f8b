"""A session's next request."""

import msgspec

from cortexfs.abi.requests import PackRequest
from cortexfs.agents.prompt.context import RequestPreview
from cortexfs.client.socket import SocketClient
from cortexfs.operations.live_runs import live_runs
from cortexfs.operations.sessions import agent_and_sessions


def next_request(agent_name: str, session: str) -> RequestPreview | None:
    """Return it as of now during a run, and else as the last run left it. This wakes no agent."""
    agent, sessions = agent_and_sessions(agent_name)
    if any(run.session == session for run in live_runs(agent.instance, agent.name)):
        with SocketClient(agent.socket) as client:
            return msgspec.convert(client.ask(PackRequest(session=session))["pack"], RequestPreview)
    return sessions.session(session).load("pack", RequestPreview)
