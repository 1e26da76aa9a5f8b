"""Starting the run for a message, whoever sends it: the agent's file, its socket or a job."""

from cortexfs.abi.controls import AgentFile
from cortexfs.abi.errors import invalid
from cortexfs.abi.requests import Send
from cortexfs.agents.definition import AgentDefinition
from cortexfs.agents.engine.loop import LoopWork
from cortexfs.agents.engine.runtime import Runtime
from cortexfs.agents.engine.work import Work
from cortexfs.agents.runs.run import Run
from cortexfs.agents.sessions import run_records
from cortexfs.agents.sessions.session import Session
from cortexfs.host.identity import Identity


def _chosen_program(session: Session, send: Send) -> str:
    """Return the coding agent that `send` names, or else the session's last one."""
    if send.program or send.scope != "private":  # Any member of a space can write its sessions.
        return send.program
    for record in run_records.newest_first(session):
        if record.program or record.kind == "loop":
            return record.program or ""
    return ""


def _work_for(agent: AgentDefinition, session: Session, send: Send, caller: Identity) -> Work:
    words, name = agent.read(AgentFile.program), _chosen_program(session, send)
    if not (words or name):
        return LoopWork()
    # Our own loop does without these.
    from cortexfs.agents.programs.known_programs import PROGRAMS
    from cortexfs.agents.programs.program_work import ProgramWork

    if name and name not in PROGRAMS:
        raise invalid(f"there is no coding agent {name[:80]!r}", f"they are: {', '.join(PROGRAMS)}")
    if words and name in ("", ProgramWork(agent, words).program):
        return ProgramWork(agent, words)
    agent.require_shell(caller)
    return ProgramWork(agent, (name,))


def submit_message(runtime: Runtime, send: Send, caller: Identity) -> Run:
    """Queue a run for the session's coding agent, the agent's `program`, or our own loop."""
    work: Work = LoopWork()
    if (agent := runtime.target.agent) and send.input:
        work = _work_for(agent, runtime.conversation(send).session, send, caller)
    elif send.program:
        raise invalid("only an agent can give a task to a program", "leave out `program`")
    return runtime.submit(send, work, caller)
