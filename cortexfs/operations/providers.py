"""Add a provider, with its key and its models."""

import ipaddress
import os
import re
import shlex
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from cortexfs.abi.controls import Control, ProviderFile, parse_url
from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.names import check_name
from cortexfs.client import model_catalog
from cortexfs.client.objects import Object
from cortexfs.models import llama_server, secrets
from cortexfs.models.drivers.registry import LLAMA_CPP_DRIVERS, needs_server
from cortexfs.models.presets import PRESETS, Preset
from cortexfs.models.protocol import ListedModel
from cortexfs.operations import provider_models
from cortexfs.operations.provider_models import ModelsReport
from cortexfs.service.instance import Instance, require

AskForKey = Callable[[str, Preset, str], str]
"""Takes the provider's name, preset and URL. Returns the key to store, or ""."""
Warn = Callable[[str], None]


class NewProvider(NamedTuple):
    """A provider to add. The fields are the flags of `ctx provider add`."""

    name: str
    preset: str | None = None
    driver: str | None = None
    base_url: str = ""
    models: Sequence[str] = ()
    """The ids of the models to add. Without any, the server is asked."""
    key_from_env: str | None = None
    """The variable that holds the key. An empty name means the preset's variable."""
    is_private: bool = False
    gguf: str = ""
    server: str = ""


class AddedProvider(NamedTuple):
    """A provider that was added."""

    name: str
    models: ModelsReport | None
    """None if they cannot be listed without a key."""
    lacks_key: bool


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def store_key(instance: Instance, provider: Object, key: str, warn: Warn | None = None) -> None:
    """Store a provider's key, and warn if it will cross the network unencrypted."""
    url = provider.read(ProviderFile.url)
    secrets.save(instance, provider, key, url)
    if warn and url.startswith("http:") and not _is_loopback(urlsplit(url).hostname or ""):
        warn(f"the key will cross the network unencrypted, since {url} is not https")


def _local(new: NewProvider) -> tuple[dict[Control[Any], str], list[ListedModel]]:
    """Return the control files and the model of a provider that serves a GGUF file."""
    if new.base_url or new.preset or new.key_from_env is not None or len(new.models) > 1:
        raise invalid("--gguf serves one file", "leave out --base-url, --preset and --key-from-env")
    if new.driver and new.driver not in LLAMA_CPP_DRIVERS:
        raise invalid(f"llama.cpp does not speak {new.driver}", "leave out --driver")
    path = os.path.abspath(new.gguf)
    if not provider_models.can_store(path):
        raise invalid(f"{path!r} cannot be stored as one line", "rename the file, or link to it")
    if os.path.isdir(path):
        raise invalid(f"{path} is a folder", "name the .gguf file in it")
    entry = llama_server.list_entry(path)
    entry.id = provider_models.from_ids(new.models)[0].id if new.models else entry.id
    given = new.server or llama_server.PROGRAM
    words = [given] if os.path.isfile(given) else ProviderFile.server.parse(given)
    if not words or not (program := shutil.which(words[0])):
        raise CtxError(
            "ENXIO",
            f"{given} is not installed",
            "install llama.cpp and name it with --server PATH, or let `./run local` do it all",
        )
    server = shlex.join([os.path.abspath(program), *words[1:]])
    return {ProviderFile.gguf: path, ProviderFile.server: server}, [entry]


def _url(new: NewProvider, preset: Preset) -> str:
    if new.server:
        raise invalid("--server is for a local model", "add --gguf FILE")
    if not (url := new.base_url or preset.address(os.environ)) and preset.url:
        remedy = f"export {preset.url_variable}, or add --base-url {preset.url}"
        raise invalid(f"{new.name} needs an address", remedy)
    if not url and needs_server(new.driver or preset.driver):
        raise invalid(
            f"{new.name} needs an address",
            f"add --base-url http://HOST:PORT/v1 or --gguf FILE, or name: {', '.join(PRESETS)}",
        )
    # Users often paste a whole endpoint from a vendor's example.
    return url and re.sub(r"(?<!/)/(chat/completions|responses|messages)$", "", parse_url(url))


def _discover(instance: Instance, provider: Object) -> list[ListedModel]:
    """List the server's models. If a URL without a path fails, try again with /v1 added."""
    url = provider.read(ProviderFile.url)
    try:
        return provider_models.ask_server(instance, provider)
    except CtxError as error:
        if error.code not in ("ENOENT", "EPROTO"):
            raise
        if url.count("/") > 2:
            remedy = "check the URL and --driver; if it lists no models, name them with --model ID"
            raise CtxError(error.code, error.cause, remedy) from None
    provider.write(ProviderFile.url, f"{url}/v1")
    return _discover(instance, provider)


def _unused_place(instance: Instance, new: NewProvider) -> Object:
    is_private = new.is_private or secrets.belongs_to_root(instance)
    folder = instance.home() if is_private else instance.root
    provider = Object("provider", f"{folder}/model/{check_name(new.name, 'provider')}")
    taken = {other.name for other in model_catalog.providers(instance)}
    if os.path.lexists(provider.path) or new.name in taken:
        raise CtxError(
            "EEXIST",
            f"there already is a provider {new.name}",
            f"update it with `ctx provider refresh {new.name}`, or remove it first",
        )
    return provider


def _preset(new: NewProvider) -> Preset:
    if new.preset and new.preset not in PRESETS:
        raise invalid(f"there is no preset {new.preset}", f"name one of: {', '.join(PRESETS)}")
    return Preset() if new.gguf else PRESETS.get(new.preset or new.name, Preset())


def add_provider(
    new: NewProvider, ask_for_key: AskForKey | None = None, warn: Warn | None = None
) -> AddedProvider:
    """Add a provider. If that fails, nothing of it stays, unless only its key was refused.

    `warn` is called before the key is first sent.
    """
    instance = require()
    provider, preset = _unused_place(instance, new), _preset(new)
    files: dict[Control[Any], str]
    key, earlier = "", secrets.load(instance, provider)
    if new.gguf:
        files, listed = _local(new)
    else:
        url = _url(new, preset)
        files, listed = {ProviderFile.url: url}, provider_models.from_ids(new.models)
        if new.key_from_env is not None:
            named = (new.key_from_env,) if new.key_from_env else preset.key_variables
            key = secrets.key_from_environment(named)
        elif earlier and earlier.origin in ("", secrets.origin_of(url)):
            key = earlier.key
        elif ask_for_key:
            key = ask_for_key(new.name, preset, url)
    files[ProviderFile.driver] = new.driver or preset.driver
    renamed = f"\npreset={new.preset}" if new.preset not in (None, new.name) else ""
    files[ProviderFile.options] = (preset.options + renamed).lstrip()
    lacks_key, models = preset.needs_key and not key and not new.base_url, None
    os.mkdir(provider.path, 0o755)
    try:
        provider.create(files)
        if key:
            store_key(instance, provider, key, warn)
        if listed or not lacks_key or not preset.lists:
            listed = listed or _discover(instance, provider)
            models = provider_models.add_listed(instance, provider, listed)
    except BaseException as error:
        if not isinstance(error, CtxError) or error.code != "EACCES":
            provider.remove()
            secrets.restore(instance, provider, earlier)
            raise
        if key:
            cause = f"added {provider.name}, but {error.cause}"
            raise CtxError(error.code, cause, error.remedy) from None
        lacks_key = True
    if models is None:
        return AddedProvider(provider.name, None, lacks_key)
    report = provider_models.finish(instance, provider, listed, models)
    return AddedProvider(provider.name, report, lacks_key)
