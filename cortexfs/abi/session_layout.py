"""Where sessions are stored, below a user's home or a space. The runtime and memory share this."""

INDEX = "index"
"""The one entry of a folder of sessions that is not a session."""
MESSAGES = "messages.jsonl"
EVENTS = "events.jsonl"


def sessions_folder(agent: str) -> str:
    """Return the folder of an agent's sessions or, with no agent, of the chats with bare models."""
    return f"agent/{agent}/session" if agent else "chat/session"


def session_label(folder: str) -> str:
    """Return AGENT/SESSION, or chat/SESSION, for the folder of one session."""
    return folder.removeprefix("agent/").replace("/session/", "/", 1)
