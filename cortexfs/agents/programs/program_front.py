"""Choose the models with which a coding agent starts, and say what each can take.

The user's setting for the model holds if policy allows that model, and neither the run nor the
agent names one. The program is told the model's `window`, `max_output` and `input`, as far as it
has settings for them. The `max_tokens` of the model's `default` file ranks above `max_output`.
"""

from typing import TYPE_CHECKING

from cortexfs.abi.controls import ModelFile, ProviderFile
from cortexfs.abi.errors import CtxError
from cortexfs.agents.programs.known_programs import KnownProgram
from cortexfs.agents.programs.program_launch import FrontModel, FrontSettings, model_argument
from cortexfs.agents.programs.program_models import ProgramModels
from cortexfs.client.model_catalog import ModelObject
from cortexfs.models.drivers.registry import driver_named, needs_server

if TYPE_CHECKING:
    from cortexfs.agents.programs.user_setup import UserSetup


def _described(model: ModelObject, program: KnownProgram) -> FrontModel:
    driver = model.read(ModelFile.driver) or model.provider.read(ProviderFile.driver)
    max_tokens = model.read(ModelFile.default).get("max_tokens")
    max_output = model.read(ModelFile.max_output)
    if needs_server(driver) and max_tokens == driver_named(driver).FEATURES.listed_max_tokens:
        # The user has not chosen it.
        max_tokens, max_output = None, max_output or max_tokens
    return FrontModel(
        model.id,
        is_native=driver == program.api_format,
        window=model.read(ModelFile.window),
        max_tokens=max_tokens,
        max_output=max_output,
        inputs=model.read(ModelFile.input),
    )


def _aliases(
    models: ProgramModels, program: KnownProgram, main: ModelObject, asked: str
) -> dict[str, str]:
    """Return the id that each alias is to mean.

    Left to itself, a program picks a version that policy may lack though it allows another. It
    would also pick it only once it has the terminal, too late to announce a stand-in.
    """
    found = {}
    for alias, family in program.model_aliases.items():
        if family and alias != program.small_alias:
            model = models.choice.best_of(family, main)
            if model and (alias == asked or models.choice.is_at_hand(model, main)):
                found[alias] = model.id
    return found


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
    alias = ref = wanted.removeprefix("ctx/").removesuffix("[1m]")
    aliases = _aliases(models, program, own[0], alias)
    if alias in program.model_aliases:
        ref = aliases.get(alias, "")
        family, is_passed_on = program.model_aliases[alias], flag or model.is_native
        if is_passed_on and (alias == program.small_alias or not family):
            model = FrontModel(wanted, is_native=True) if model.is_native else model
        if family and not ref:
            is_small = is_passed_on and alias == program.small_alias
            models.choice.announce_for(family, own[1] if is_small else own[0])
    if ref:
        try:
            found = models.choose(ref)
        except CtxError as error:
            # The flag reaches the front, which refuses it and sends the prompt nowhere else.
            if not flag:
                setup.left_out.append(f"the model {wanted} ({error.remedy or error.cause})")
        else:
            model = _described(found, program)
            if alias in aliases and found.id == ref:
                model = model._replace(name=wanted)
            elif found.provider != own[0].provider:
                model = model._replace(name=found.ref)
    return FrontSettings(model, small, aliases)
