"""What an agent's hosted tools can do: read skills, and create and call other agents."""

import os
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from cortexfs.abi.controls import AgentFile
from cortexfs.abi.errors import CtxError, invalid, received_code
from cortexfs.abi.events import AnyEvent, ApprovalRequest, Done, Error, Notice, Said, Usage
from cortexfs.abi.limits import BUDGET_KEYS
from cortexfs.abi.mounts import narrows, parse_mount
from cortexfs.abi.policy import Right, Rule, excess, parse_right_line
from cortexfs.abi.requests import Approve, Send
from cortexfs.abi.text import one_line
from cortexfs.abi.transcript import QUESTION
from cortexfs.agents.definition import MAX_DEPTH, AgentDefinition
from cortexfs.agents.execution.approvals import Denied, ask_in_words
from cortexfs.agents.execution.wrappers import Approver
from cortexfs.agents.prompt.instructions import WorkspaceInstructions
from cortexfs.agents.runs.run import ActiveRun
from cortexfs.agents.sessions.directory import SessionDirectory, fresh_name
from cortexfs.sandbox.spec import SessionEnvironment
from cortexfs.service.json_stream import JsonLineStream
from cortexfs.tools.hosted_context import ToolContext
from cortexfs.tools.protocol import CHANNEL_FRAME_BYTES

# The control files that a child agent copies from its parent.
_INHERITED = (
    *(AgentFile.uid, AgentFile.gid, AgentFile.groups, AgentFile.root, AgentFile.path),
    *(AgentFile.model, AgentFile.env, AgentFile.hide, AgentFile.limits, AgentFile.pin),
)
_decode = msgspec.json.Decoder(AnyEvent).decode


class AgentToolContext(ToolContext):
    """The context of a hosted tool that an agent calls. One is made for each call."""

    def __init__(
        self,
        agent: AgentDefinition,
        session: str,
        environment: SessionEnvironment,
        *,
        active: ActiveRun | None,
        call_id: str,
        approve: Approver,
        configure: Callable[[dict[str, int]], Awaitable[dict[str, int]]],
    ) -> None:
        self._permissions = agent.permissions()
        self._policy = self._permissions.sandbox_policy()
        self._variables = environment.variables
        self._active = active
        self._call_id = call_id
        self._approve = approve
        self._configure = configure
        # An agent cannot hand another a workspace that it cannot see itself.
        workspace = environment.workspace if self._policy.access("mount", "workspace") else ""
        super().__init__(agent.instance, workspace, agent.name, session)
        self.copy = workspace and environment.copy

    def allows(self, right: Right) -> bool:
        return self._permissions.refusal(right) is None

    def require(self, right: Right) -> None:
        self._permissions.require(right)

    def job_fields(self) -> dict[str, Any]:
        if (grants := self._permissions.agent.grants).is_read_only:
            raise CtxError("EROFS", "a read-only run cannot add a job, which could write")
        # A job outlasts this run, so it gets a copy of its own.
        isolate = {"isolate": "on"} if self.copy else {}
        return {
            "workspace": self.workspace,
            "env": dict(self._variables),
            "depth": grants.depth + 1,
            **isolate,
        }

    async def configure_tools(self, changes: dict[str, int]) -> dict[str, int]:
        return await self._configure(changes)

    def notify(self, text: str) -> None:
        if self._active:
            self._active.emit(Notice(one_line(text, 200)))

    async def ask_user(self, question: str) -> str:
        return await ask_in_words(self._active, question, self._call_id) if self._active else ""

    def skill(self, name: str, file: str) -> str:
        return WorkspaceInstructions(self.instance, self._policy, self.workspace, self.copy).read(
            name, file
        )

    def create_agent(self, name: str, system: str, rights: list[str], mounts: list[str]) -> None:
        parent, child = self._permissions.agent, AgentDefinition.named(self.instance, name)
        self.require(Right("agent", name, "create"))
        if len(self._permissions.layers) > MAX_DEPTH:
            raise CtxError("EDQUOT", f"an agent has at most {MAX_DEPTH} ancestors")
        if child.exists():
            raise CtxError("EEXIST", f"there already is an agent {name}")
        asked = set(map(parse_right_line, rights))
        asked |= {right for right in self._permissions.rights() if right.kind == "model"}
        beyond = [str(right) for right in excess(sorted(asked), self._permissions.rights())]
        given, own = list(map(parse_mount, mounts)), self._policy.mounts
        beyond += [mount.source for mount in given if not any(narrows(mount, m) for m in own)]
        if beyond:
            cause = f"{parent.name} may not give {name} what it lacks itself: {', '.join(beyond)}"
            parent.log(f"refused: {cause}")
            raise CtxError("EACCES", cause)
        # The parent is written first, so that the child is never without that bound.
        files = {AgentFile.parent: parent.name, AgentFile.system: system}
        child.create(
            files
            | {control: parent.text(control) for control in _INHERITED}
            | {AgentFile.mount: "".join(f"{mount}\n" for mount in given)}
            | {AgentFile.policy: "".join(f"{Rule(f'{name}_t', r)}\n" for r in sorted(asked))}
        )

    async def call_agent(self, name: str, task: str, session: str) -> str:
        active = self._active
        self.require(Right("agent", name, "start"))
        callee = AgentDefinition.existing(self.instance, name)
        if active is None:
            raise invalid("another agent can be called only during a run")
        if active.run.send.depth >= MAX_DEPTH:
            raise CtxError("EDQUOT", f"agents may call each other only {MAX_DEPTH} deep")
        if session:
            known = SessionDirectory.of(self.instance, name).session(session).exists()
            self.require(Right("session", session, "resume" if known else "write"))
            if (name, session) == (self.agent, self.session):
                raise invalid("that is this very session, which is busy with this call")
        left = {key: active.budget.left(key) for key in BUDGET_KEYS}
        if not active.budget.limits_cost():
            del left["cost"]
        send = Send(
            id=os.urandom(8).hex(),
            input=task,
            session=session or fresh_name(),
            scope="temp" if active.run.send.scope == "temp" else "private",
            workspace=self.workspace,
            copy=self.copy,
            env=self._variables,
            limits=left,
            read_only=active.run.send.read_only,
            group=active.run.send.group,
            attached=True,
            unattended=True,
            depth=active.run.send.depth + 1,
            ancestors=[*active.run.send.ancestors, active.run.id],
        )
        stream = await JsonLineStream.connect(callee.socket, CHANNEL_FRAME_BYTES)
        try:
            await stream.send(send)
            return await self._await_answer(name, stream, active)
        finally:
            await stream.aclose()  # This also cancels the callee's run.

    async def _await_answer(self, name: str, stream: JsonLineStream, active: ActiveRun) -> str:
        """Follow the callee's run, charging its usage and its approvals to this one."""
        answer, failure = "", CtxError("ECONNRESET", f"{name} stopped before it answered")
        while line := await stream.line():
            match event := _decode(line):
                case Said(role="assistant"):
                    answer = event.content
                case Usage():
                    active.spend(event)
                    active.emit(event)
                case ApprovalRequest():
                    await stream.send(await self._decide(name, event))
                case Error():
                    failure = CtxError(received_code(event.code), f"{name} failed: {event.message}")
                case Done(status="ok"):
                    return answer
                case Done():
                    break
        raise failure

    async def _decide(self, name: str, request: ApprovalRequest) -> Approve:
        if request.name == QUESTION:
            assert self._active
            question = f"{name} asks: {request.arguments.get('question')}"
            answer = await ask_in_words(self._active, question, "")
            return Approve(request.run, request.id, "deny", answer)
        try:
            await self._approve(f"{name}/{request.name}", request.arguments, "")
        except CtxError as error:
            words = error.words if isinstance(error, Denied) else ""
            return Approve(request.run, request.id, "deny", words)
        return Approve(request.run, request.id, "allow_once")
