"""Where the system's programs are."""

import shutil

from cortexfs.abi.errors import CtxError

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def find_bwrap() -> str:
    if program := shutil.which("bwrap", path=SYSTEM_PATH) or shutil.which("bwrap"):
        return program
    raise CtxError(
        "ENXIO", "bwrap is not installed, and no tool runs without it", "install bubblewrap"
    )
