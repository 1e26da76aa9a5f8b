"""Print what became of a provider's models."""

import shlex

from cortexfs.abi.controls import ModelFile
from cortexfs.abi.text import one_line, plural
from cortexfs.client.model_catalog import ModelObject
from cortexfs.host.console import say, warn
from cortexfs.models.presets import preset_name, preset_of
from cortexfs.operations.provider_models import ModelsReport
from cortexfs.service.instance import Instance


def _names(models: list[ModelObject]) -> str:
    return one_line(", ".join(model.name for model in models), 200)


def _show_aliases(instance: Instance, report: ModelsReport, model: ModelObject) -> None:
    for alias in report.aliases:
        say(f"{instance.root}/model/{alias} now leads to {model.ref}")
    if len(report.present) > 1:
        price = model.read(ModelFile.price)
        if {"input", "output"} <= price.keys():
            say(
                f"{model.name} costs {price['input']:g} in and {price['output']:g} out,"
                " for a million tokens"
            )
        say(f"to choose another: ctx set model/{report.aliases[0]} {model.provider.name}/NAME")


def show(instance: Instance, report: ModelsReport) -> None:
    provider, present, left_out = report.provider, report.present, report.left_out
    count = plural(len(present), "model")
    say(f"{provider.name} has {count}: {_names(present)}".removesuffix(": "))
    for why, entries in (
        ("cannot chat", [entry for entry in left_out if not entry.chats]),
        ("have an id that no file can hold", [entry for entry in left_out if entry.chats]),
    ):
        if entries:
            say(f"left out, as they {why}: {', '.join(one_line(e.id) for e in entries)}")
    if left_out or not present or not preset_of(provider).lists:
        say(f"to add one by its id: ctx provider refresh {provider.name} --model ID")
    unsized, unpriced = report.without_window, report.without_price
    if unsized and preset_name(provider) == "ollama":
        say("Ollama gives a model's window at its first call; OLLAMA_CONTEXT_LENGTH sets it")
    elif unsized:
        say(f"no window is known, so write the tokens to NAME.d/window, for: {_names(unsized)}")
    if unpriced:
        say(f"no cost limit holds until you write NAME.d/price, for: {_names(unpriced)}")
    if report.chosen and report.aliases:
        _show_aliases(instance, report, report.chosen)
    for model in report.unlisted:
        remove = f"rm -r {shlex.quote(model.folder)}"
        warn(f"the server no longer lists {model.ref}; to remove it: {remove}")
