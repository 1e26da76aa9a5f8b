"""Where a session works: the workspace on the host, and the directory in the sandbox."""

import dataclasses
import os

from msgspec.structs import replace

from cortexfs.abi.controls import AgentFile
from cortexfs.abi.errors import invalid
from cortexfs.abi.paths import is_plain_path, within
from cortexfs.abi.policy import parse_right_line
from cortexfs.abi.requests import Send
from cortexfs.agents.definition import AgentDefinition
from cortexfs.agents.sessions import further_folders, isolation
from cortexfs.agents.sessions.session import Session
from cortexfs.build_variables import for_builds
from cortexfs.copies.store import WorkspaceCopy
from cortexfs.sandbox import workspace_paths as workspaces
from cortexfs.sandbox.binds import check_cwd
from cortexfs.sandbox.spec import HOME, WORKSPACE, SessionEnvironment, on_host, working_path


def with_workspace(
    agent: AgentDefinition, session: Session, send: Send, directory: str, named: str = ""
) -> Send:
    """Return `send` with its workspace and cwd, for a caller in `directory` who may name one."""
    permissions = agent.permissions(also=list(map(parse_right_line, send.allow)))
    has_workspace = permissions.sandbox_policy().access("mount", "workspace")
    chosen, cwd = send.workspace, send.cwd
    if named:
        chosen = workspaces.check_workspace(agent.instance, os.path.join(directory, named))
    elif has_workspace and not session.exists():
        chosen = workspaces.workspace_for(agent.instance, directory, send.env.get("HOME", ""))
    workspace = chosen or session.get("workspace")
    if has_workspace and workspace and within(directory, workspace):
        here = os.path.normpath(f"{WORKSPACE}/{os.path.relpath(directory, workspace)}")
        cwd = agent.read(AgentFile.cwd) or here
    mounts = further_folders.resolved(send.mounts, directory, send.env.get("HOME", ""))
    return replace(send, workspace=chosen, cwd=cwd, mounts=mounts)


def resolve_workspace(
    agent: AgentDefinition, session: Session, send: Send
) -> tuple[SessionEnvironment, str]:
    """Return the session's environment and directory after `send`. This stores nothing."""
    agent.check_identity()
    agent.check_safety_settings()
    policy, workspace = agent.sandbox_policy(), session.get("workspace")
    if send.workspace:
        asked = workspaces.check_workspace(agent.instance, send.workspace)
        if session.exists() and asked != workspace:
            raise invalid(
                f"the session {session.name} belongs to {workspace or 'no workspace'}",
                f"name a new session to work in {asked}",
            )
        workspace = asked
    elif workspace and send.scope == "shared":
        # Any member of the space can write that file, so it must not choose what we show.
        raise invalid(
            f"the shared session {session.name} works in {workspace}",
            "to open that folder to it, name it as the workspace each time",
        )
    elif workspace:
        # Its memory, instructions and checkpoints are read before any sandbox starts.
        workspaces.check_unmoved(workspace)
    variables = for_builds(send.env)
    if not variables and send.scope != "shared":
        variables = session.settings().environment
    copy = isolation.copy_for(agent, session, send, workspace)
    environment = SessionEnvironment(workspace, variables, send.scope != "temp", copy)
    has_workspace = workspace and policy.access("mount", "workspace")
    visible = workspace if has_workspace else ""

    def is_folder(path: str) -> bool:
        if copy and (send.copy or session.settings().copy):
            own = WorkspaceCopy.load(agent.instance, copy)
            if own.has_start and not own.is_made:
                return True  # The real tree has moved on, so the run looks once it has files.
            path = own.stored_at(path) if own.is_made else path
        return os.path.isdir(path)

    start = agent.read(AgentFile.cwd) or (WORKSPACE if visible else HOME)
    stored = on_host(session.get("cwd"), workspace)
    was_in_workspace = within(stored, workspace or WORKSPACE) and workspace != "/"
    gone = was_in_workspace and not (visible and is_folder(stored))
    cwd = working_path(send.cwd or ("" if gone else session.get("cwd")) or start, visible)
    host_cwd = on_host(os.path.normpath(cwd), workspace)
    is_in_copy = copy and visible and is_plain_path(cwd) and within(host_cwd, visible)
    if not (is_in_copy and is_folder(host_cwd)):
        check_cwd(agent.instance, policy, environment, cwd)
    cwd = os.path.normpath(cwd)
    return dataclasses.replace(environment, directory=cwd), cwd
