"""An agent's authority over skills and other agents, as its tools use it."""

import os
from typing import TYPE_CHECKING, Any

import msgspec

from cortexfs.abi.controls import AgentFile
from cortexfs.abi.errors import CtxError, invalid, received_code
from cortexfs.abi.events import AnyEvent, ApprovalRequest, Done, Error, Said, Usage
from cortexfs.abi.mounts import narrows, parse_mount
from cortexfs.abi.policy import Right, Rule, excess, parse_right
from cortexfs.abi.requests import Approve, Decision, Send
from cortexfs.agents.definition import MAX_DEPTH, AgentDefinition
from cortexfs.agents.engine import budget
from cortexfs.agents.engine.loop import Loop
from cortexfs.agents.prompt.instructions import WorkspaceInstructions
from cortexfs.agents.sessions.directory import SessionDirectory, fresh_name
from cortexfs.service.json_stream import JsonLineStream
from cortexfs.tools.hosted_context import ToolContext
from cortexfs.tools.protocol import CHANNEL_FRAME_BYTES

if TYPE_CHECKING:
    from cortexfs.agents.engine.conversation import Conversation

_INHERITED = (
    *(AgentFile.uid, AgentFile.gid, AgentFile.groups, AgentFile.root, AgentFile.path),
    *(AgentFile.model, AgentFile.env, AgentFile.hide, AgentFile.limits, AgentFile.pin),
)
_decode = msgspec.json.Decoder(AnyEvent).decode


def _asked_right(line: str) -> Right:
    """`CLASS:NAME PERMISSION`, or a whole rule, whose subject is ignored."""
    words = line.split()
    if len(words) not in (2, 4):
        raise invalid(f"{line[:80]!r} is not a right", 'write it like "tool:fs.read execute"')
    return parse_right(*words[-2:])


class AgentToolContext(ToolContext):
    def __init__(self, agent: AgentDefinition, conversation: "Conversation") -> None:
        assert conversation.tools
        self._setting = conversation.tools.bench.setting
        # What this agent cannot see, it cannot hand to another.
        seen = (
            self._setting.workspace if agent.sandbox_policy().access("mount", "workspace") else ""
        )
        super().__init__(agent.instance, seen, agent.name, conversation.session.name)
        self.definition = agent
        self.conversation = conversation

    def allows(self, right: Right) -> bool:
        return self.definition.refusal(right) is None

    def require(self, right: Right) -> None:
        self.definition.require(right)

    def job_setting(self) -> dict[str, Any]:
        return {"workspace": self.workspace, "env": dict(self._setting.environment)}

    def skill(self, name: str, file: str) -> str:
        return WorkspaceInstructions(
            self.instance, self.definition.sandbox_policy(), self.workspace
        ).read(name, file)

    def create_agent(self, name: str, system: str, rights: list[str], mounts: list[str]) -> None:
        parent, child = self.definition, AgentDefinition.named(self.instance, name)
        self.require(Right("agent", name, "create"))
        if len(list(parent.lineage())) > MAX_DEPTH:
            raise CtxError("EDQUOT", f"an agent has at most {MAX_DEPTH} ancestors")
        if child.exists():
            raise CtxError("EEXIST", f"there already is an agent {name}")
        asked = set(map(_asked_right, rights))
        asked |= {right for right in parent.rights() if right.kind == "model"}
        beyond = [str(right) for right in excess(frozenset(asked), parent.rights())]
        given, own = list(map(parse_mount, mounts)), parent.sandbox_policy().mounts
        beyond += [mount.source for mount in given if not any(narrows(mount, m) for m in own)]
        if beyond:
            cause = f"{parent.name} may not give {name} what it lacks itself: {', '.join(beyond)}"
            parent.log(f"refused: {cause}")
            raise CtxError("EACCES", cause)
        # The parent is written first, so that the child is never without its bound.
        files = {AgentFile.parent: parent.name, AgentFile.system: system}
        child.create(
            files
            | {control: parent.text(control) for control in _INHERITED}
            | {AgentFile.mount: "".join(f"{mount}\n" for mount in given)}
            | {AgentFile.policy: "".join(f"{Rule(f'{name}_t', r)}\n" for r in sorted(asked))}
        )

    async def call_agent(self, name: str, task: str, session: str) -> str:
        loop = self.conversation.loop
        self.require(Right("agent", name, "start"))
        callee = AgentDefinition.existing(self.instance, name)
        if loop is None:
            raise invalid("another agent can be called only during a run")
        if loop.run.send.depth >= MAX_DEPTH:
            raise CtxError("EDQUOT", f"agents may call each other only {MAX_DEPTH} deep")
        if session:
            known = SessionDirectory.of(self.instance, name).session(session).exists()
            self.require(Right("session", session, "resume" if known else "write"))
            if (name, session) == (self.agent, self.session):
                raise invalid("that is this very session, which is busy with this call")
        left = {key: loop.budget.left(key) for key in budget.KEYS}
        if not loop.budget.limits_cost():
            del left["cost"]
        send = Send(
            id=os.urandom(8).hex(),
            input=task,
            session=session or fresh_name(),
            scope="temp" if loop.run.send.scope == "temp" else "private",
            workspace=self.workspace,
            env=self._setting.environment,
            limits=left,
            attached=True,
            unattended=True,
            depth=loop.run.send.depth + 1,
        )
        stream = await JsonLineStream.connect(callee.socket, CHANNEL_FRAME_BYTES)
        try:
            await stream.send(send)
            return await self._await_answer(name, stream, loop)
        finally:
            await stream.aclose()  # This also cancels the callee's run.

    async def _await_answer(self, name: str, stream: JsonLineStream, loop: Loop) -> str:
        answer, failure = "", CtxError("ECONNRESET", f"{name} stopped before it answered")
        while line := await stream.line():
            match event := _decode(line):
                case Said(role="assistant"):
                    answer = event.content
                case Usage():
                    loop.budget.spend(event)
                    loop.emit(event)
                case ApprovalRequest():
                    await stream.send(Approve(event.run, event.id, await self._decide(name, event)))
                case Error():
                    failure = CtxError(received_code(event.code), f"{name} failed: {event.message}")
                case Done(status="ok"):
                    return answer
                case Done():
                    break
        raise failure

    async def _decide(self, name: str, request: ApprovalRequest) -> Decision:
        try:
            await self.conversation.approve(f"{name}/{request.name}", request.arguments, "")
        except CtxError:
            return "deny"
        return "allow_once"
