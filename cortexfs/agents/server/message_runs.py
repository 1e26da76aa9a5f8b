"""Starting the run for a message, whoever sends it: the agent's file, its socket or a job."""

from cortexfs.abi.controls import AgentFile
from cortexfs.abi.requests import Send
from cortexfs.agents.engine.loop import LoopWork
from cortexfs.agents.engine.runtime import Runtime
from cortexfs.agents.engine.work import Work
from cortexfs.agents.runs.run import Run
from cortexfs.host.identity import Identity


def submit_message(runtime: Runtime, send: Send, caller: Identity) -> Run:
    """Queue a run for the agent's `program`, or for our own loop if it has none."""
    agent = runtime.target.agent
    work: Work = LoopWork()
    if agent and send.input and (words := agent.read(AgentFile.program)):
        from cortexfs.agents.programs.program_work import ProgramWork  # Our loop does without.

        work = ProgramWork(agent, words)
    return runtime.submit(send, work, caller)
