"""The status that an agent's runtime publishes for the mount, `tsh` and `ctx top` to read."""

from msgspec import Struct

from cortexfs.abi.events import ApprovalRequest


class RunStatus(Struct):
    """A run in progress, with the model and the tool that it is using now."""

    session: str = ""
    model: str = ""
    tool: str = ""
    tokens: int = 0
    id: str = ""
    question: ApprovalRequest | None = None
    """The oldest of its open questions."""
    is_task: bool = False
    """Whether its session is the user's own and is stored, and no other run waits for it."""
    takes_keys: bool = False
    """Whether it is a coding agent at a terminal, which gets its messages typed."""
    is_idle: bool = False
    """Whether that program is at its prompt."""
    last_words: str = ""
    refused: list[str] = []


class WorkerStatus(Struct):
    """A resident tool worker and the memory that it uses."""

    tool: str = ""
    bytes: int = 0


class RuntimeStatus(Struct):
    """The contents of a runtime's status file. `tokens` counts only the runs that have ended."""

    pid: int = 0
    object: str = ""
    status: str = "idle"
    runs: list[RunStatus] = []
    resident: list[WorkerStatus] = []
    tokens: int = 0
