"""The interactive programs of `ctx run`, which outlast their caller and can be attached to.

- While nobody is attached, the program's output is consumed, and its questions about the cursor and
  the kind of terminal are answered. A connection that hangs holds it up for five seconds at most.
- `--detach` gives the program a terminal of the user's size, or of 80 × 24, and none of the user's
  streams. It fails if the command cannot start. If the session is busy, it returns at once and the
  run waits.
- If the user redirected standard error, that goes to the program's screen once the user has
  detached.
- A command with a pipe or a file on standard input or output ends with its caller.
- The program ends with the agent's runtime, so it does not outlast `ctx down`.
"""

import signal
from collections.abc import Iterable

import trio

from cortexfs.abi.events import Done, Error, Event, Notice, Usage
from cortexfs.agents.engine.conversation import Conversation
from cortexfs.agents.execution.command_sandbox import CommandProcess
from cortexfs.agents.execution.scrollback import TERMINAL_CHANGED, Scrollback
from cortexfs.agents.runs.run import Run
from cortexfs.agents.sessions.run_records import Spending
from cortexfs.terminal.command_host import TO_FOREGROUND
from cortexfs.terminal.lazy_screen import Size
from cortexfs.terminal.program_terminal import ProgramTerminal
from cortexfs.terminal.terminal_frames import EXITED, Closed


class InteractiveProgram:
    """A program that has a terminal to itself. It lives as long as its run."""

    def __init__(self, task: str, size: Size, scrollback: Scrollback) -> None:
        self.task = task
        """The name that `ctx task attach` takes."""
        self.terminal = ProgramTerminal(size, TERMINAL_CHANGED.notify)
        self.process: CommandProcess | None = None
        self.is_stopped = False
        self.scrollback_end = 0
        """Where the session's scrollback goes on after the copy of the program's last output."""
        self._scrollback = scrollback

    def belong_to(self, run: Run, nursery: trio.Nursery) -> None:
        """Become a run's program, which viewers can find until that run has finished."""

        def note_attendance(is_attended: bool) -> None:
            run.is_attended = is_attended

        async def end_with_run() -> None:
            await run.finished.wait()
            del _PROGRAMS[run]
            self.terminal.end()  # The run may have ended before the program started.

        _PROGRAMS[run], self.terminal.on_attendance = self, note_attendance
        self.terminal.on_output = lambda: run.on_output()
        nursery.start_soon(end_with_run)

    def note_end(self) -> None:
        self.process, self.scrollback_end = None, self._scrollback.end

    async def resume(self) -> None:
        """Let it go on in the foreground, for a viewer who has no shell to type `fg` into."""
        if process := self.process:
            was_stopped, self.is_stopped = self.is_stopped, False
            await process.signal(TO_FOREGROUND)
            if was_stopped:
                await process.signal(signal.SIGCONT)


_PROGRAMS: dict[Run, InteractiveProgram] = {}


def program_of(conversation: Conversation) -> tuple[Run, InteractiveProgram] | None:
    """Return the session's present run, if that is a program which is starting or running."""
    run = next(iter(conversation.runs.values()), None)
    program = _PROGRAMS.get(run) if run else None
    return (run, program) if run and program and not program.terminal.has_ended else None


def spending_line(events: Iterable[Event]) -> str:
    """Return what a run's model calls have used, or "" if it made none."""
    spent = Spending()
    for event in events:
        if isinstance(event, Usage):
            spent.add_call(event)
    if not spent.steps:
        return ""
    text = f"{spent.steps} model call{'s' if spent.steps > 1 else ''}"
    if spent.tokens is not None:
        text += f", {spent.shown('tokens')} tokens"
    return text + ("" if spent.cost is None else f", cost {spent.shown('cost')}")


def ending_of(run: Run) -> Closed:
    """Return the status and the last words that `ctx run` would have had, for a finished run."""
    status, notices = run.exit_status or 0, []
    for event in run.events:
        if isinstance(event, Notice) and event.is_warning:
            notices.append(event.text)
        elif isinstance(event, Error) and not status:  # Else it only repeats the status.
            status = event.exception().status
            notices.append(event.message)
        elif isinstance(event, Done) and event.status == "cancelled":
            status = status or 128 + signal.SIGINT
            notices.append("the run was cancelled")
    return Closed(EXITED, status, list(filter(None, [*notices, spending_line(run.events)])))
