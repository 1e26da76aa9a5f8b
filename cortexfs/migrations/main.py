"""The entry point of the process that runs one function of a migration, for fs/migrate.py.

Its arguments are the folder to convert, `MODULE:FUNCTION` and the instance's flags. If it fails,
it writes the cause and the remedy to descriptor 3, as a line each.
"""

import os
import pkgutil
import signal
import sys
import traceback

from cortexfs.abi.errors import INTERNAL, explain
from cortexfs.abi.text import one_line
from cortexfs.host import files, linux
from cortexfs.service.instance import user_home
from cortexfs.service.lifecycle import instance_from

_ERRORS_FD = 3
_MAX_WIDTH = 500


def _end_with_children(signum: int, frame: object) -> None:
    """Leave no git behind to write beside the next attempt, even if the mount was killed."""
    os.killpg(os.getpid(), signal.SIGKILL)


def main() -> None:
    folder, function, *flags = sys.argv[1:]
    signal.signal(signal.SIGTERM, _end_with_children)
    os.set_inheritable(_ERRORS_FD, False)
    try:
        os.environ["HOME"] = user_home()  # A system unit has none.
        # A killed mount frees the state's lock a moment before its migration ends.
        with files.locked(os.path.realpath(folder)):
            pkgutil.resolve_name(function)(instance_from(flags))
        linux.sync_file_system(folder)  # The new format must not reach the disk before the data.
    except Exception as error:
        failure = explain(error)
        if failure.code == INTERNAL:
            traceback.print_exc()
        lines = (one_line(text, _MAX_WIDTH) for text in (failure.cause, failure.remedy))
        os.write(_ERRORS_FD, "\n".join(lines).encode(errors="replace"))
        sys.exit(1)


if __name__ == "__main__":
    main()
