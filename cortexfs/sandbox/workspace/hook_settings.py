"""Take the settings that name hooks back out of a git config that an agent can write.

The file cannot be read-only, since git writes it for a new remote or a tracking branch.
"""

import os
import re
import stat
from contextlib import suppress
from pathlib import Path

from cortexfs.host import git
from cortexfs.host.files import open_folder, overwrite

_KEY = re.compile(r"core\.(?:hookspath|fsmonitor)|include(?:if\..*)?\.path|hook\..*", re.DOTALL)
_MENTION = re.compile(rb"hook|include|fsmonitor", re.IGNORECASE)
_MAX_BYTES = 1 << 20

_Setting = tuple[str, str]


class GitHookSettings:
    """Those settings of one config file, as the user last left them."""

    def __init__(self, path: str, scratch: str) -> None:
        """git edits a copy at `scratch`, since it would follow a link that the agent puts there."""
        self._path, self._scratch = path, scratch
        self._data = b""
        self._users: list[_Setting] = []

    def _git(self, *words: str) -> bytes:
        return git.query("/", "config", "--file", self._scratch, *words, seconds=2) or b""

    def _settings(self, data: bytes) -> list[_Setting]:
        Path(self._scratch).write_bytes(data)
        if not _MENTION.search(data):
            return []
        entries = (e.partition("\n") for e in os.fsdecode(self._git("--list", "-z")).split("\0"))
        return [(key, value) for key, _, value in entries if _KEY.fullmatch(key)]

    def check(self, *, is_agents_turn: bool) -> list[str]:
        """Take back what the agent has added, and return the keys."""
        folder, name = os.path.split(self._path)
        flags = os.O_NOFOLLOW | os.O_NONBLOCK
        with suppress(OSError), open_folder(None, folder) as fd:
            if not stat.S_ISREG(os.lstat(name, dir_fd=fd).st_mode):
                return []
            with open(os.open(name, os.O_RDONLY | flags, dir_fd=fd), "rb") as file:
                data = file.read(_MAX_BYTES)
            if data == self._data:
                return []
            self._data, settings = data, self._settings(data)
            if not is_agents_turn:
                self._users = settings
            if not (added := sorted({s[0] for s in settings if s not in self._users})):
                return []
            for key in added:
                self._git("--unset-all", "--", key)
            for key, value in self._users:
                if key in added:
                    self._git("--add", "--", key, value)
            self._data = Path(self._scratch).read_bytes()
            with open(os.open(name, os.O_RDWR | flags, dir_fd=fd), "r+b") as target:
                overwrite(target, self._data)
            return added
        return []
