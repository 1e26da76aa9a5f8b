"""Making a provider's models, and keeping `main` and `helper` on one that exists."""

import os
import shlex

import trio

from cortexfs.abi.controls import ModelFile, ProviderFile
from cortexfs.abi.errors import CtxError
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
    """Whether the `id` file would give it back as it is."""
    return model_id.isprintable() and bool(model_id) and ModelFile.id.parse(model_id) == model_id


def ask_server(instance: Instance, provider: Object) -> list[ListedModel]:
    return trio.run(client.list_models, instance, provider.name)


def _create(instance: Instance, provider: Object, listed: list[ListedModel]) -> list[ModelObject]:
    present = model_catalog.models_of(instance, provider)
    known, taken = {model.id: model for model in present}, {model.name for model in present}
    folder = os.path.relpath(provider.path, instance.root)
    # An id that is a valid name keeps it, whatever the others turn into.
    for entry in sorted(listed, key=lambda entry: (not is_name(entry.id), entry.id)):
        if entry.id not in known:
            taken.add(name := name_from(entry.id, taken))
            model = known[entry.id] = ModelObject(
                "model", f"{provider.path}/{name}", f"{folder}/{name}"
            )
            model.create(
                {
                    ModelFile.id: entry.id,
                    ModelFile.cap: "chat",
                    ModelFile.driver: provider.read(ProviderFile.driver),
                    ModelFile.window: str(entry.window or ""),
                    ModelFile.default: f"max_tokens={entry.max_tokens}" * bool(entry.max_tokens),
                    ModelFile.price: "".join(f"{k}={n:.10g}\n" for k, n in entry.price.items()),
                }
            )
    return [known[entry.id] for entry in listed]


def alias_target(instance: Instance, alias: str) -> str:
    try:
        return model_catalog.resolve(instance, alias).ref
    except CtxError:
        return ""


def point(instance: Instance, alias: str, model: ModelObject) -> None:
    """Change the user's own link where there is one, or where only the user has the model."""
    own = f"{instance.home()}/model/{alias}"
    private = os.path.lexists(own) or model.below_root.startswith("home/")
    model_catalog.point(own if private else f"{instance.root}/model/{alias}", model)
    say(f"{instance.root}/model/{alias} now leads to {model.ref}")


def adopt(
    instance: Instance, provider: Object, listed: list[ListedModel], preset: Preset | None = None
) -> None:
    """Add the listed models that are missing, and say what became of each."""
    usable = [entry for entry in listed if entry.chats and can_store(entry.id)]
    models = _create(instance, provider, usable)
    present = model_catalog.models_of(instance, provider)
    names = one_line(", ".join(model.name for model in present), 300)
    say(f"{provider.name} has {plural(len(present), 'model')}: {names}".removesuffix(": "))
    ids = {model.id for model in present}
    left = [entry for entry in listed if entry.id not in ids]
    for why, entries in (
        ("cannot chat", [entry for entry in left if not entry.chats]),
        ("have an id that no file can hold", [entry for entry in left if entry.chats]),
    ):
        if entries:
            say(f"left out, as they {why}: {', '.join(one_line(one.id) for one in entries)}")
    if left or not present:
        say(f"to add one by its id: ctx provider refresh {provider.name} --model ID")
    if models:
        chosen = (preset or PRESETS.get(provider.name, Preset())).pick([m.id for m in models])
        model = next(model for model in models if model.id == chosen)
        for alias in ALIASES:
            if alias_target(instance, alias) in (NO_PROVIDER, ""):
                point(instance, alias, model)


def refresh(instance: Instance, provider: Object) -> None:
    listed = ask_server(instance, provider)
    adopt(instance, provider, listed)
    ids = {entry.id for entry in listed}
    for model in model_catalog.models_of(instance, provider):
        if model.id not in ids:
            remove = f"rm -r {shlex.quote(model.folder)}"
            warn(f"the server no longer lists {model.ref}; to remove it: {remove}")


def named(ids: list[str]) -> list[ListedModel]:
    for model_id in ids:
        if not can_store(model_id):
            raise CtxError("EINVAL", f"{model_id[:80]!r} is no model id", "give it as one line")
    return [ListedModel(one) for one in dict.fromkeys(ids)]
