"""Run a task's check in a trial copy, in a sandbox like the task's own."""

import os

import trio

from cortexfs.abi.requests import Ping, RunOptions, Send
from cortexfs.agents.definition import AgentDefinition
from cortexfs.agents.execution import grants, project_commands
from cortexfs.agents.execution.session_sandbox import SessionSandbox
from cortexfs.agents.sessions.session import Session
from cortexfs.client.socket import SocketClient
from cortexfs.copies.store import WorkspaceCopy
from cortexfs.host.identity import Identity
from cortexfs.sandbox.spec import WORKSPACE, SessionEnvironment, on_host, working_path
from cortexfs.tools.protocol import Invocation, Result, SandboxToolRequest


async def _refuse_tools(request: SandboxToolRequest) -> Result:
    return Result("a check that runs before a take can call no tool", "EACCES")


async def _run(agent: AgentDefinition, environment: SessionEnvironment, command: str) -> Result:
    async def call(text: str) -> Result:
        given = {
            "cmd": project_commands.as_script(agent, text),
            "timeout": agent.limits()["seconds"],
        }
        invocation = Invocation("shell.exec", "core", "shell", given, environment.directory)
        return await (await sandbox.ready()).call(invocation)

    async def set_up_and_check() -> Result:
        setup = project_commands.setup_of(agent)
        if setup and (result := await call(setup)).error:
            return Result(f"the project's setup `{setup}` failed:\n{result.content}", result.error)
        return await call(command)

    outcome: Result | BaseException
    async with trio.open_nursery() as nursery:
        sandbox = SessionSandbox(agent, nursery, _refuse_tools, lambda: None, lambda text: None)
        sandbox.environment, sandbox.cwd = environment, environment.directory
        sandbox.network.variables = environment.variables
        try:
            outcome = await set_up_and_check()
        except (Exception, KeyboardInterrupt) as error:  # The nursery would wrap it in a group.
            outcome = error
        finally:
            with trio.CancelScope(shield=True):
                await sandbox.stop()
            nursery.cancel_scope.cancel()
    if isinstance(outcome, BaseException):
        raise outcome
    for note in sandbox.notes.take():
        outcome.content = Result.ended(outcome.content, note).content
    return outcome


def run_check(
    agent: AgentDefinition, session: Session, options: RunOptions, trial: WorkspaceCopy
) -> Result:
    """Run the setup and `options.check` with the session's rights and variables. This blocks."""
    cwd = session.get("cwd")
    if not (cwd and os.path.isdir(trial.stored_at(on_host(cwd, trial.workspace)))):
        cwd = working_path(WORKSPACE, trial.workspace)
    variables = session.settings().environment
    environment = SessionEnvironment(trial.workspace, variables, True, trial.id, cwd)
    agent.check_identity()
    agent.check_safety_settings()
    send = Send(input="", allow=options.allow, workspace=trial.workspace)
    send = grants.authorize(agent, send, Identity.of_user(os.getuid()))
    # A runtime that starts or ends removes the files of all its agent's sandboxes. So keep it up.
    with SocketClient(agent.socket) as runtime, grants.for_run(agent, session, send):
        runtime.ask(Ping())
        return trio.run(_run, agent, environment, options.check)
