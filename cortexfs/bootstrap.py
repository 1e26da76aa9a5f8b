"""Install and upgrade the shipped models, tools and agents, by writing through the mount.

As a package manager does for configuration files, this records a digest of each shipped file. A
file that still matches its digest is upgraded, and one that the user has edited is left alone.
"""

import hashlib
import importlib
import json
import os
import pkgutil
from collections.abc import Iterator
from pathlib import Path

import cortexfs
from cortexfs.abi.names import ALIASES
from cortexfs.client.objects import Object
from cortexfs.host.files import replace
from cortexfs.service.instance import Instance
from cortexfs.tools import core, hosted
from cortexfs.tools.catalog import TSH
from cortexfs.tools.function import tools_in

DEFAULT_MODEL = "debug/echo"

Shipped = tuple[str, str, dict[str, str]]


def _tool(name: str, description: str, schema: object, **others: str) -> Shipped:
    files = {"description": description, "schema": json.dumps(schema, indent=2), **others}
    return "tool", f"tool/{name}", {key: text and f"{text}\n" for key, text in files.items()}


def _shipped() -> Iterator[Shipped]:
    """Yield each object's family, path, and control files that differ from the defaults."""
    yield "provider", "model/debug", {"driver": "debug\n"}
    for name, cap in (("echo", "chat\n"), ("tool", "chat\ntools\n")):
        yield "model", f"model/debug/{name}", {"id": f"{name}\n", "driver": "debug\n", "cap": cap}
    yield _tool(TSH.name, TSH.description, TSH.parameters, cap="direct")
    for kind, package in (("core", core), ("runtime", hosted)):
        for found in pkgutil.iter_modules(package.__path__):
            if found.name.startswith("_"):
                continue
            module = importlib.import_module(f"{package.__name__}.{found.name}")
            for name, tool in tools_in(module).items():
                cap, entry = "\n".join(tool.cap), f"{kind} {found.name}"
                yield _tool(name, tool.description, tool.schema, cap=cap, entry=entry)
    for profile in sorted(Path(cortexfs.__path__[0], "profiles").iterdir()):
        if profile.is_dir():
            files = {file.name: file.read_text() for file in profile.iterdir()}
            yield "agent", f"agent/{profile.name}", files


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _load_record(instance: Instance) -> tuple[str, dict[str, str]]:
    """Return the path and the contents of the record of shipped files."""
    os.stat(instance.home())  # The mount creates a user's folders at the first lookup.
    path = f"{instance.private()}/shipped.json"
    try:
        return path, dict(json.loads(Path(path).read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return path, {}


def bootstrap(instance: Instance, *, restore: bool) -> list[str]:
    """Install the shipped objects, and return the paths that were added or upgraded.

    With `restore`, also reinstall the shipped objects that the user has removed.
    """
    record_path, record = _load_record(instance)
    changed = []
    for family, path, files in _shipped():
        installed = Object(family, f"{instance.root}/{path}")
        is_new = not installed.exists()
        if is_new and path in record and not restore:
            continue
        if is_new:
            os.makedirs(os.path.dirname(installed.folder), 0o755, exist_ok=True)
            installed.create({installed.controls[name]: text for name, text in files.items()})
            changed.append(path)
        record[path] = ""
        for name, control in installed.controls.items():
            key, text = f"{path}:{name}", files.get(name, control.default)
            present = installed.text(control)
            missing = not os.path.exists(installed.file(control))
            if missing or (present != text and _digest(present) == record.get(key)):
                installed.write(control, text)
                changed.append(os.path.relpath(installed.file(control), instance.root))
            record[key] = _digest(text)
    for alias in ALIASES:
        if alias not in os.listdir(f"{instance.root}/model"):
            os.symlink(DEFAULT_MODEL, f"{instance.root}/model/{alias}")
            changed.append(f"model/{alias}")
    replace(record_path, json.dumps(record).encode(), durable=True, mode=0o600)
    return changed
