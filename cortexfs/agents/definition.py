"""An agent as its control files define it now. Nothing is kept, so an edit holds at once."""

import os
from collections.abc import Iterator
from dataclasses import dataclass

from cortexfs.abi.controls import RUN_LIMITS, AgentFile, ModelFile, ToolFile
from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.mounts import narrows
from cortexfs.abi.names import check_name
from cortexfs.abi.policy import Right, Rule, allows, is_person, refusal, rights_of
from cortexfs.client import model_catalog
from cortexfs.client.model_catalog import ModelObject
from cortexfs.client.objects import Object, existing_agent
from cortexfs.sandbox.spec import SandboxPolicy
from cortexfs.service.instance import Instance
from cortexfs.tools import catalog as tool_catalog
from cortexfs.tools.catalog import ToolObject

MAX_DEPTH = 4


@dataclass(frozen=True)
class AgentDefinition(Object):
    instance: Instance

    @classmethod
    def named(cls, instance: Instance, name: str) -> "AgentDefinition":
        return cls("agent", f"{instance.root}/agent/{check_name(name, 'agent')}", instance)

    @classmethod
    def existing(cls, instance: Instance, name: str) -> "AgentDefinition":
        return cls("agent", existing_agent(instance, name).path, instance)

    @property
    def socket(self) -> str:
        return self.instance.socket(f"agent/{self.name}")

    @property
    def subject(self) -> str:
        return self.read(AgentFile.label) or f"{self.name}_t"

    @property
    def live(self) -> str:
        """The folder in which its runtime for this caller publishes its state."""
        return self.instance.live(self.read(AgentFile.uid))

    def lineage(self) -> Iterator["AgentDefinition"]:
        """This agent and its ancestors. It has a right only while all of them have it."""
        agent = self
        for _ in range(MAX_DEPTH + 1):
            yield agent
            if not (parent := agent.read(AgentFile.parent)):
                return
            agent = AgentDefinition.named(self.instance, parent)
        raise invalid(f"{self.name} has more than {MAX_DEPTH} ancestors, or is its own")

    def rights(self) -> frozenset[Right]:
        own = (rights_of(one.read(AgentFile.policy), one.subject) for one in self.lineage())
        return frozenset.intersection(*own)

    def refusal(self, right: Right, target: Object | None = None) -> CtxError | None:
        """Why the act is denied, if it is. `target` is the tool or model that it uses."""
        # A model is named by an alias or by what that leads to, and a rule for either will do.
        names = (
            [right, right._replace(name=target.ref)] if isinstance(target, ModelObject) else [right]
        )
        for one in self.lineage():
            if not any(allows(one.read(AgentFile.policy), one.subject, name) for name in names):
                layer = "agent" if one is self else "parent agent"
                file = one.quoted(AgentFile.policy)
                return refusal(self.name, Rule(one.subject, right), layer, file)
        control = ModelFile.policy if isinstance(target, ModelObject) else ToolFile.policy
        # A model's rules for people are the gateway's to enforce.
        policy = frozenset(r for r in target.read(control) if not is_person(r)) if target else None
        if target and policy and not any(allows(policy, self.subject, name) for name in names):
            rule = Rule(self.subject, names[-1])
            return refusal(self.name, rule, target.family, target.quoted(control))
        return None

    def require(self, right: Right, target: Object | None = None) -> None:
        if error := self.refusal(right, target):
            self.log(f"refused: {error.cause}; {error.remedy}")
            raise error

    def model(self, ref: str) -> ModelObject:
        """The model that `ref` means now, if this agent may use it."""
        model = model_catalog.resolve(self.instance, ref)
        self.require(Right("model", ref, "use"), model)
        return model

    def tool_path(self) -> list[str]:
        return tool_catalog.expand(self.instance, self.read(AgentFile.path))

    def tools(self) -> list[ToolObject]:
        """Those that it may run."""
        path = self.tool_path()
        granted = sorted(right for right in self.rights() if right.kind == "tool")
        found = ((right, tool_catalog.find(path, right.name)) for right in granted)
        return [tool for right, tool in found if tool and not self.refusal(right, tool)]

    def needs_approval(self, tool: str) -> bool:
        return any(tool in one.read(AgentFile.approval) for one in self.lineage())

    def limits(self) -> dict[str, float]:
        return RUN_LIMITS | self.read(AgentFile.limits)

    def sandbox_policy(self) -> SandboxPolicy:
        _, *ancestors = self.lineage()
        mounts = tuple(
            mount
            for mount in self.read(AgentFile.mount)
            if all(any(narrows(mount, m) for m in a.read(AgentFile.mount)) for a in ancestors)
        )
        seen = frozenset(r for r in self.rights() if r.kind in ("mount", "network", "shared"))
        hide = tuple(line for one in self.lineage() for line in one.read(AgentFile.hide))
        env, root = self.read(AgentFile.env), self.read(AgentFile.root)
        tools = tuple(folder for one in self.lineage() for folder in one.tool_path())
        return SandboxPolicy(self.name, seen, mounts, hide, env, root, tools)

    def check_identity(self) -> None:
        """An agent that names an identity never runs under another."""
        for control, own in ((AgentFile.uid, os.getuid()), (AgentFile.gid, os.getgid())):
            if self.read(control) not in (None, own):
                raise CtxError(
                    "EPERM",
                    f"{self.name} names {control.name} {self.read(control)},"
                    f" and this instance runs it as {own}",
                    f"empty {self.quoted(control)}, or use an instance that root shares",
                )
