"""A task for an agent that has a `program` file."""

import os
from contextlib import closing, suppress
from functools import partial

import trio

from cortexfs.abi.controls import AgentFile
from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.events import Delta, Notice
from cortexfs.abi.limits import FRAME_BYTES, KIB, too_large
from cortexfs.abi.messages import Message
from cortexfs.abi.text import one_line
from cortexfs.agents.definition import AgentDefinition
from cortexfs.agents.engine.checking import until_check_passes
from cortexfs.agents.engine.work import RunParts, Work
from cortexfs.agents.execution.command_sandbox import CommandProcess, CommandReport
from cortexfs.agents.programs.known_programs import known_program
from cortexfs.agents.programs.program_conversation import ProgramConversation
from cortexfs.agents.programs.program_run import OutputSink, ProgramRun, how_it_ended
from cortexfs.agents.prompt.context import Context
from cortexfs.terminal.command_spec import CommandSpec
from cortexfs.tools.protocol import EDITORS, SHELLS

_MAX_HISTORY = 48 * KIB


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


def _piped(words: list[bytes]) -> CommandSpec:
    return CommandSpec(
        words=words,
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


class ProgramWork(Work):
    """The agent's program gets the task on standard input, and prints its answer."""

    kind = "program"

    def __init__(self, agent: AgentDefinition, words: tuple[str, ...]) -> None:
        self._agent = agent
        self._words = list(map(os.fsencode, words))
        self._known = known_program(self._words[0])
        self.program = os.path.basename(words[0]) if self._known else ""

    async def perform(self, parts: RunParts) -> None:
        agent, send = self._agent, parts.active.run.send
        if send.images or send.schema is not None or send.options:
            cause = f"{agent.name} is another program, which takes only text"
            raise invalid(cause, "leave out images, --schema and -o")
        if tool := next(filter(agent.permissions().needs_approval, (*SHELLS, *EDITORS)), ""):
            cause = f"{tool} needs approval, and the program of {agent.name} would not ask"
            raise CtxError("EACCES", cause, "take it out of `approval`, and review with --isolate")
        program = ProgramRun(parts, has_own_prompt=False)
        await until_check_passes(parts, partial(self._attempt, parts, program))

    def _task_text(self, context: Context, conversation: ProgramConversation) -> str:
        """Return the task for a coding agent, after whatever its conversation lacks."""
        *before, task = conversation.unseen() or [context.entries[-1].message]
        notes: list[str] = []
        while before and before[-1].name in ("aside", "memory"):
            notes.insert(0, before.pop().content)
        parts = []
        if not conversation.id:
            parts += [self._agent.read(AgentFile.system), context.session.settings().system]
        if turns := "\n\n".join(f"{m.role}: {m.content}" for m in before if m.role != "tool"):
            parts.append(
                f"<earlier-conversation>\n{turns[-_MAX_HISTORY:]}\n</earlier-conversation>"
            )
        return "\n\n".join(filter(None, (*parts, *notes, task.content)))

    def _failure(self, report: CommandReport, output: str) -> CtxError:
        name = os.fsdecode(self._words[0])
        cause = f"{name} {how_it_ended(report)}: {one_line(output[-400:], 400)}"
        remedy = ""
        if report.status == 127:
            remedy = f"install it, or correct {self._agent.quoted_path(AgentFile.program)}"
        return CtxError("EIO", cause.removesuffix(": "), remedy)

    async def _attempt(self, parts: RunParts, program: ProgramRun) -> bool:
        words, text = self._words, parts.context.entries[-1].message.content
        conversation = None
        if known := self._known:
            conversation = program.starter(known).conversation
            arguments = known.continuing if conversation.id else known.headless
            words = [*words, *map(os.fsencode, arguments)]
            text = self._task_text(parts.context, conversation)
        steps = parts.active.budget.spent["steps"]
        task, before = _PipedTask(text), len(program.models.exchanges())
        report, output = await program.execute(_piped(words), task.attend)
        if refusal := program.models.refusal:
            raise refusal
        has_begun = parts.active.budget.spent["steps"] > steps
        is_lost = conversation and conversation.id and not conversation.has_new_message
        if conversation and is_lost and report.status and not has_begun:
            # Programs delete old conversations, and a dropped copy takes its own along.
            conversation.forget()
            notice = f"{self.program} could not go on with its conversation, and starts anew"
            parts.active.emit(Notice(notice, is_warning=True))
            return await self._attempt(parts, program)
        if report.status or report.signal:
            raise self._failure(report, output)
        # A coding agent also prints its progress, so its model's last reply is the better answer.
        if self._known and (exchanges := program.models.exchanges()[before:]):
            answer = exchanges[-1].answer
        elif len(task.stdout) > FRAME_BYTES:
            raise too_large("the program's output", FRAME_BYTES)
        else:
            answer = task.stdout.decode(errors="replace").removesuffix("\n")
        parts.active.emit(Delta(answer))
        parts.say(Message("assistant", answer))
        return True
