"""The interface for parts of a sandbox that keep working after it has started."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from cortexfs.abi.policy import Right
from cortexfs.tools.protocol import Result

if TYPE_CHECKING:  # Commands import this module, and trio would double their start-up time.
    import trio


class Note(NamedTuple):
    """A remark that is appended to a tool's result, to explain what the sandbox did."""

    text: str
    refused: Right | None = None
    """If it is about a refusal, the right that was missing. The runtime adds the rule for it."""
    would_help: Right | None = None
    """If it is only a guess, the right that it is about. It is dropped if the agent has that."""


class Monitor:
    """Watches over one running sandbox. It is added to the spec, and the sandbox owns it."""

    async def start(self, pid: int, nursery: "trio.Nursery") -> None:
        """Begin, before the first call. `pid` is the sandbox's init; `nursery` ends with it."""

    async def before_call(self) -> None:
        """Prepare for a call. Raising CtxError fails the call and ends the sandbox."""

    def note_input(self, text: str) -> None:
        """Take note of the arguments of a call that has just begun."""

    def call_began(self) -> None:
        """Note that a call is being sent. Calls may overlap."""

    def call_ended(self) -> None:
        """Note that a call which began is over, even if it was cancelled."""

    async def set_idle(self, is_idle: bool) -> None:
        """Note that a coding agent, all of whose life is one call, leaves or enters its tools."""

    def after_call(self, result: Result) -> Iterable[Note]:
        """Return what the model should be told about a call that has ended."""
        return ()

    def after_end(self) -> Iterable[Note]:
        """Return what the model should be told about why the sandbox has ended."""
        return ()

    def close(self) -> None:
        """Release what it holds. The sandbox's processes have ended, or never started."""
