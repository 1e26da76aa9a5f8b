"""What a session talks to: an agent, or a bare model."""

import math
from contextlib import suppress

from cortexfs.abi.controls import RUN_LIMITS, AgentFile, ModelFile
from cortexfs.abi.errors import CtxError
from cortexfs.agents.definition import AgentDefinition
from cortexfs.agents.runs.budget import Budget
from cortexfs.client import model_catalog
from cortexfs.client.model_catalog import ModelObject
from cortexfs.service.instance import Instance


class ChatTarget:
    """The agent or model that a socket belongs to. It keeps no state, and reads their files."""

    def __init__(self, instance: Instance, path: str) -> None:
        """`path` is the object's path below the root, such as `agent/coder`."""
        self.instance = instance
        self.path = path
        kind, _, name = path.partition("/")
        self.agent = AgentDefinition.named(instance, name) if kind == "agent" else None
        self.name = name if self.agent else ""

    def model(self, ref: str = "") -> ModelObject:
        """Return the model of that name, or the target's own. Raises if policy refuses it."""
        if self.agent:
            return self.agent.model(ref or self.agent.read(AgentFile.model))
        if ref:
            return model_catalog.resolve(self.instance, ref)
        if model := model_catalog.model_at(self.instance, self.path):
            return model
        raise CtxError("ENOENT", f"{self.path} is gone", "list the models: ctx provider ls")

    def chain(self, model: ModelObject) -> list[str]:
        """Return the paths of a model and of those of its fallbacks that the target may use."""
        chain = [model.below_root]
        for ref in model.read(ModelFile.fallback):
            with suppress(CtxError):
                chain.append(self.model(ref).below_root)
        return list(dict.fromkeys(chain))

    def limits(self) -> dict[str, float]:
        return self.agent.limits() if self.agent else dict(RUN_LIMITS)

    def idle_seconds(self) -> float:
        try:
            return self.limits()["idle"]
        except (CtxError, OSError):
            return RUN_LIMITS["idle"]

    def _interactive_limits(self) -> dict[str, float]:
        """Return the limits for a program at the user's terminal, whose one run has many tasks."""
        written = self.agent.read(AgentFile.limits) if self.agent else {}
        return self.limits() | {key: written.get(key, math.inf) for key in ("steps", "seconds")}

    def budget(self, asked: dict[str, float], is_interactive: bool = False) -> Budget:
        agent = self.agent
        return Budget(
            self._interactive_limits if is_interactive else self.limits,
            asked,
            agent.quoted_path(AgentFile.limits) if agent else "an agent's limits",
            lambda: "cost" in asked or bool(agent and "cost" in agent.read(AgentFile.limits)),
        )
