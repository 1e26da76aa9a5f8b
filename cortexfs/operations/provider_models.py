"""Create a provider's models, and keep `main` and `helper` pointing at a model that exists."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import trio

from cortexfs.abi.controls import ModelFile, ProviderFile
from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.names import ALIASES, is_name, name_from
from cortexfs.client import model_catalog
from cortexfs.client.model_catalog import ModelObject
from cortexfs.client.objects import Object
from cortexfs.models import client, known_models, listed_values
from cortexfs.models.drivers.registry import needs_server
from cortexfs.models.presets import is_costed, preset_of
from cortexfs.models.protocol import ListedModel
from cortexfs.service.instance import Instance

NO_PROVIDER = "debug/echo"


class ModelsReport(NamedTuple):
    """A provider's models, after some were added."""

    provider: Object
    present: list[ModelObject]
    left_out: list[ListedModel]
    """Listed models that cannot chat, or have an id that no file can hold."""
    without_window: list[ModelObject]
    without_price: list[ModelObject]
    chosen: ModelObject | None
    """The model that suits `main` best."""
    aliases: list[str]
    """The aliases that were unused, and now lead to `chosen`."""
    unlisted: tuple[ModelObject, ...] = ()
    """Models that the server no longer lists. Only a refresh looks for them."""


def can_store(model_id: str) -> bool:
    """Return whether the id would be read back unchanged from the `id` file."""
    return model_id.isprintable() and bool(model_id) and ModelFile.id.parse(model_id) == model_id


def ask_server(instance: Instance, provider: Object) -> list[ListedModel]:
    """Return the models that the provider's server lists, or the usual one if it lists none."""
    if not (preset := preset_of(provider)).lists:
        present = [ListedModel(model.id) for model in model_catalog.models_of(instance, provider)]
        if models := known_models.default_models(preset) or present:
            return models
        raise invalid(f"{provider.name} cannot list your deployments", "name each with --model ID")
    return trio.run(client.list_models, instance, provider.name)


def _create(instance: Instance, provider: Object, listed: list[ListedModel]) -> list[ModelObject]:
    """Create the listed models that are missing, update the others, and return all of them."""
    present = model_catalog.models_of(instance, provider)
    known, taken = {model.id: model for model in present}, {model.name for model in present}
    folder = os.path.relpath(provider.path, instance.root)
    # Ids that are valid names go first, so that no converted id takes their name.
    for entry in sorted(listed, key=lambda entry: (not is_name(entry.id), entry.id)):
        if entry.id not in known:
            taken.add(name := name_from(entry.id, taken))
            model = ModelObject("model", f"{provider.path}/{name}", f"{folder}/{name}")
            known[entry.id] = model
            model.create(known_models.control_files(entry, provider.read(ProviderFile.driver)))
        else:
            model = known[entry.id]
            for control, lines in known_models.refreshed_lines(entry).items():
                listed_values.update(model, control, lines)
            if entry.window and not model.text(ModelFile.window):
                model.write(ModelFile.window, str(entry.window))
    return [known[entry.id] for entry in listed]


def alias_target(instance: Instance, alias: str) -> str:
    """Return the PROVIDER/NAME that an alias points at, or "" if it is dangling."""
    try:
        return model_catalog.resolve(instance, alias).ref
    except CtxError:
        return ""


def point(instance: Instance, alias: str, model: ModelObject) -> None:
    """Point an alias at a model.

    The user's own link is used if it exists, or if the model is private.
    """
    own = f"{instance.home()}/model/{alias}"
    private = os.path.lexists(own) or model.below_root.startswith("home/")
    model_catalog.set_alias(own if private else f"{instance.root}/model/{alias}", model)


def add_listed(
    instance: Instance, provider: Object, listed: list[ListedModel]
) -> list[ModelObject]:
    """Add the listed models that are missing, and return all that are usable."""
    usable = [entry for entry in listed if entry.chats and can_store(entry.id)]
    known_models.complete(preset_of(provider), usable)
    return _create(instance, provider, usable)


def finish(
    instance: Instance, provider: Object, listed: list[ListedModel], models: list[ModelObject]
) -> ModelsReport:
    """Point the unused aliases at one of the added `models`, and report on the provider."""
    preset, by_id = preset_of(provider), {model.id: model for model in models}
    chosen, free = None, []
    if models:
        best = known_models.pick(preset, [entry for entry in listed if entry.id in by_id])
        chosen = by_id[best.id]
        free = [alias for alias in ALIASES if alias_target(instance, alias) in (NO_PROVIDER, "")]
        for alias in free:
            point(instance, alias, chosen)
    present = model_catalog.models_of(instance, provider)
    ids = {model.id for model in present}
    left_out = [entry for entry in listed if entry.id not in ids]
    unsized, unpriced = [], []
    if needs_server(provider.read(ProviderFile.driver)):
        unsized = [model for model in models if not model.read(ModelFile.window)]
    if preset.prices:
        unpriced = [model for model in models if not is_costed(model)]
    return ModelsReport(provider, present, left_out, unsized, unpriced, chosen, free)


def add_by_id(instance: Instance, provider: Object, ids: list[str]) -> ModelsReport:
    """Add models without asking the server."""
    listed = from_ids(ids)
    return finish(instance, provider, listed, add_listed(instance, provider, listed))


def refresh(instance: Instance, provider: Object) -> ModelsReport:
    """Add the server's new models, and update the others."""
    listed = ask_server(instance, provider)
    ids = {entry.id for entry in listed}
    unlisted = [m for m in model_catalog.models_of(instance, provider) if m.id not in ids]
    if not preset_of(provider).lists:
        listed += [ListedModel(model.id) for model in unlisted]
        unlisted = []
    report = finish(instance, provider, listed, add_listed(instance, provider, listed))
    return report._replace(unlisted=tuple(unlisted))


def from_ids(ids: Sequence[str]) -> list[ListedModel]:
    """Return list entries for the model ids that the user gave."""
    for model_id in ids:
        if not can_store(model_id):
            raise invalid(f"{model_id[:80]!r} is not a valid model id", "give it as one line")
    return [ListedModel(model_id) for model_id in dict.fromkeys(ids)]
