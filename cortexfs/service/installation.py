"""Notice that the code of a running instance has been upgraded or removed.

An instance records at its start which installation it runs. Every installer writes all files anew,
so one file stands for them: the one that holds the version, which a developer seldom edits. The
record is the text of a link, so that a check costs every command only a readlink and a stat.
"""

import os

import cortexfs
from cortexfs.abi.errors import CtxError
from cortexfs.host.files import remove_if_exists


def _stamp(path: str) -> str:
    info = os.stat(path)
    return f"{info.st_ino}-{info.st_mtime_ns}"


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".") if part.isdecimal()]


def record(runtime: str) -> None:
    """Note that this installation runs the instance which has this runtime directory."""
    path, link = cortexfs.__file__, f"{runtime}/installation"
    remove_if_exists(f"{link}.new")
    os.symlink(f"{cortexfs.__version__} {_stamp(path)} {path}", f"{link}.new")
    os.replace(f"{link}.new", link)


def is_stale(runtime: str) -> bool:
    """Whether the instance's code has been replaced, or is of an older version than ours."""
    try:
        version, stamp, path = os.readlink(f"{runtime}/installation").split(" ", 2)
        return _stamp(path) != stamp or _numbers(version) < _numbers(cortexfs.__version__)
    except PermissionError:
        return False
    except (OSError, ValueError):
        return True


def is_removed() -> bool:
    return not os.path.exists(cortexfs.__file__)


def require_current(runtime: str) -> None:
    """Refuse a stale instance, whose processes of two versions would misread each other."""
    if is_stale(runtime):
        is_ours = os.getuid() in (0, os.stat(runtime).st_uid)
        remedy = "restart it: ctx up" if is_ours else "have root restart it: sudo ctx up"
        cause = "CortexFS was upgraded, and the running instance still has the old code"
        raise CtxError("ENXIO", cause, remedy)
