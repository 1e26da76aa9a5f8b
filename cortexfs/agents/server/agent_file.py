"""The command line of an agent file, and of a model file with -s, as the runtime serves it."""

import argparse
import math
import os
from collections.abc import Sequence

import trio
from msgspec.structs import replace

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.events import ApprovalRequest, Event, Notice, Start
from cortexfs.abi.messages import Message, Request
from cortexfs.abi.paths import within
from cortexfs.abi.requests import Send
from cortexfs.abi.run_flags import add_run_flags, run_options
from cortexfs.abi.transcript import approval_from, approval_question
from cortexfs.agents.definition import AgentDefinition
from cortexfs.agents.engine.runtime import Runtime
from cortexfs.agents.server import model_chats
from cortexfs.agents.server.message_runs import submit_message
from cortexfs.agents.sessions import isolation, working_directory
from cortexfs.agents.sessions.directory import SessionDirectory, fresh_name
from cortexfs.agents.sessions.session import Session
from cortexfs.agents.sessions.storage import MemoryFiles
from cortexfs.build_variables import for_builds
from cortexfs.host.identity import Identity
from cortexfs.models import command_line
from cortexfs.service.relay_server import RelayClient, RelayParser, join_prompt, no_input


def _parser() -> RelayParser:
    parser = RelayParser(
        description="Give the agent a task in this directory. Standard output is its answer alone.",
        allow_abbrev=False,
    )
    parser.add_common_arguments()
    which = parser.add_mutually_exclusive_group().add_argument
    which("-s", "--session", help="continue, or start, the session of this name")
    which("-c", "--continue", dest="latest", action="store_true", help="continue the latest one")
    which("--temp", action="store_true", help="keep no session")
    add = parser.add_argument
    add("--space", default="", help="keep the session in this shared space")
    add("--workspace", default="", metavar="DIR", help="instead of the git root or this directory")
    command_line.add_request_flags(parser)
    add_run_flags(parser)
    add("--send", action="store_true", help=argparse.SUPPRESS)
    return parser


PARSER = _parser()


def _session_name(
    sessions: SessionDirectory, options: argparse.Namespace, directory: str, attended: bool
) -> str:
    directory = os.path.realpath(os.path.join(directory, options.workspace))
    if options.session is not None:
        return str(options.session)
    if options.latest:
        # A user means their own last session, and a script means the one that it just made.
        own = sessions.default_in(directory) if attended else None
        if name := own or next(sessions.in_directory(directory), None):
            return name
        raise CtxError("ENOENT", "this directory has no session to continue", "leave out -c")
    if not options.send or options.temp or options.isolate or options.from_ref:
        return fresh_name()
    name = sessions.to_send(directory)
    is_isolated = sessions.session(name).settings().copy
    return fresh_name() if is_isolated and options.isolate is False else name


def send_from_flags(
    agent: AgentDefinition,
    options: argparse.Namespace,
    directory: str,
    env: dict[str, str],
    attended: bool,
) -> Send:
    """Return the send, still without its input, that these flags mean in `directory`."""
    if options.temp and options.space:
        raise invalid("a session is either temp or shared", "drop --temp or --space")
    sessions = SessionDirectory.of(agent.instance, agent.name, options.space)
    name = _session_name(sessions, options, directory, attended)
    send = Send(
        input="",
        session=name,
        scope="temp" if options.temp else "shared" if options.space else "private",
        space=options.space,
        env=for_builds(env),
        options=command_line.settings_of(options),
        unattended=not (attended or options.send or options.session is not None),
        **run_options(options),
    )
    # A shared session's own record of its workspace is not trusted, so treat it as a new one.
    session = Session(name, MemoryFiles()) if send.scope != "private" else sessions.session(name)
    return working_directory.with_workspace(agent, session, send, directory, options.workspace)


def _other_workspace(agent: AgentDefinition, send: Send, directory: str) -> str:
    """Return the workspace of a named session, if the caller is elsewhere and did not name it."""
    if send.workspace or send.scope != "private":
        return ""
    top = SessionDirectory.of(agent.instance, agent.name).session(send.session).get("workspace")
    return "" if not top or within(directory, top) else top


async def _agent_send(
    agent: AgentDefinition, client: RelayClient, options: argparse.Namespace
) -> Send | None:
    piped = await client.read_stdin(options)
    if (value := await client.as_request(options.words, piped)) is not None:
        messages = command_line.read_request(value).messages
        many = len(messages) > 1
        task = "\n\n".join(f"{m.role}: {m.content}" if many else m.content for m in messages)
    else:
        task = join_prompt(options.words, piped)
    if not (task.strip() or options.files) or (options.skip_empty and not piped.strip()):
        return None
    send = send_from_flags(
        agent, options, client.directory, client.environment, bool(client.terminals)
    )
    request = Request([message := Message("user", task)])
    await command_line.apply_request_flags(client.read_file, options, request)
    client.transcript.answer_only = 1 not in client.terminals
    return replace(
        send,
        input=message.content if message.content.strip() else "(see the attachment)",
        images=message.images,
        schema=request.schema,
        ask_network=bool(client.terminals),
    )


async def _model_send(
    runtime: Runtime, client: RelayClient, options: argparse.Namespace
) -> Send | None:
    request = await command_line.build_request(client, options, runtime.target.model())
    if request is None:
        return None
    return await model_chats.send_for(runtime, client, options, request)


async def execute(runtime: Runtime, caller: Identity, client: RelayClient) -> None:
    """Serve one execution of the file: submit the task, and relay the run's events."""
    agent = runtime.target.agent
    parser = PARSER if agent else command_line.PARSER
    parser.prog = client.program
    options = client.parse(parser)
    if agent:
        send = await _agent_send(agent, client, options)
    else:
        send = await _model_send(runtime, client, options)
    if send is None:
        if options.skip_empty:
            return
        if 0 not in client.terminals or options.no_stdin:
            raise no_input()
        await client.open_repl()
        return
    if agent and not options.json and (top := _other_workspace(agent, send, client.directory)):
        await client.show(Notice(f"the session {send.session} works in {top}", is_warning=True))
    if agent and not options.json and options.session is not None:
        session = runtime.conversation(send).session
        if text := isolation.new_session_notice(agent, session, send):
            await client.show(Notice(text, is_warning=True))
    run = submit_message(runtime, send, caller)
    client.run = run.id
    if client.terminals:
        run.waits_for_user = True

    async def ask(request: ApprovalRequest) -> None:
        answer = approval_from(request, await client.ask(approval_question(request)))
        run.answer(request.id, answer.decision, answer.text)  # Unless another terminal was first.

    async def show(events: Sequence[Event]) -> None:
        await client.show(*events)
        for event in events:
            if isinstance(event, Start) and agent and not (options.json or options.temp):
                await client.show(Notice(f"session {event.session}"))
            elif isinstance(event, ApprovalRequest):
                nursery.start_soon(ask, event)

    try:
        with trio.move_on_after(options.timeout or math.inf):
            async with trio.open_nursery() as nursery:
                await run.follow(show)
                nursery.cancel_scope.cancel()
            return
        raise CtxError("ETIMEDOUT", f"the run did not finish within {options.timeout:g} seconds")
    finally:
        run.scope.cancel()
        with trio.move_on_after(2, shield=True):
            await run.finished.wait()
        if send.scope == "temp":
            runtime.nursery.start_soon(runtime.discard, send)
