"""Find models and providers, as the calling user sees them."""

import errno
import os
import posixpath
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeVar

from cortexfs.abi.controls import Control, ModelFile
from cortexfs.abi.errors import CtxError, explain
from cortexfs.abi.layout import Kind, classify
from cortexfs.abi.names import is_name
from cortexfs.abi.patterns import lazy_pattern
from cortexfs.abi.policy import parse_model_name
from cortexfs.client.object_folders import names_in
from cortexfs.client.objects import Object
from cortexfs.host.files import TICK_NS
from cortexfs.service.instance import Instance

T = TypeVar("T")

_MAX_LINKS = 16
_OF_BASE = (ModelFile.window, ModelFile.max_output, ModelFile.input, ModelFile.price)
_MODEL_PATH = lazy_pattern(r"/.*?/((?:home/\d+/)?model/[^/]+(?:/[^/]+)?)")


@dataclass(frozen=True)
class ModelObject(Object):
    """A model in the mount. `below_root` is its path relative to the mount's root."""

    below_root: str

    @property
    def provider(self) -> Object:
        return Object("provider", os.path.dirname(self.path))

    @property
    def ref(self) -> str:
        """PROVIDER/NAME, which is how policies, usage logs and users name the model."""
        return f"{self.provider.name}/{self.name}"

    @property
    def id(self) -> str:
        return self.read(ModelFile.id) or self.name

    def is_executable(self) -> bool:
        """Whether this user may call it. Its file has the mode of its folder."""
        return os.access(self.folder, os.X_OK)

    def with_bases(self) -> list["ModelObject"]:
        """Return this model, and the models behind it if it is a saved prompt."""
        chain, instance = [self], Instance(self.path.removesuffix(f"/{self.below_root}"), "", "")
        while ref := chain[-1].read(ModelFile.base):
            if (base := resolve(instance, ref)) in chain:
                remedy = f"name a provider's model in {chain[-1].quoted_path(ModelFile.base)}"
                raise CtxError("ELOOP", f"{self.ref} leads back to {base.ref}", remedy)
            chain.append(base)
        return chain

    def read(self, control: Control[T]) -> T:
        """Return a control file's value. A saved prompt has its base's limits and price."""
        value = super().read(control)
        if not value and control in _OF_BASE:
            with suppress(CtxError):  # A call reports that.
                return Object.read(self.with_bases()[-1], control)
        return value


def _folders() -> tuple[str, str]:
    """Return the folders of models, relative to the root. The user's own comes first."""
    return f"home/{os.getuid()}/model", "model"


def model_at(instance: Instance, path: str) -> ModelObject | None:
    """Return the model at a path below the root, or None if there is none."""
    info = classify(tuple(path.split("/")))
    model = ModelObject("model", f"{instance.root}/{path}", path)
    is_model = (info.kind, info.family, info.object) == (Kind.EXECUTABLE, "model", path)
    return model if is_model and model.exists() else None


@lru_cache(256)
def _link_text(path: str, inode: int, changed: int) -> str:
    """Read a link. The kernel caches its attributes but not its text, so they key our cache."""
    return os.readlink(path)


@lru_cache(16)
def _exists_in(folder: str, name: str, changed: int) -> bool:
    return os.path.lexists(f"{folder}/{name}")


def _may_have_own_models(instance: Instance) -> bool:
    """Most users have none, and the kernel would ask the mount for the missing folder each time."""
    try:
        changed = os.stat(home := f"{instance.root}/home/{os.getuid()}").st_mtime_ns
    except OSError:
        return True
    return changed > time.time_ns() - TICK_NS or _exists_in(home, "model", changed)


def _follow_aliases(instance: Instance, path: str) -> str | None:
    """Return where a chain of aliases ends, resolved as text, or None if `path` is missing."""
    for hop in range(_MAX_LINKS):
        try:
            info = os.lstat(link := f"{instance.root}/{path}")
            target = _link_text(link, info.st_ino, info.st_ctime_ns)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOENT, errno.ENOTDIR):
                raise
            return path if hop or error.errno == errno.EINVAL else None
        if not target.startswith(f"{instance.root}/") and (match := _MODEL_PATH.fullmatch(target)):
            target = f"{instance.root}/{match[1]}"  # The stored tree is read without its mount.
        target = posixpath.join(instance.root, posixpath.dirname(path), target)
        path = posixpath.relpath(target, instance.root)
    return path


def resolve(instance: Instance, ref: str) -> ModelObject:
    """Return the model that an alias or PROVIDER/NAME refers to."""
    parse_model_name(ref)
    own, shared = _folders()
    folders = (own, shared) if _may_have_own_models(instance) else (shared,)
    for folder in folders:
        path = f"{folder}/{ref}"
        if "/" in ref:
            if model := model_at(instance, path):
                return model
        elif end := _follow_aliases(instance, path):
            if model := model_at(instance, end):
                return model
            raise CtxError(
                "ENOENT",
                f"{path} leads to {end}, which is no model",
                f"point it at one: ln -sfn {instance.root}/model/PROVIDER/NAME"
                f" {instance.root}/{path}",
            )
    raise CtxError("ENOENT", f"there is no model {ref}", "list them with: ctx provider ls")


def with_fallbacks(instance: Instance, model: ModelObject) -> list[ModelObject]:
    """Return a model, followed by those of its fallbacks that this user may execute."""
    found = [model]
    for ref in model.read(ModelFile.fallback):
        try:
            fallback = resolve(instance, ref)
        except (CtxError, PermissionError) as error:
            model.log(f"the fallback {ref} is skipped: {explain(error).cause}")
            continue
        if fallback.is_executable():
            found.append(fallback)
        else:
            model.log(f"the fallback {ref} is skipped: you may not execute it")
    return list(dict.fromkeys(found))


def providers(instance: Instance) -> list[Object]:
    """Return the user's own providers, and then the machine's."""
    found = (
        Object("provider", f"{instance.root}/{folder}/{name}")
        for folder in _folders()
        if os.path.isdir(f"{instance.root}/{folder}")
        for name in sorted(os.listdir(f"{instance.root}/{folder}"))
        if is_name(name)
    )
    return [item for item in found if os.path.isdir(item.path) and not os.path.islink(item.path)]


def aliases(instance: Instance) -> list[str]:
    """Return the names of the user's own aliases, and then of the machine's."""
    folders = filter(os.path.isdir, (f"{instance.root}/{folder}" for folder in _folders()))
    paths = (f"{folder}/{name}" for folder in folders for name in sorted(os.listdir(folder)))
    return list(filter(is_name, map(os.path.basename, filter(os.path.islink, paths))))


def find_provider(instance: Instance, name: str) -> Object:
    for provider in providers(instance):
        if provider.name == name:
            return provider
    raise CtxError("ENOENT", f"there is no provider {name}", "list them with: ctx provider ls")


def models_of(instance: Instance, provider: Object) -> list[ModelObject]:
    folder = os.path.relpath(provider.path, instance.root)
    names = names_in(provider.path)
    return [ModelObject("model", f"{provider.path}/{name}", f"{folder}/{name}") for name in names]


def set_alias(alias: str, model: ModelObject) -> None:
    """Atomically make the symlink at the absolute path `alias` point to `model`."""
    folder = os.path.dirname(alias)
    temporary = f"{folder}/.{os.urandom(4).hex()}"
    os.symlink(os.path.relpath(model.path, folder), temporary)
    os.replace(temporary, alias)


def all_refs(instance: Instance) -> list[str]:
    """Return every alias, and then every PROVIDER/NAME."""
    models = (model for provider in providers(instance) for model in models_of(instance, provider))
    return [*aliases(instance), *(model.ref for model in models)]
