"""Asking the user about a tool call, and remembering what they allowed for the session."""

from typing import Any

from cortexfs.abi import command_prefixes, frames
from cortexfs.abi.errors import CtxError
from cortexfs.abi.events import ApprovalRequest
from cortexfs.abi.messages import new_call_id
from cortexfs.abi.transcript import command_of
from cortexfs.agents.definition import AgentDefinition
from cortexfs.agents.runs.run import ActiveRun, Suspended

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
    send = active.run.send
    if send.answer and call_id and send.answer.id == call_id:
        send.answer.id = ""
        return send.answer.decision, send.answer.text
    active.run.unapproved = call_id
    decision = await active.run.ask(request, active.emit)
    active.run.unapproved = ""
    # Only the model's own call can be made again later, and only that has an id.
    if decision == "nobody" and send.suspends and call_id:
        active.emit(request)
        raise Suspended
    return decision, active.run.replies.pop(request.id, "")


class Approvals:
    """The tools and commands that the user has allowed. It lives as long as the conversation."""

    def __init__(self, agent: AgentDefinition) -> None:
        self._agent = agent
        self._tools: set[str] = set()
        # By the called agent that they were allowed for, or "" for this one.
        self._prefixes: dict[str, set[command_prefixes.Prefix]] = {}

    async def require(
        self, active: ActiveRun | None, tool: str, given: dict[str, Any], call_id: str
    ) -> None:
        """Raise unless the user agrees to this call, or has allowed its kind for the session."""
        request = ApprovalRequest(call_id or new_call_id(), tool, given)
        command = command_of(request)
        prefixes = self._prefixes.setdefault(tool.rpartition("/")[0], set())
        if tool in self._tools or command_prefixes.is_covered(command, prefixes):
            return
        decision, reason = await _decide(active, request, call_id) if active else ("nobody", "")
        if decision in ("allow_session", "allow_always"):
            self._tools.add(tool)
        elif decision == "allow_prefix":
            prefixes.update(command_prefixes.prefixes_of(command))
        elif decision != "allow_once":
            cause = f"{tool} was denied: it needs a person's approval, and {_DENIALS[decision]}"
            cause += f": {reason}" if reason else ""
            self._agent.log(f"refused: {cause}: {frames.dumps(given)[:300]}")
            raise Denied(cause, reason)
