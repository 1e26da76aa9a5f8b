"""Read and change models, providers, agents and tools through the mount."""

import errno
import os
import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeVar

from cachetools import LRUCache

from cortexfs.abi import layout
from cortexfs.abi.controls import Control
from cortexfs.abi.errors import CtxError
from cortexfs.abi.limits import CONTROL_BYTES, MIB
from cortexfs.abi.text import one_line
from cortexfs.host.clock import now
from cortexfs.host.files import closing_fd

T = TypeVar("T")

# Parsed control files. A cached stat takes microseconds, and a read a hundred times as long.
_parsed: LRUCache[str, tuple[tuple[int, ...], Any]] = LRUCache(16384)


@lru_cache(8192)
def _text_of(path: str, version: tuple[int, ...]) -> str:
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        return file.read()


@dataclass(frozen=True)
class Object:
    """A model, provider, agent or tool, identified by its path in the mount.

    It holds no state: every method looks at the control files as they are now.
    """

    family: str
    path: str
    """The absolute path of its executable or, for a provider, of its directory."""

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    @property
    def folder(self) -> str:
        return layout.controls_folder(self.family, self.path)

    @property
    def controls(self) -> dict[str, Control[Any]]:
        return layout.PathInfo(layout.Kind.CONTROLS, self.family, self.path).controls

    def exists(self) -> bool:
        """Whether the object exists. Unlike os.path.isdir, this raises if the mount is dead."""
        try:
            os.stat(self.folder + "/")
        except (FileNotFoundError, NotADirectoryError):
            return False
        return True

    def file(self, control: Control[Any]) -> str:
        return f"{self.folder}/{control.name}"

    def quoted_path(self, control: Control[Any]) -> str:
        """Return a control file's path, quoted for a shell command that we suggest."""
        return shlex.quote(self.file(control))

    def read(self, control: Control[T]) -> T:
        """Return a control file's parsed value. Callers share it, and must not change it."""
        path = self.file(control)
        try:
            info = os.stat(path)
            version = (info.st_ino, info.st_mtime_ns, info.st_ctime_ns, info.st_size)
            if path not in _parsed or _parsed[path][0] != version:
                # Even at size 0: the kernel says so for a moment while `>` replaces the text.
                with open(path, "rb", buffering=0) as file:
                    _parsed[path] = version, control.load(file.read(CONTROL_BYTES + 1))
        except FileNotFoundError:
            return control.parse(control.default)
        except CtxError as error:
            raise CtxError(error.code, f"{path}: {error.cause}", error.remedy) from None
        value: T = _parsed[path][1]
        return value

    def text(self, control: Control[Any]) -> str:
        """Return a control file's unparsed text."""
        try:
            info = os.stat(path := self.file(control))
            return _text_of(path, (info.st_ino, info.st_mtime_ns, info.st_ctime_ns, info.st_size))
        except FileNotFoundError:
            return control.default

    def write(self, control: Control[Any], text: str) -> None:
        data = text.encode("utf-8", "surrogateescape")
        write_control(self.file(control), control, data)

    def create(self, values: Mapping[Control[Any], str]) -> None:
        """Create the object with these control files. A failure leaves nothing behind."""
        import shutil  # It loads three compressors, which a reader should not wait for.

        os.mkdir(self.folder, 0o755)
        try:
            for control, text in values.items():
                if text != control.default:
                    self.write(control, text)
        except BaseException:
            shutil.rmtree(self.folder, ignore_errors=True)
            raise

    def remove(self) -> None:
        import shutil

        shutil.rmtree(self.path if self.family == "provider" else self.folder)

    def log(self, text: str) -> None:
        """Append a line to this user's log of the object, ignoring any failure."""
        flags = os.O_WRONLY | os.O_APPEND  # Without the mount there is no log, and none is made.
        with suppress(OSError), closing_fd(os.open(f"{self.folder}/log", flags)) as fd:
            os.write(fd, f"{now()} {one_line(text, 1000)}\n".encode())


def _logged_refusal(path: str) -> str:
    """Return why the mount last refused this file, for a check that only the mount makes."""
    folder, name = os.path.split(path)
    with suppress(OSError), open(f"{folder}/log", errors="replace") as log:
        _, found, rest = log.read(2 * MIB).rpartition(f" {name}: write refused: ")
        return rest.partition("\n")[0] if found else ""
    return ""


def write_control(path: str, control: Control[Any], data: bytes) -> None:
    """Write a control file. The mount refuses with only an errno, so work out the reason."""
    if data and not data.endswith(b"\n"):
        data += b"\n"
    try:
        with open(path, "wb") as file:
            file.write(data)
    except OSError as error:
        try:
            control.load(data)
        except CtxError as reason:
            raise CtxError(reason.code, f"{path}: {reason.cause}", reason.remedy) from None
        if control.names and isinstance(error, PermissionError) and error.filename is None:
            cause = f"{path}: only root may name a {control.names} other than its own"
            raise CtxError("EPERM", cause) from None
        if error.errno == errno.EINVAL and (logged := _logged_refusal(path)):
            raise CtxError("EINVAL", f"{path}: {logged}") from None
        raise OSError(error.errno, error.strerror, path) from None
