"""Choose the models with which a coding agent starts, and say what each can take."""

from contextlib import suppress

from cortexfs.abi.controls import AgentFile, ModelFile, ProviderFile
from cortexfs.abi.errors import CtxError
from cortexfs.abi.policy import Right
from cortexfs.agents.definition import AgentDefinition
from cortexfs.agents.programs.known_programs import KnownProgram
from cortexfs.agents.programs.program_launch import FrontModel
from cortexfs.client import model_catalog
from cortexfs.client.model_catalog import ModelObject


def allowed_model(agent: AgentDefinition, main: ModelObject, name: str) -> ModelObject | None:
    """Return the model that a program's name for it means, if the agent may use that."""
    for ref in (name, f"{main.provider.name}/{name}"):
        with suppress(CtxError):
            model = model_catalog.resolve(agent.instance, ref)
            if model == main or not agent.refusal(Right("model", ref, "use"), model):
                return model
    return None


def follows_main(agent: AgentDefinition) -> bool:
    """Whether the agent has no model of its own, so that the user's choice in a program holds."""
    return agent.read(AgentFile.model) in ("", "main")


def described(model: ModelObject, program: KnownProgram, *, by_id: bool = True) -> FrontModel:
    driver = model.read(ModelFile.driver) or model.provider.read(ProviderFile.driver)
    return FrontModel(
        model.id if by_id else model.ref,
        is_native=driver == program.api_format,
        window=model.read(ModelFile.window),
        max_tokens=model.read(ModelFile.default).get("max_tokens"),
    )
