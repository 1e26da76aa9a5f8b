"""The objects that hold conversations, and the guard, published so that each gets a socket."""

from collections.abc import Iterator
from contextlib import suppress

from cortexfs.abi.layout import Kind, PathInfo, classify
from cortexfs.fs.nodes import names_in
from cortexfs.host.files import open_folder
from cortexfs.service import sockets
from cortexfs.service.instance import Instance

_CONTAINERS = (Kind.ROOT, Kind.HOMES, Kind.HOME, Kind.MODELS, Kind.PROVIDER, Kind.COLLECTION)


def _converses(place: PathInfo | None) -> bool:
    return place is not None and place.family in ("agent", "model")


def _objects(folder: int, parts: tuple[str, ...]) -> Iterator[str]:
    for name in names_in(folder):
        place = classify((*parts, name))
        with suppress(OSError):
            if place.kind is Kind.CONTROLS and _converses(place):
                with open_folder(folder, name):
                    yield place.object
            elif place.kind in _CONTAINERS:
                with open_folder(folder, name) as inner:
                    yield from _objects(inner, (*parts, name))


class SocketList:
    def __init__(self, instance: Instance, tree: int) -> None:
        self._instance = instance
        self._objects = set(_objects(tree, ()))
        self.change()

    def change(self, *, removed: PathInfo | None = None, added: PathInfo | None = None) -> None:
        if removed:
            self._objects.discard(removed.object)
        if added and _converses(added):
            self._objects.add(added.object)
        sockets.publish_wanted(self._instance, [*self._objects, sockets.GUARD])
