"""When to stop sending a failed `--check` back to the model."""

import re
from dataclasses import dataclass

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.text import one_line

_MAX_IDLE = 3
_MAX_UNCHANGED = 8
# What bash says of its own command line. A script that it has started is named by its path instead.
_CANNOT_START = re.compile(
    r"^\S*bash: (?:-c: line \d+: .*|line \d+: .*: (?:command not found|No such file or directory"
    r"|Permission denied|Is a directory|cannot execute.*))$",
    re.MULTILINE,
)
_DURATION = re.compile(r"\d+[.:]\d+|\d+ ?ms\b")


@dataclass
class CheckFailures:
    """The failures of one run's check, since anything last changed."""

    command: str
    _output: str = ""
    _idle: int = 0
    _unchanged: int = 0

    def note_tool_call(self) -> None:
        self._idle = 0

    def add(self, output: str) -> None:
        """Count a failure, and raise if another try would be useless."""
        shown = one_line(self.command, 200)
        if reason := _CANNOT_START.search(output):
            cause = f"the check `{shown}` cannot start: {one_line(reason[0], 300)}"
            raise invalid(cause, "correct it, or start the run from a shell in which it works")
        steady = _DURATION.sub("", output)
        self._unchanged = self._unchanged + 1 if steady == self._output else 1
        self._idle, self._output = self._idle + 1, steady
        if self._idle >= _MAX_IDLE or self._unchanged >= _MAX_UNCHANGED:
            tries = _MAX_IDLE if self._idle >= _MAX_IDLE else _MAX_UNCHANGED
            cause = f"the check `{shown}` still fails, after {tries} tries that changed nothing"
            raise CtxError("ELOOP", f"{cause}: {one_line(output[-400:], 400)}")
