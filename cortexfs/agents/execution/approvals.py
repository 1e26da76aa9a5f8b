"""Asking the user about a tool call, and remembering what they allowed for the session."""

from typing import Any

from cortexfs.abi import command_prefixes, frames
from cortexfs.abi.errors import CtxError
from cortexfs.abi.events import ApprovalRequest
from cortexfs.abi.messages import new_call_id
from cortexfs.abi.transcript import QUESTION, command_of
from cortexfs.agents.definition import AgentDefinition
from cortexfs.agents.runs.run import ActiveRun, CurrentRun, Suspended

_DENIALS = {
    "nobody": "nobody is there to give it",
    "timeout": "nobody gave it in time",
    "deny": "the person said no",
}


class Denied(CtxError):
    """A call that was not approved. `words` is what the user said with their no."""

    def __init__(self, cause: str, words: str) -> None:
        super().__init__("EACCES", cause)
        self.words = words


async def _decide(active: ActiveRun, request: ApprovalRequest, call_id: str) -> tuple[str, str]:
    """Return the decision on a request, or why there is none, and the user's own words."""
    run = active.run
    if (stored := run.stored_answer) and call_id and stored.id == call_id:
        run.stored_answer = None
        return stored.decision, stored.text
    # Only the model's own call can be made again later, and only that has an id.
    can_suspend = run.send.suspends and bool(call_id)
    run.unapproved = call_id
    decision = await active.ask(request, can_suspend=can_suspend)
    run.unapproved = ""
    if decision in ("nobody", "timeout") and can_suspend:
        if not request.seq:
            active.emit(request)
        raise Suspended(request)
    return decision, run.replies.pop(request.id, "")


async def ask_in_words(active: ActiveRun, question: str, call_id: str) -> str:
    """Return the user's answer to a question, or "" if there is none."""
    request = ApprovalRequest(call_id or new_call_id(), QUESTION, {"question": question})
    return (await _decide(active, request, call_id))[1]


class Approvals:
    """The tools and commands that the user has allowed. It lives as long as the conversation."""

    def __init__(self, agent: AgentDefinition, current: CurrentRun) -> None:
        self._agent = agent
        self._current = current
        self._tools: set[str] = set()
        # By the called agent that they were allowed for, or "" for this one.
        self._prefixes: dict[str, set[command_prefixes.Prefix]] = {}

    async def require(self, tool: str, given: dict[str, Any], call_id: str) -> None:
        """Raise unless the user agrees to this call, or has allowed its kind for the session."""
        request = ApprovalRequest(call_id or new_call_id(), tool, given)
        command = command_of(request)
        prefixes = self._prefixes.setdefault(tool.rpartition("/")[0], set())
        if tool in self._tools or command_prefixes.is_covered(command, prefixes):
            return
        decision, reason = "nobody", ""
        if active := self._current.active:
            decision, reason = await _decide(active, request, call_id)
        if decision in ("allow_session", "allow_project", "allow_always"):
            self._tools.add(tool)
        elif decision == "allow_prefix":
            prefixes.update(command_prefixes.prefixes_of(command))
        elif decision != "allow_once":
            cause = f"{tool} was denied: it needs a person's approval, and {_DENIALS[decision]}"
            if reason:
                cause += f": {reason}"
            self._agent.log(f"refused: {cause}: {frames.dumps(given)[:300]}")
            raise Denied(cause, reason)
