"""Making a full copy of a workspace, with reflinks where the file system has them."""

import os
import subprocess
import tempfile
import time
from collections.abc import Callable

from cortexfs.abi.errors import CtxError
from cortexfs.checkpoints.database import FILE_CLOCK
from cortexfs.copies import changes
from cortexfs.copies.store import WorkspaceCopy

_BAR = 20
_REPORT_SECONDS = 1


class _Progress:
    """Reports a bar, about once a second. In between it reports "", which lets the caller stop."""

    def __init__(self, report: Callable[[str], None], total: int) -> None:
        self._report, self._total = report, max(total, 1)
        self._done, self._shown, self._last = 0, -1, time.monotonic()

    def advance(self) -> None:
        self._done = min(self._done + 1, self._total)
        if time.monotonic() > self._last + _REPORT_SECONDS:
            filled, self._last = _BAR * self._done // self._total, time.monotonic()
            bar = f"[{'#' * filled:-<{_BAR}}] {100 * self._done // self._total}%"
            self._report(f"copying the workspace {bar}" if filled > self._shown else "")
            self._shown = filled


def _copy_tree(source: str, target: str, progress: _Progress) -> None:
    command = ["cp", "-av", "--no-preserve=ownership", "--reflink=auto", "-T", source, target]
    variables = os.environ | {"LC_ALL": "C"}
    with tempfile.TemporaryFile() as errors:
        with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, stderr=errors) as cp:
            try:
                for _ in cp.stdout or ():
                    progress.advance()
            except BaseException:
                cp.kill()
                raise
        errors.seek(0)
        # What we cannot read, an agent could not read in the real tree either.
        harmless = (b"Permission denied\n", b"No such file or directory\n", b"not permitted\n")
        failure = next((line for line in errors if not line.endswith(harmless)), b"")
    if failure or cp.returncode not in (0, 1):
        cause = f"the workspace could not be copied: {os.fsdecode(failure).strip() or 'cp ended'}"
        raise CtxError("EIO", cause, "correct that and try again, or work without --isolate")


def make(copy: WorkspaceCopy, report: Callable[[str], None]) -> None:
    """The layer gets its name last, so a copy that was cut off is never used."""
    partial = f"{copy.folder}/partial"
    entries = subprocess.run(["find", copy.workspace, "-printf", "."], capture_output=True).stdout
    progress = _Progress(report, 2 * len(entries))
    try:
        changes.begin(copy)
        _copy_tree(copy.workspace, partial, progress)
        with changes.open_record(copy) as known:
            known.capture_full(partial, progress.advance)
            known.record.made = time.time_ns()
        # Whatever is written from now on must have a later ctime.
        while time.clock_gettime_ns(FILE_CLOCK) <= known.record.made:
            time.sleep(0.001)
    except BaseException:
        copy.clear()
        raise
    os.rename(partial, f"{copy.folder}/tree")
