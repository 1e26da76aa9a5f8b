"""A run's `--check`: running it, sending a failure back, and when to stop trying.

A run stops at once if the command cannot start, after three failures with no tool call between
them, and after eight with the same output.
"""

import re
from collections.abc import Awaitable, Callable

import msgspec

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.events import Notice
from cortexfs.abi.messages import Message
from cortexfs.abi.patterns import lazy_pattern
from cortexfs.abi.text import one_line
from cortexfs.agents.engine.work import RunParts, fit_result
from cortexfs.agents.prompt.compaction import window_of
from cortexfs.tools.protocol import Result

_MAX_IDLE = 3
_MAX_UNCHANGED = 8
# What bash says of its own command line. A script that it has started is named by its path instead.
_CANNOT_START = lazy_pattern(
    r"^\S*bash: (?:-c: line \d+: .*|line \d+: .*: (?:command not found|No such file or directory"
    r"|Permission denied|Is a directory|cannot execute.*))$",
    re.MULTILINE,
)
_DURATION = lazy_pattern(r"\d+[.:]\d+|\d+ ?ms\b")


class CheckFailures(msgspec.Struct):
    """The failures of one run's check, since anything last changed."""

    command: str
    _output: str = ""
    _idle: int = 0
    _unchanged: int = 0

    def add(self, output: str, *, has_acted: bool) -> None:
        """Count a failure, and raise if another try would be useless."""
        shown = one_line(self.command, 200)
        if reason := _CANNOT_START.search(output):
            cause = f"the check `{shown}` cannot start: {one_line(reason[0], 300)}"
            raise invalid(cause, "correct it, or start the run from a shell in which it works")
        steady = _DURATION.sub("", output)
        self._unchanged = self._unchanged + 1 if steady == self._output else 1
        self._idle = 1 if has_acted else self._idle + 1
        self._output = steady
        if self._idle >= _MAX_IDLE or self._unchanged >= _MAX_UNCHANGED:
            tries = _MAX_IDLE if self._idle >= _MAX_IDLE else _MAX_UNCHANGED
            cause = f"the check `{shown}` still fails, after {tries} tries that changed nothing"
            raise CtxError("ELOOP", f"{cause}: {one_line(output[-400:], 400)}")


async def run_check(parts: RunParts, command: str) -> Result:
    """Run the check once, and note the result in the run."""
    active = parts.active
    active.emit(Notice(f"checking: {command}"))
    answer, active.run.last_words = active.run.last_words, one_line(f"checking: {command}")
    parts.changed()
    result = await parts.steps.run_check(command, max(1, active.budget.left("seconds")))
    active.run.last_words = answer
    active.run.check = "failed" if result.error else "passed"
    active.emit(Notice(f"the check {active.run.check}"))
    return result


async def until_check_passes(parts: RunParts, attempt: Callable[[], Awaitable[bool]]) -> None:
    """Repeat `attempt` until the run's check passes, or once if it has none.

    `attempt` answers the last message, and returns whether it may have changed a file.
    """
    command = parts.active.run.send.check or parts.steps.standing_check()
    failures = CheckFailures(command)
    while True:
        has_acted = await attempt()
        if not command:
            return
        result = await run_check(parts, command)
        if not result.error:
            return
        try:
            failures.add(result.content, has_acted=has_acted)
        except CtxError as error:
            parts.active.run.is_ended_by_check = error.code == "ELOOP"
            raise
        output = fit_result(result.content, window_of(parts.model()))
        text = f"The check `{command}` failed. Fix the cause.\n\n{output}"
        parts.say(Message("user", text, name="check"))
