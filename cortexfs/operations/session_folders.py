"""Find an agent's sessions. The commands that only read load this, so it imports little."""

from cortexfs.abi.names import check_name
from cortexfs.agents.sessions.directory import SessionDirectory
from cortexfs.client.object_folders import check_agent
from cortexfs.service.instance import require


def sessions_of(agent: str, space: str = "") -> SessionDirectory:
    """Return an agent's sessions. Those of a removed agent stay readable."""
    instance = require()
    sessions = SessionDirectory.of(instance, check_name(agent, "agent"), space)
    if not any(sessions.newest_first()):
        check_agent(instance, agent)
    return sessions
