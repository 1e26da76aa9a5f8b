"""Where the system's programs are."""

from cortexfs.abi.errors import CtxError

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def find_program(name: str) -> str | None:
    """Return the system's program of that name, or else the one on our PATH."""
    import shutil  # It loads three compressors.

    return shutil.which(name, path=SYSTEM_PATH) or shutil.which(name)


def find_bwrap() -> str:
    if program := find_program("bwrap"):
        return program
    raise CtxError(
        "ENXIO", "bwrap is not installed, and no tool runs without it", "install bubblewrap"
    )
