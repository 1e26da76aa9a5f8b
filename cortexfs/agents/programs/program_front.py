"""Choose the models with which a coding agent starts, and say what each can take.

The user's setting for the model holds if policy allows that model, and neither the run nor the
agent names one. The program is told the model's `window`, and the `max_tokens` of its `default`
file.
"""

from typing import TYPE_CHECKING

from cortexfs.abi.controls import ModelFile, ProviderFile
from cortexfs.abi.errors import CtxError
from cortexfs.agents.programs.known_programs import KnownProgram
from cortexfs.agents.programs.program_launch import FrontModel, FrontSettings, model_argument
from cortexfs.agents.programs.program_models import ProgramModels
from cortexfs.client.model_catalog import ModelObject

if TYPE_CHECKING:
    from cortexfs.agents.programs.user_setup import UserSetup


def _described(model: ModelObject, program: KnownProgram) -> FrontModel:
    driver = model.read(ModelFile.driver) or model.provider.read(ProviderFile.driver)
    return FrontModel(
        model.id,
        is_native=driver == program.api_format,
        window=model.read(ModelFile.window),
        max_tokens=model.read(ModelFile.default).get("max_tokens"),
    )


def settings(
    models: ProgramModels,
    program: KnownProgram,
    arguments: list[str],
    setup: "UserSetup",
    own: tuple[ModelObject, ModelObject],
) -> FrontSettings:
    """Describe the model that will answer: that of the program's flag, or of the user's setting.

    `own` are the run's model, which is the last choice, and its small one.
    """
    model, small = (_described(each, program) for each in own)
    flag = model_argument(arguments, program.model_flags)
    wanted = flag or setup.model
    if wanted.removesuffix("[1m]") in program.model_aliases:
        if model.is_native:
            model = FrontModel(wanted, is_native=True, window=None, max_tokens=None)
    elif wanted:
        try:
            found = models.choose(wanted.removeprefix("ctx/").removesuffix("[1m]"))
        except CtxError as error:
            # The flag reaches the front, which refuses it and sends the prompt nowhere else.
            if not flag:
                setup.left_out.append(f"the model {wanted} ({error.remedy or error.cause})")
        else:
            model = _described(found, program)
            if found.provider != own[0].provider:
                model = model._replace(name=found.ref)
    return FrontSettings(model, small)
