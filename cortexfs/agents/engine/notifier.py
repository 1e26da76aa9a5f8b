"""Call the user when a task asks, ends or nears its limit: by their hook, or on the desktop."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress

import msgspec
import trio

from cortexfs.abi import frames
from cortexfs.abi.events import CheckResult
from cortexfs.abi.text import one_line
from cortexfs.agents.definition import AgentDefinition
from cortexfs.host.clock import now
from cortexfs.service.activation import IdleTimer

_HOOK_SECONDS = 60
_MAX_TEXT = 2000
_TITLES = {"idle": "waits at its prompt", "cost": "nears its limit", "done": "is done"}


class TaskEvent(msgspec.Struct):
    """What the hook gets on its standard input."""

    event: str
    """`asks`, `idle`, `cost`, `done`, `failed` or `stopped`."""
    name: str
    project: str
    text: str
    attended: bool
    """Whether the run has a caller who sees it. A job has none, nor has a detached program."""
    run: str = ""
    check: CheckResult | None = None
    cost: float | None = None
    agent: str = ""
    time: str = ""


class Notifier:
    """Sends the events of one agent's tasks. The runtime owns it, and stays until each is sent."""

    def __init__(self, agent: AgentDefinition, nursery: trio.Nursery, timer: IdleTimer) -> None:
        self._agent = agent
        self._nursery = nursery
        self._timer = timer
        self._hook = f"{agent.instance.home()}/notify"

    def _command(self, event: TaskEvent) -> list[str]:
        if os.path.lexists(self._hook):
            return [self._hook]
        # The user knows what they see, and what they have stopped. A question may be in a
        # background job, or in a window that they have left.
        is_news = event.event == "asks" or not (event.attended or event.event == "stopped")
        if not is_news or not (program := shutil.which("notify-send")):
            return []
        title = f"{event.name} {_TITLES.get(event.event, event.event)}"
        if event.check:
            title += f", and its check {event.check}"
        import html  # Most runs notify no desktop.

        # A desktop reads the body as markup.
        body = html.escape(one_line(event.text, 300), quote=False)
        return [program, "--app-name=CortexFS", "--", title, body.replace("\\", "\\\\")]

    def send(self, event: TaskEvent) -> None:
        """Start the hook, and return at once."""
        event.agent, event.time, event.text = self._agent.name, now(), event.text[:_MAX_TEXT]
        if command := self._command(event):
            self._timer.retain()
            self._nursery.start_soon(self._deliver, command, event)

    def _environment(self) -> dict[str, str]:
        variables = {k: v for k, v in os.environ.items() if not k.startswith("LISTEN_")}
        if self._agent.instance.managed:  # A system unit has none of the user's session.
            bus = f"unix:path=/run/user/{os.getuid()}/bus"
            variables.setdefault("DBUS_SESSION_BUS_ADDRESS", bus)
        return variables

    async def _run(self, command: list[str], event: TaskEvent) -> str:
        """Return how the command has failed, or ""."""
        # With files for pipes, a hook may leave its input unread, or leave a process behind.
        with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as errors:
            given.write(frames.line(event))
            given.seek(0)
            process = await trio.lowlevel.open_process(
                command,
                stdin=given,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                cwd="/",
                env=self._environment(),
                start_new_session=True,
            )
            try:
                with trio.move_on_after(_HOOK_SECONDS):
                    if not await process.wait():
                        return ""
                    errors.seek(0)
                    said = errors.read(400).decode(errors="replace")
                    return f"it exited with status {process.returncode}: {said}"
                return f"it took more than {_HOOK_SECONDS} seconds"
            finally:
                if process.returncode is None:
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
                    with trio.CancelScope(shield=True):
                        await process.wait()

    async def _deliver(self, command: list[str], event: TaskEvent) -> None:
        try:
            failure = await self._run(command, event)
        except OSError as error:
            failure = f"{error.strerror}; it needs chmod +x, and a first line such as #!/bin/sh"
        finally:
            self._timer.release()
        if failure and command == [self._hook]:  # A machine without a desktop is no fault.
            self._agent.log(f"{self._hook} failed: {failure}")
