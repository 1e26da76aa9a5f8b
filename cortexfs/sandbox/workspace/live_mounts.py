"""Applying protections to a sandbox that is already running."""

import json
import os
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from cortexfs.abi.errors import CtxError
from cortexfs.abi.paths import within
from cortexfs.host.files import closing_fd
from cortexfs.sandbox.bwrap_arguments import covering
from cortexfs.sandbox.spec import Bind, Protection, SandboxSpec, Step
from cortexfs.sandbox.workspace import remount
from cortexfs.sandbox.workspace.masks import STAND_INS

# A source and a target in the sandbox, and whether the mount is writable.
_Request = tuple[str, str, bool]


def appearances(steps: list[Step], path: str) -> Iterator[tuple[Bind, str]]:
    """Yield each bind that shows a host path, with the place where it does."""
    for bind in dict.fromkeys(steps):
        if isinstance(bind, Bind) and not bind.own:
            target = bind.target_of(path)
            if target and covering(steps, target) == bind:
                yield bind, target


def _mount_id(path: str) -> str:
    with closing_fd(os.open(path, os.O_PATH | os.O_NOFOLLOW)) as fd:
        lines = Path(f"/proc/self/fdinfo/{fd}").read_text().splitlines()
    return next(line for line in lines if line.startswith("mnt_id"))


class LiveMounts:
    """The mounts of a running sandbox, and the process that changes them. Its owner closes it."""

    def __init__(self, pid: int, spec: SandboxSpec) -> None:
        self._pid = pid
        self._steps = spec.steps
        self._copy = spec.copy
        self._pinned: set[str] = set()
        self._process: subprocess.Popen[bytes] | None = None

    def prepare(self) -> subprocess.Popen[bytes]:
        """Start the process, so that a mask that is lost later is back without that delay."""
        self._process = self._process or subprocess.Popen(
            [sys.executable, "-IS", remount.__file__, str(self._pid)],
            env={},
            cwd="/",
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        return self._process

    def _is_exposed(self, protection: Protection, target: str) -> bool:
        inside = f"/proc/{self._pid}/root{target}"
        try:
            if protection.how == "readonly" and os.statvfs(inside).f_flag & os.ST_RDONLY:
                return False
            # An overlay's files are not the host's, so ask whether a mask is mounted there.
            if self._copy and self._copy.namespaces:
                return _mount_id(inside) == _mount_id(os.path.dirname(inside))
            return os.path.samestat(os.lstat(inside), os.lstat(protection.path))
        except (FileNotFoundError, NotADirectoryError):
            return False
        except OSError:
            return True

    def _pins(self, bind: Bind, target: str) -> Iterator[_Request]:
        """Make the folders above `target` mount points, out of sight, so that none is renamed."""
        while within(target := os.path.dirname(target), bind.target) and target != bind.target:
            if bind.writable and (folder := bind.host_path(target)) not in self._pinned:
                self._pinned.add(folder)
                yield target, f"{STAND_INS}/pins", False
                yield f"{STAND_INS}/empty", f"{STAND_INS}/pins", False

    def apply(self, protections: Iterable[Protection]) -> None:
        """Mount those of the protections that are not in place. Raises CtxError if that fails."""
        requests: list[_Request] = []
        pins: list[_Request] = []
        wanted = list(dict.fromkeys(protections))
        if wanted and self._copy:
            self._copy.refresh()  # A file that the copy does not show yet would get no mask.
        for protection in wanted:
            plain = "empty" if protection.how == "hide-folder" else "blank"
            stand_in = f"{STAND_INS}/{os.path.basename(protection.stand_in) or plain}"
            for bind, target in appearances(self._steps, protection.path):
                if self._is_exposed(protection, target):
                    source = target if protection.how == "readonly" else stand_in
                    requests.append((source, target, protection.writable and bind.writable))
                    pins += self._pins(bind, target)
        if requests:
            process = self.prepare()
            assert process.stdin and process.stdout
            with suppress(BrokenPipeError):
                process.stdin.write(json.dumps(requests + pins).encode() + b"\n")
                process.stdin.flush()
            if (answer := process.stdout.readline()) != b"\n":
                reason = answer.decode().strip() or "no answer"
                cause = f"{requests[0][1]} changed, and could not be protected again ({reason})"
                raise CtxError("EIO", cause, "repeat the call, which starts a new sandbox")

    def close(self) -> None:
        if self._process:
            with suppress(BrokenPipeError), self._process:
                self._process.kill()
