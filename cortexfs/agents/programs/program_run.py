"""A run whose work is done by a program in the sandbox, in place of our own loop.

It is either a command of `ctx run`, or a task for an agent that has a `program` file. The program
gets a new sandbox with an HTTP front, and whatever it leaves running ends with it.
"""

import itertools
import os
import signal
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from functools import cached_property
from typing import TYPE_CHECKING

import trio

from cortexfs.abi.controls import AgentFile, ModelFile, ProviderFile
from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.events import Delta, Notice, Said
from cortexfs.abi.limits import FRAME_BYTES, KIB, too_large
from cortexfs.abi.messages import Message
from cortexfs.abi.text import one_line
from cortexfs.agents.engine.chat_steps import ChatSteps
from cortexfs.agents.engine.check_failures import CheckFailures
from cortexfs.agents.engine.command_send import CommandSend, OutputSink, known_program
from cortexfs.agents.engine.steps import AgentSteps
from cortexfs.agents.engine.target import ChatTarget
from cortexfs.agents.execution.command_sandbox import CommandProcess, CommandReport, CommandSandbox
from cortexfs.agents.execution.wrappers import WritingCall
from cortexfs.agents.programs.known_programs import FrontSettings, Launch, LaunchContext
from cortexfs.agents.programs.program_hooks import ProgramHooks
from cortexfs.agents.programs.program_models import ProgramModels, small_model
from cortexfs.agents.prompt.context import Context
from cortexfs.agents.prompt.facts import OWN_GIT, PRIVATE_COPY
from cortexfs.agents.runs.run import ActiveRun
from cortexfs.client.model_catalog import ModelObject
from cortexfs.copies.store import WorkspaceCopy
from cortexfs.models.protocol import NO_ORIGIN, CallOrigin
from cortexfs.network import tunnel
from cortexfs.sandbox import system_mounts
from cortexfs.terminal.command_host import CommandSpec
from cortexfs.terminal.sequences import SequenceStripper
from cortexfs.tools.protocol import EDITORS, MEMORY_TOOLS, SHELLS, Printed
from cortexfs.tools.workers.spawn import python_command

if TYPE_CHECKING:
    from cortexfs.http_api.server import RequestAnswerer

_KEPT_OUTPUT = 16 * KIB
_MAX_HISTORY = 48 * KIB
_MEMORY_SERVER = "cortexfs.mcp_server.sandbox_tools"
_HOOK = "cortexfs.adapters.sandbox_hook"

# Connects a command's streams, and returns once it has ended.
Attendant = Callable[[CommandProcess, OutputSink], Awaitable[CommandReport]]


def _ending(report: CommandReport) -> str:
    if report.signal:
        return f"was killed by signal {report.signal} ({signal.strsignal(report.signal)})"
    return f"exited with status {report.status}"


class _PipedTask:
    """Gives a program its task on standard input, and collects what it prints."""

    def __init__(self, task: str) -> None:
        self._task = task
        self.stdout = bytearray()

    async def attend(self, process: CommandProcess, show: OutputSink) -> CommandReport:
        async def feed() -> None:
            with closing(writer), suppress(trio.BrokenResourceError):
                await writer.send_all(self._task.encode())

        async def collect(stream: trio.lowlevel.FdStream, kept: bytearray | None) -> None:
            async for data in stream:
                show(data.decode(errors="replace"))
                if kept is not None and len(kept) <= FRAME_BYTES:
                    kept += data

        writer, stdout, stderr = (trio.lowlevel.FdStream(process.fds.pop(0)) for _ in range(3))
        with closing(writer), closing(stdout), closing(stderr):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(feed)
                nursery.start_soon(collect, stdout, self.stdout)
                nursery.start_soon(collect, stderr, None)
                while (report := await process.next_report()).is_stopped:
                    pass
                # A process that it has left running keeps the pipes open.
                nursery.cancel_scope.relative_deadline = 0.2
        return report


class ProgramRun:
    """Does the work of one run with a program. It lives for that run, as a `Loop` does."""

    def __init__(
        self,
        active: ActiveRun,
        context: Context,
        target: ChatTarget,
        steps: ChatSteps,
        model: Callable[[], ModelObject],
    ) -> None:
        assert target.agent and isinstance(steps, AgentSteps)
        self._active, self._send, self._emit = active, active.run.send, active.emit
        self._context = context
        self._agent, self._target = target.agent, target
        self._steps, self._sandbox = steps, steps.sandbox
        self._model = model
        session = context.session
        origin = CallOrigin(session.name, active.run.id, session.get("workspace"))
        origin = origin if session.is_stored else NO_ORIGIN
        self._models = ProgramModels(target, active, origin, model, steps.end_step)
        self._token = f"ctx-{os.urandom(16).hex()}"

    @cached_property
    def _answer_request(self) -> "RequestAnswerer":
        from cortexfs.http_api.routes import Routes  # Most commands call no model.

        return Routes(self._models).answer

    async def _serve_front(self, client: tunnel.Socket) -> None:
        from cortexfs.http_api.server import serve_connection

        await serve_connection(self._token, self._answer_request, client)

    def _about_copy(self) -> list[str]:
        """Return what a coding agent must know of its private copy, and of what has happened."""
        if not (copy_id := self._sandbox.environment.copy):
            return []
        copy = WorkspaceCopy.load(self._agent.instance, copy_id)
        parts = [f"Your workspace is {PRIVATE_COPY}", OWN_GIT if copy.git_at else ""]
        # The task of an agent's file comes with the session's earlier messages.
        if isinstance(self._send, CommandSend):
            messages = (entry.message for entry in reversed(self._context.entries))
            unanswered = itertools.takewhile(lambda m: m.role != "assistant", messages)
            parts += reversed([m.content for m in unanswered if m.name == "aside"])
        return parts

    def _launch_context(self, url: str) -> LaunchContext:
        model, front = self._model(), None
        if url:
            front = FrontSettings(
                url,
                self._token,
                model.id,
                small_model(self._target, model).id,
                driver=model.read(ModelFile.driver) or model.provider.read(ProviderFile.driver),
                window=model.read(ModelFile.window),
                max_tokens=model.read(ModelFile.default).get("max_tokens"),
            )
        own = system_mounts.own_code(has_host_usr=not self._agent.sandbox_policy().root)
        has_memory = any(tool.name in MEMORY_TOOLS for tool in self._agent.tools())
        prefix, cwd = self._context.prefix, self._sandbox.cwd
        memory = prefix.parts.get("memory", "") if prefix else ""
        return LaunchContext(
            front,
            has_network=self._models.has_network(),
            folders=[self._sandbox.environment.workspace or cwd, cwd],
            brief="\n\n".join(filter(None, [memory, *self._about_copy()])),
            memory_server=python_command(own.python, own.path, _MEMORY_SERVER) * has_memory,
            hook=python_command(own.python, own.path, _HOOK) * has_memory,
            recalls=isinstance(self._send, CommandSend),
        )

    def _complete(self, spec: CommandSpec, url: str) -> CommandSpec:
        """Add the variables that lead to the front at `url`, and what a known program needs."""
        launch, (name, *arguments) = Launch(), spec["words"]
        variables = dict(spec["variables"])
        if url:
            variables |= {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": self._token}
            variables |= {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": self._token}
        if program := known_program(name):
            launch = program.launch(context := self._launch_context(url))
            hooks = ProgramHooks(context.brief, self._steps.readable_memory)
            self._steps.answer_hook = hooks.answer
            variables |= dict.fromkeys(program.home_variables) | launch.variables
        return {
            **spec,
            "words": [name, *map(os.fsencode, launch.flags), *arguments],
            "cwd": self._sandbox.cwd,
            "variables": variables,
            "files": launch.files,
            "json_defaults": launch.json_defaults,
        }

    async def _attend(
        self, sandbox: CommandSandbox, spec: CommandSpec, attend: Attendant, has_front: bool
    ) -> tuple[CommandReport, str]:
        stripper = SequenceStripper()

        def show(text: str) -> None:
            process.output = (process.output + stripper.feed(text))[-_KEPT_OUTPUT:]
            # Output from pipes has bare newlines.
            is_piped = spec["streams"][1:] != ["terminal"] * 2
            self._sandbox.scrollback.printed(Printed(text, "worker" if is_piped else "shell"))

        async with trio.open_nursery() as nursery:
            url = ""
            if has_front:
                inner = await sandbox.sockets.new(trio.socket.AF_INET)
                listener = await tunnel.listen(inner, ("127.0.0.1", 0))
                url = f"http://127.0.0.1:{listener.getsockname()[1]}"
                nursery.start_soon(tunnel.serve, listener, self._serve_front)
            async with sandbox.command(self._complete(spec, url)) as process:
                report = await attend(process, show)
            nursery.cancel_scope.cancel()
        return report, process.output

    async def _execute(
        self, spec: CommandSpec, attend: Attendant, *, has_front: bool = True
    ) -> tuple[CommandReport, str]:
        """Run a command to its end. Returns how it ended, and the last of its output."""
        name = os.fsdecode(spec["words"][0])
        program, scrollback = known_program(spec["words"][0]), self._sandbox.scrollback
        self._active.run.tool = one_line(os.path.basename(name), 40)
        self._agent.log(f"run: {one_line(os.fsdecode(b' '.join(spec['words'])), 300)}")
        try:
            with scrollback.call("run", self._send.input, "model"):
                async with (
                    self._sandbox.for_command(program.home_files if program else ()) as sandbox,
                    self._steps.changing(WritingCall()),
                ):
                    try:
                        return await self._attend(sandbox, spec, attend, has_front)
                    finally:
                        # Nothing may write once the checkpoint is taken.
                        with trio.CancelScope(shield=True):
                            await sandbox.stop("" if sandbox.stopping else "the command ended")
        finally:
            self._active.run.tool, self._steps.answer_hook = "", None
            for note in self._sandbox.notes.take():
                scrollback.note(note)
                self._emit(Notice(note, is_warning=True))

    def _add(self, message: Message) -> None:
        message.run = self._active.run.id
        self._context.add(message)
        self._emit(Said(message.role, message.content))

    async def _run_command(self, send: CommandSend) -> None:
        caller = send.caller
        try:
            report, _ = await self._execute(
                caller.spec, caller.attend, has_front=not caller.has_own_login
            )
        finally:
            # From these, memory learns what the user said and what was concluded.
            exchanges = self._models.exchanges() if send.program else []
            if self._sandbox.environment.copy:
                self._context.session.note_task(exchanges[0].asked if exchanges else send.task)
            for asked, answer in exchanges:
                if asked and asked not in send.input:
                    self._add(Message("user", asked))
                self._add(Message("assistant", answer))
            if refusal := self._models.refusal:
                self._emit(Notice(f"{refusal.cause}; {refusal.remedy}", is_warning=True))
        if report.status or report.signal:
            raise CtxError("EIO", f"the command {_ending(report)}")

    def _full_task(self) -> str:
        """Return the task for a coding agent, which starts each run without our session."""
        entries = [entry.message for entry in self._context.entries]
        turns = "\n\n".join(f"{m.role}: {m.content}" for m in entries[:-1] if m.role != "tool")
        earlier = f"<earlier-conversation>\n{turns[-_MAX_HISTORY:]}\n</earlier-conversation>"
        instructions = self._agent.read(AgentFile.system), self._context.session.settings().system
        return "\n\n".join(filter(None, (*instructions, turns and earlier, entries[-1].content)))

    async def _ask_program(self, words: list[bytes]) -> None:
        program, before = known_program(words[0]), len(self._models.exchanges())
        task = _PipedTask(
            self._full_task() if program else self._context.entries[-1].message.content
        )
        spec = CommandSpec(
            words=[*words, *map(os.fsencode, program.headless if program else ())],
            cwd="",
            umask=0o022,
            variables={},
            files={},
            json_defaults={},
            streams=["pipe"] * 3,
            modes=b"",
            size=b"",
            is_foreground=False,
        )
        report, output = await self._execute(spec, task.attend)
        if refusal := self._models.refusal:
            raise refusal
        if report.status or report.signal:
            cause = f"{os.fsdecode(words[0])} {_ending(report)}: {one_line(output[-400:], 400)}"
            remedy = f"install it, or correct {self._agent.quoted_path(AgentFile.program)}"
            raise CtxError("EIO", cause.removesuffix(": "), remedy * (report.status == 127))
        # A coding agent also prints its progress, so its model's last reply is the better answer.
        if program and (exchanges := self._models.exchanges()[before:]):
            answer = exchanges[-1].answer
        elif len(task.stdout) > FRAME_BYTES:
            raise too_large("the program's output", FRAME_BYTES)
        else:
            answer = task.stdout.decode(errors="replace").removesuffix("\n")
        self._emit(Delta(answer))
        self._add(Message("assistant", answer))

    async def perform(self) -> None:
        """Return once the program has ended well and the run's check, if it has one, passes."""
        send = self._send
        self._steps.claim_project()
        if isinstance(send, CommandSend):
            return await self._run_command(send)
        if send.images or send.schema is not None or send.options:
            cause = f"{self._agent.name} is another program, which takes only text"
            raise invalid(cause, "leave out images, --schema and -o")
        if tool := next(filter(self._agent.permissions().needs_approval, (*SHELLS, *EDITORS)), ""):
            cause = f"{tool} needs approval, and the program of {self._agent.name} would not ask"
            raise CtxError("EACCES", cause, "take it out of `approval`, and review with --isolate")
        words, failures = self._agent.read(AgentFile.program), CheckFailures(send.check)
        while True:
            await self._ask_program(list(map(os.fsencode, words)))
            if not (failure := await self._steps.run_check(self._active)):
                return None
            failures.note_tool_call()
            failures.add(failure.content)
            text = f"The check `{send.check}` failed. Fix the cause.\n\n{failure.content}"
            self._add(Message("user", text, name="check"))
