"""Answer an editor's requests for one agent. The protocol's library needs asyncio, not trio."""

import asyncio
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec
from acp import PROTOCOL_VERSION, Client, RequestError, schema

from cortexfs import __version__
from cortexfs.abi.errors import CtxError, explain, invalid
from cortexfs.abi.requests import Open, Send
from cortexfs.abi.text import one_line
from cortexfs.acp_server.editor_session import EditorSession, message_of
from cortexfs.acp_server.updates import UpdateWriter
from cortexfs.agents.definition import AgentDefinition
from cortexfs.agents.prompt.context import is_task
from cortexfs.agents.sessions import working_directory
from cortexfs.agents.sessions.directory import SessionDirectory, fresh_name
from cortexfs.client.socket import SocketClient

_CODES = {"EINVAL": -32602, "EMSGSIZE": -32602, "ENOENT": -32002}
_INTERNAL_ERROR = -32603
_PAGE = 50
_MODES = [
    schema.SessionMode(id="default", name="Default", description="Do what the policy allows."),
    schema.SessionMode(id="plan", name="Plan", description="Read only, and answer with a plan."),
]


@contextmanager
def _as_protocol_errors() -> Iterator[None]:
    try:
        yield
    except (CtxError, OSError) as error:
        failure = explain(error)
        code = _CODES.get(failure.code, _INTERNAL_ERROR)
        raise RequestError(code, str(failure), {"code": failure.code}) from None


def _modes(send: Send) -> schema.SessionModeState:
    mode = "plan" if send.read_only else "default"
    return schema.SessionModeState(current_mode_id=mode, available_modes=_MODES)


def _servers_notice(servers: Sequence[Any], agent: str) -> str:
    names = one_line(", ".join(server.name for server in servers), 200)
    return (
        f"The editor's MCP servers are not started, since policy would not cover them: {names}."
        f" To give one to this agent, run `ctx mcp add NAME --allow {agent} -- COMMAND`."
    )


class EditorAgent:
    """One agent, for the editor that started `ctx acp`. The library calls its public methods."""

    def __init__(self, agent: AgentDefinition, send: Send, ensure_up: Callable[[], object]) -> None:
        """`send` holds the command's flags, which apply to every run."""
        self._agent = agent
        self._send = send
        self._ensure_up = ensure_up
        self._sessions: dict[str, EditorSession] = {}

    def on_connect(self, editor: Client) -> None:
        self._editor = editor

    def _stored(self) -> SessionDirectory:
        self._ensure_up()
        return SessionDirectory.of(self._agent.instance, self._agent.name)

    def _session(self, name: str) -> EditorSession:
        if name not in self._sessions:
            raise CtxError("ENOENT", f"the session {name[:80]!r} is not open", "load it first")
        return self._sessions[name]

    def _open(self, name: str, cwd: str, servers: Sequence[Any] | None) -> EditorSession:
        """Set a session up now, so that a bad folder or model is reported before any prompt."""
        if not os.path.isabs(cwd) or not os.path.isdir(cwd):
            raise invalid(f"cwd must be the absolute path of a directory, and is {cwd[:200]!r}")
        send, stored = msgspec.structs.replace(self._send, session=name), self._stored()
        send = working_directory.with_workspace(
            self._agent, stored.session(name), send, os.path.realpath(cwd)
        )
        with SocketClient(self._agent.socket) as client:
            client.ask(Open(**msgspec.structs.asdict(send)))
        session = stored.session(name)
        updates = UpdateWriter(session.get("workspace"), session.get("cwd"))
        self._sessions[name] = EditorSession(self._editor, self._agent.socket, send, updates)
        if servers:
            self._sessions[name].notice = _servers_notice(servers, self._agent.name)
        return self._sessions[name]

    async def initialize(self, protocol_version: int, **_: Any) -> schema.InitializeResponse:
        capabilities = {
            "loadSession": True,
            "promptCapabilities": {"image": True, "embeddedContext": True},
            "sessionCapabilities": {"list": {}},
        }
        title = f"{self._agent.name} (CortexFS)"
        return schema.InitializeResponse(
            protocol_version=PROTOCOL_VERSION,
            agent_capabilities=schema.AgentCapabilities.model_validate(capabilities),
            agent_info=schema.Implementation(name="cortexfs", title=title, version=__version__),
            auth_methods=[],
        )

    async def new_session(
        self, cwd: str, mcp_servers: Sequence[Any] | None = None, **_: Any
    ) -> schema.NewSessionResponse:
        with _as_protocol_errors():
            await asyncio.to_thread(self._open, name := fresh_name(), cwd, mcp_servers)
        return schema.NewSessionResponse(session_id=name, modes=_modes(self._send))

    async def load_session(
        self, cwd: str, session_id: str, mcp_servers: Sequence[Any] | None = None, **_: Any
    ) -> schema.LoadSessionResponse:
        with _as_protocol_errors():
            stored = self._stored().existing(session_id)
            session = await asyncio.to_thread(self._open, session_id, cwd, mcp_servers)
            await session.replay([message for _, message in stored.messages()[0]])
        return schema.LoadSessionResponse(modes=_modes(self._send))

    def _page(self, cwd: str | None, cursor: str) -> schema.ListSessionsResponse:
        stored = self._stored()
        names = list(stored.in_directory(os.path.realpath(cwd))) if cwd else stored.names()
        start, listed = int(cursor) if cursor.isdecimal() else 0, []
        for session in map(stored.session, names[start : start + _PAGE]):
            tasks = (message.content for _, message in session.messages()[0] if is_task(message))
            if (task := next(tasks, "")) and (last := session.last_event()):
                info = {"sessionId": session.name, "cwd": session.get("cwd")}
                info |= {"title": one_line(task, 80), "updatedAt": last.time}
                listed.append(schema.SessionInfo.model_validate(info))
        more = str(start + _PAGE) if len(names) > start + _PAGE else None
        return schema.ListSessionsResponse(sessions=listed, next_cursor=more)

    async def list_sessions(
        self, cwd: str | None = None, cursor: str | None = None, **_: Any
    ) -> schema.ListSessionsResponse:
        with _as_protocol_errors():
            return await asyncio.to_thread(self._page, cwd, cursor or "")

    async def set_session_mode(
        self, session_id: str, mode_id: str, **_: Any
    ) -> schema.SetSessionModeResponse:
        with _as_protocol_errors():
            if mode_id not in (mode.id for mode in _MODES):
                raise invalid(f"there is no mode {mode_id[:40]!r}", "use default or plan")
            session = self._session(session_id)
            session.send = msgspec.structs.replace(session.send, read_only=mode_id == "plan")
        return schema.SetSessionModeResponse()

    async def prompt(
        self, session_id: str, prompt: Sequence[object], **_: Any
    ) -> schema.PromptResponse:
        with _as_protocol_errors():
            self._ensure_up()
            return await self._session(session_id).prompt(message_of(prompt))

    async def cancel(self, session_id: str, **_: Any) -> None:
        if session := self._sessions.get(session_id):
            session.cancel()
