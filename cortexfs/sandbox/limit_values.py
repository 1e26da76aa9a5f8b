"""The values of a sandbox's limits: the defaults, and what an agent's lineage makes of them.

An agent gets the lowest value in its lineage. An agent whose file lacks the key has the default.
"""

import os
from collections.abc import Mapping

import msgspec

from cortexfs.abi.controls import SANDBOX_LIMITS
from cortexfs.abi.limits import MIB
from cortexfs.abi.lines import format_size

_RAM = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
# Threads count too, and a build starts some for each processor in each of its jobs.
_PROCESSES = max(4096, 128 * (os.cpu_count() or 1))


def _rounded(size: int) -> int:
    step = 1024 * MIB if size >= 4096 * MIB else MIB
    return size // step * step


def _with_defaults(settings: Mapping[str, int]) -> dict[str, int]:
    memory = settings.get("memory", _rounded(_RAM * 3 // 4))
    # A tmpfs counts as memory, and killing a process frees none of it, so it must fill up first.
    tmp = _rounded(min(_RAM // 4, memory // 3))
    return {"memory": memory, "processes": _PROCESSES, "tmp": tmp, **settings}


def format_limit(key: str, value: int) -> str:
    """Return a limit as a line of the `limits` file."""
    return f"{key}={value if key == 'processes' else format_size(value)}"


class Limits(msgspec.Struct, frozen=True):
    """The limits `memory`, `processes` and `tmp` of one sandbox. `Limits()` has the defaults."""

    files: tuple[tuple[str, tuple[tuple[str, int], ...]], ...] = ()
    """For the agent and each ancestor, the quoted path of its `limits` file and what that sets."""

    @classmethod
    def of(cls, files: Mapping[str, Mapping[str, float]]) -> "Limits":
        """Take the sandbox's keys from parsed files, so that editing another restarts nothing."""
        return cls(
            tuple(
                (path, tuple((key, int(file[key])) for key in SANDBOX_LIMITS if key in file))
                for path, file in files.items()
            )
        )

    def _by_file(self, key: str) -> dict[str, int]:
        return {path: _with_defaults(dict(settings))[key] for path, settings in self.files}

    def __getitem__(self, key: str) -> int:
        """Return the lowest value in the lineage. A file without the key counts as the default."""
        return min(self._by_file(key).values(), default=_with_defaults({})[key])

    def is_set(self, key: str) -> bool:
        return any(key in dict(settings) for _, settings in self.files)

    def lower_than(self, earlier: "Limits") -> bool:
        if self.files == earlier.files:
            return False
        # Without a cgroup, `memory` holds only once it is set.
        newly_set = self.is_set("memory") and not earlier.is_set("memory")
        return newly_set or any(self[key] < earlier[key] for key in SANDBOX_LIMITS)

    def command_to_double(self, key: str) -> str:
        """Return a command that edits every file in the way, or "" if the sandbox has no agent."""
        wanted = 2 * self[key]
        paths = [path for path, value in self._by_file(key).items() if value < wanted]
        return "; ".join(f"echo {format_limit(key, wanted)} >> {path}" for path in paths)
