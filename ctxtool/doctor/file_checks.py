"""Check the control files of objects, for `ctx file check` and `ctx doctor`."""

import difflib
import os
import re
from collections.abc import Iterator

from cortexfs.abi.controls import TABLES, AgentFile
from cortexfs.abi.errors import CtxError, explain
from cortexfs.abi.layout import Kind
from cortexfs.client import model_catalog
from cortexfs.client.object_folders import names_in
from cortexfs.client.objects import Object
from cortexfs.service.instance import Instance
from ctxtool.common.mount_paths import path_info


def all_objects(instance: Instance) -> Iterator[Object]:
    """Yield every provider, model, agent and tool that this user can see."""
    for provider in model_catalog.providers(instance):
        yield provider
        yield from model_catalog.models_of(instance, provider)
    tools = (("tool", folder) for folder in instance.tool_folders())
    for family, folder in (("agent", f"{instance.root}/agent"), *tools):
        yield from (Object(family, f"{folder}/{name}") for name in names_in(folder))


def _misnamed(obj: Object) -> Iterator[CtxError]:
    """Yield an error for each file that looks like a misspelt or misplaced control file.

    The mount accepts any name, as editors need temporary files, so a typo would go unnoticed.
    """
    for name in sorted(set(os.listdir(obj.folder)) - {*obj.controls, "status", "pid", "log"}):
        # Skip backups and swap files, whose names have other characters.
        if re.fullmatch(r"[A-Za-z]+(\.md|\.txt)?", name):
            word = name.lower().removesuffix(".txt")
            families = [family for family, table in TABLES.items() if name in table]
            if near := difflib.get_close_matches(word, obj.controls, 1, 0.8):
                remedy = f"move its lines to {near[0]}"
            elif families:
                remedy = f"only {' and '.join(families)} folders have one"
            else:
                continue
            yield CtxError(
                "EINVAL", f"{obj.folder}/{name} is not a control file, and has no effect", remedy
            )


def problems(instance: Instance, obj: Object, only: str = "") -> Iterator[CtxError]:
    """Yield the errors in an object's control files, or in the one that `only` names."""
    for name, control in obj.controls.items():
        if only in ("", name):
            try:
                value = obj.read(control)
                if control is AgentFile.model:
                    model_catalog.resolve(instance, value)
            except PermissionError:
                return  # The object is private to another user.
            except (CtxError, OSError) as error:
                problem = explain(error)
                where = "" if obj.folder in problem.cause else f"{obj.file(control)}: "
                yield CtxError("EINVAL", where + problem.cause, problem.remedy)
    # A tool's folder also holds its code, under any name.
    if not only and obj.family != "tool" and os.access(obj.folder, os.R_OK):
        yield from _misnamed(obj)


def problems_at(instance: Instance, full: str) -> Iterator[CtxError]:
    """Yield the errors of the control file or object at a path, or of all objects below it."""
    os.stat(full)
    full = os.path.realpath(full) if not full.endswith(".sock") else full
    info = path_info(instance, full)
    if info.object:
        obj = Object(info.family, f"{instance.root}/{info.object}")
        yield from problems(instance, obj, info.name if info.kind is Kind.CONTROL else "")
        return
    for obj in all_objects(instance):
        if f"{obj.path}/".startswith(f"{full}/"):
            yield from problems(instance, obj)
