"""Checking objects' files, for `ctx file check` and `ctx doctor`."""

import difflib
import os
import re
from collections.abc import Iterator

from cortexfs.abi.controls import TABLES, AgentFile
from cortexfs.abi.errors import CtxError, explain
from cortexfs.abi.layout import Kind
from cortexfs.client import model_catalog
from cortexfs.client.objects import Object, names_in
from cortexfs.service.instance import Instance
from ctxtool.common.paths import place_of


def all_objects(instance: Instance) -> Iterator[Object]:
    for provider in model_catalog.providers(instance):
        yield provider
        yield from model_catalog.models_of(instance, provider)
    tools = (("tool", folder) for folder in instance.tool_folders())
    for family, folder in (("agent", f"{instance.root}/agent"), *tools):
        yield from (Object(family, f"{folder}/{name}") for name in names_in(folder))


def _misnamed(one: Object) -> Iterator[CtxError]:
    """The mount must take any name for an editor's, so a slip would else go unnoticed."""
    for name in sorted(set(os.listdir(one.folder)) - {*one.controls, "status", "pid", "log"}):
        # Backups and swap files have other characters.
        if re.fullmatch(r"[A-Za-z]+(\.md|\.txt)?", name):
            word = name.lower().removesuffix(".txt")
            homes = [family for family, table in TABLES.items() if name in table]
            if near := difflib.get_close_matches(word, one.controls, 1, 0.8):
                remedy = f"move its lines to {near[0]}"
            elif homes:
                remedy = f"only {' and '.join(homes)} folders have one"
            else:
                continue
            yield CtxError(
                "EINVAL", f"{one.folder}/{name} is no control file, and has no effect", remedy
            )


def problems(instance: Instance, one: Object, only: str = "") -> Iterator[CtxError]:
    for name, control in one.controls.items():
        if only in ("", name):
            try:
                value = one.read(control)
                if control is AgentFile.model:
                    model_catalog.resolve(instance, value)
            except PermissionError:
                return  # It is another user's, and private.
            except (CtxError, OSError) as error:
                problem = explain(error)
                where = "" if one.folder in problem.cause else f"{one.file(control)}: "
                yield CtxError("EINVAL", where + problem.cause, problem.remedy)
    # A tool's folder holds its code too.
    if not only and one.family != "tool" and os.access(one.folder, os.R_OK):
        yield from _misnamed(one)


def problems_at(instance: Instance, full: str) -> Iterator[CtxError]:
    """Those of the control file at a path, of its object, or of all objects below it."""
    os.stat(full)
    full = os.path.realpath(full) if not full.endswith(".sock") else full
    place = place_of(instance, full)
    if place.object:
        one = Object(place.family, f"{instance.root}/{place.object}")
        yield from problems(instance, one, place.name if place.kind is Kind.CONTROL else "")
        return
    for one in all_objects(instance):
        if f"{one.path}/".startswith(f"{full}/"):
            yield from problems(instance, one)
