"""Whether a session works in a private copy of its workspace, and in which."""

from cortexfs.abi.controls import AgentFile
from cortexfs.abi.errors import invalid
from cortexfs.abi.mounts import within
from cortexfs.abi.requests import Send
from cortexfs.agents.definition import AgentDefinition
from cortexfs.agents.sessions.session import Session
from cortexfs.copies import store
from cortexfs.copies.store import WorkspaceCopy
from cortexfs.sandbox.workspace import instance_folders


def wants_copy(agent: AgentDefinition, send: Send, workspace: str) -> bool:
    """Whether a new session gets a copy of its own. Raises if it should, and cannot."""
    has_workspace = workspace and agent.sandbox_policy().access("mount", "workspace")
    by_default = has_workspace and agent.read(AgentFile.isolate) != "off"
    if not (by_default if send.isolate is None else send.isolate):
        return False
    if not workspace:
        raise invalid(f"{agent.name} has no workspace to copy", "name one, or do not isolate it")
    if send.scope == "shared":
        raise invalid("a shared session cannot have a private copy", "add --no-isolate")
    if inner := [path for path in instance_folders(agent.instance) if within(path, workspace)]:
        cause = f"{workspace} cannot be copied, as it holds {inner[0]}, which is CortexFS's own"
        raise invalid(cause, "work in a project's folder")
    return True


def copy_for(agent: AgentDefinition, session: Session, send: Send, workspace: str) -> str:
    """Return the id of the session's copy, or "". A new id is not stored yet: see `register`."""
    if not session.exists():
        if send.copy and WorkspaceCopy.load(agent.instance, send.copy).workspace != workspace:
            raise invalid(f"the copy {send.copy} is not one of {workspace or 'this workspace'}")
        is_new = not send.copy and wants_copy(agent, send, workspace)
        return store.new_id(agent.name, is_temp=send.scope == "temp") if is_new else send.copy
    # Any member of a space can write its sessions' settings.
    own = session.settings().copy if send.scope != "shared" else ""
    if send.copy not in ("", own) or send.isolate not in (None, bool(own)):
        where = "a private copy of its own" if own else "the real tree"
        raise invalid(f"the session {session.name} works in {where}", "name a new session")
    return own and WorkspaceCopy.load(agent.instance, own).id


def register(agent: AgentDefinition, session: Session, workspace: str, copy_id: str) -> None:
    wants_full = agent.read(AgentFile.isolate) == "full"
    WorkspaceCopy(workspace, agent.name, session.name, wants_full).save(agent.instance, copy_id)
