"""Create a provider's models, and keep `main` and `helper` pointing at a model that exists."""

import os
import shlex

import trio

from cortexfs.abi.controls import ModelFile, ProviderFile
from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.names import ALIASES, is_name, name_from
from cortexfs.abi.text import one_line, plural
from cortexfs.client import model_catalog
from cortexfs.client.model_catalog import ModelObject
from cortexfs.client.objects import Object
from cortexfs.host.console import say, warn
from cortexfs.models import client
from cortexfs.models.presets import PRESETS, Preset
from cortexfs.models.protocol import ListedModel
from cortexfs.service.instance import Instance

NO_PROVIDER = "debug/echo"


def can_store(model_id: str) -> bool:
    """Return whether the id would be read back unchanged from the `id` file."""
    return model_id.isprintable() and bool(model_id) and ModelFile.id.parse(model_id) == model_id


def ask_server(instance: Instance, provider: Object) -> list[ListedModel]:
    """Return the models that the provider's server lists."""
    return trio.run(client.list_models, instance, provider.name)


def _create(instance: Instance, provider: Object, listed: list[ListedModel]) -> list[ModelObject]:
    """Create the listed models that are missing, and return all the listed ones."""
    present = model_catalog.models_of(instance, provider)
    known, taken = {model.id: model for model in present}, {model.name for model in present}
    folder = os.path.relpath(provider.path, instance.root)
    # Ids that are valid names go first, so that no converted id takes their name.
    for entry in sorted(listed, key=lambda entry: (not is_name(entry.id), entry.id)):
        if entry.id not in known:
            taken.add(name := name_from(entry.id, taken))
            model = ModelObject("model", f"{provider.path}/{name}", f"{folder}/{name}")
            known[entry.id] = model
            model.create(
                {
                    ModelFile.id: entry.id,
                    ModelFile.cap: "chat",
                    ModelFile.driver: provider.read(ProviderFile.driver),
                    ModelFile.window: str(entry.window or ""),
                    ModelFile.default: f"max_tokens={entry.max_tokens}" if entry.max_tokens else "",
                    ModelFile.price: "".join(f"{k}={n:.10g}\n" for k, n in entry.price.items()),
                }
            )
    return [known[entry.id] for entry in listed]


def alias_target(instance: Instance, alias: str) -> str:
    """Return the PROVIDER/NAME that an alias points at, or "" if it is dangling."""
    try:
        return model_catalog.resolve(instance, alias).ref
    except CtxError:
        return ""


def point(instance: Instance, alias: str, model: ModelObject) -> None:
    """Point an alias at a model. Use the user's own link if it exists or the model is private."""
    own = f"{instance.home()}/model/{alias}"
    private = os.path.lexists(own) or model.below_root.startswith("home/")
    model_catalog.set_alias(own if private else f"{instance.root}/model/{alias}", model)
    say(f"{instance.root}/model/{alias} now leads to {model.ref}")


def add_listed(
    instance: Instance, provider: Object, listed: list[ListedModel], preset: Preset | None = None
) -> None:
    """Add the listed models that are missing, and report those that were left out."""
    usable = [entry for entry in listed if entry.chats and can_store(entry.id)]
    models = _create(instance, provider, usable)
    present = model_catalog.models_of(instance, provider)
    names = one_line(", ".join(model.name for model in present), 300)
    say(f"{provider.name} has {plural(len(present), 'model')}: {names}".removesuffix(": "))
    ids = {model.id for model in present}
    left_out = [entry for entry in listed if entry.id not in ids]
    for why, entries in (
        ("cannot chat", [entry for entry in left_out if not entry.chats]),
        ("have an id that no file can hold", [entry for entry in left_out if entry.chats]),
    ):
        if entries:
            say(f"left out, as they {why}: {', '.join(one_line(e.id) for e in entries)}")
    if left_out or not present:
        say(f"to add one by its id: ctx provider refresh {provider.name} --model ID")
    if models:
        default_id = (preset or PRESETS.get(provider.name, Preset())).pick([m.id for m in models])
        model = next(model for model in models if model.id == default_id)
        for alias in ALIASES:
            if alias_target(instance, alias) in (NO_PROVIDER, ""):
                point(instance, alias, model)


def refresh(instance: Instance, provider: Object) -> None:
    """Add the server's new models, and warn about those that it no longer lists."""
    listed = ask_server(instance, provider)
    add_listed(instance, provider, listed)
    ids = {entry.id for entry in listed}
    for model in model_catalog.models_of(instance, provider):
        if model.id not in ids:
            remove = f"rm -r {shlex.quote(model.folder)}"
            warn(f"the server no longer lists {model.ref}; to remove it: {remove}")


def from_ids(ids: list[str]) -> list[ListedModel]:
    """Return list entries for the model ids that the user gave."""
    for model_id in ids:
        if not can_store(model_id):
            raise invalid(f"{model_id[:80]!r} is not a valid model id", "give it as one line")
    return [ListedModel(model_id) for model_id in dict.fromkeys(ids)]
