"""Whether a session works in a private copy of its workspace, and in which."""

import os

from cortexfs.abi.controls import AgentFile
from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.paths import is_plain_path, within
from cortexfs.abi.requests import Send
from cortexfs.agents.definition import AgentDefinition
from cortexfs.agents.sessions.session import Session
from cortexfs.copies import companions, store
from cortexfs.copies.store import StartingCommit, WorkspaceCopy
from cortexfs.host import files, git
from cortexfs.host.git_folders import git_folders
from cortexfs.sandbox.workspace_paths import instance_folders


def starting_commit(workspace: str, name: str) -> StartingCommit:
    def parse(*words: str) -> str:
        answer = git.query(workspace, "rev-parse", "--verify", "--quiet", *words)
        return os.fsdecode(answer or b"").strip()

    if not git_folders(workspace):
        cause = f"--from needs a git repository, and {workspace} is not the top of one"
        raise invalid(cause, "leave it out")
    named = parse(name) if is_plain_path(name) and name[0] != "-" else ""
    if not named or not (commit := parse(f"{named}^{{commit}}")):
        cause = f"there is no commit or branch {name[:80]!r} in {workspace}"
        raise CtxError("ENOENT", cause, "list the branches: git branch --all")
    branch = parse("--symbolic-full-name", name)
    return StartingCommit(name, commit, branch if branch.startswith("refs/heads/") else "")


def wants_copy(agent: AgentDefinition, send: Send, workspace: str) -> bool:
    """Whether a new session gets a copy of its own. Raises if it should, and cannot."""
    has_workspace = workspace and agent.sandbox_policy().access("mount", "workspace")
    by_default = has_workspace and agent.read(AgentFile.isolate) != "off"
    if send.from_ref and send.isolate is False:
        raise invalid("--from starts a private copy", "leave out --from or --no-isolate")
    if not (send.from_ref or (by_default if send.isolate is None else send.isolate)):
        return False
    if not workspace:
        raise invalid(f"{agent.name} has no workspace to copy", "name one, or do not isolate it")
    if send.scope == "shared":
        raise invalid("a shared session cannot have a private copy", "add --no-isolate")
    if inner := [path for path in instance_folders(agent.instance) if within(path, workspace)]:
        cause = f"{workspace} cannot be copied, as it holds {inner[0]}, which is CortexFS's own"
        raise invalid(cause, "work in a project's folder")
    if send.from_ref:
        starting_commit(workspace, send.from_ref)
    return True


def copy_for(agent: AgentDefinition, session: Session, send: Send, workspace: str) -> str:
    """Return the id of the session's copy, or "". A new id is not stored yet: see `register`."""
    # Any member of a space can write its sessions' settings.
    own = session.settings().copy if send.scope != "shared" else ""
    if not (session.exists() or own):  # A queued task has its copy before its session.
        if send.copy and WorkspaceCopy.load(agent.instance, send.copy).workspace != workspace:
            raise invalid(f"the copy {send.copy} is not one of {workspace or 'this workspace'}")
        is_new = not send.copy and wants_copy(agent, send, workspace)
        return store.new_id(agent.name, is_temp=send.scope == "temp") if is_new else send.copy
    if (
        send.copy not in ("", own)
        or send.isolate not in (None, bool(own))
        or (send.from_ref and not own)
    ):
        where = "a private copy of its own" if own else "the real tree"
        raise invalid(f"the session {session.name} works in {where}", "name a new session")
    if own:
        copy = WorkspaceCopy.load(agent.instance, own)
        copy.check_kept()
        if copy.workspace != workspace:
            raise invalid(f"{session.name} belongs to {copy.workspace}", "name a new session")
        if copy.has_start and send.from_ref not in ("", copy.start and copy.start.name):
            cause = f"the copy of {session.name} has started already, and not at {send.from_ref}"
            raise invalid(cause, f"name a new session, or first: {copy.command('discard')}")
    return own


def register(
    agent: AgentDefinition, session: Session, send: Send, workspace: str, copy_id: str
) -> None:
    """Store what the session's copy is to be, unless its starting point is fixed already."""
    is_known = session.settings().copy == copy_id
    if send.copy or (is_known and WorkspaceCopy.load(agent.instance, copy_id).has_start):
        return
    copy = WorkspaceCopy(
        workspace, agent.name, session.name, agent.read(AgentFile.isolate) == "full"
    )
    copy.folder = f"{store.copies_folder(agent.instance)}/{copy_id}"
    if is_known:  # A called agent's session uses its caller's copy.
        owner = WorkspaceCopy.at(copy.folder)
        copy.agent, copy.session = owner.agent, owner.session
    if send.from_ref:
        copy.start = starting_commit(workspace, send.from_ref)
    with files.locked(copy.folder):
        if not copy.has_start:
            copy.save()


def written_directly(agent: AgentDefinition, workspace: str) -> list[str]:
    """Return a warning if an isolated session can write something of which it has no copy."""
    if not (paths := companions.written_folders(workspace, agent.sandbox_policy().mounts)[1]):
        return []
    return [
        f"these are written directly, as only a separate repository is copied: {', '.join(paths)}"
    ]


def new_session_notice(agent: AgentDefinition, session: Session, send: Send) -> str:
    """Warn of a session's name that may be a mistyped name of a private copy."""
    if session.exists() or send.isolate is not None or wants_copy(agent, send, send.workspace):
        return ""
    copies = store.by_session(agent.instance, agent.name).values()
    if not (names := [copy.session for copy in copies if copy.workspace == send.workspace]):
        return ""
    return (
        f"{session.name} is a new session with no private copy, so it works in the real tree;"
        f" these have one: {', '.join(names[-5:])}"
    )
