"""Disable the settings that name hooks or commands in a git config that an agent can write.

The file cannot be read-only, since git writes it for a new remote or a tracking branch. The user
may have made such a setting during a call, so it is kept under `proposed.KEY`, which git ignores.
"""

import os
import re
import stat
from contextlib import suppress
from pathlib import Path

from cortexfs.abi.patterns import lazy_pattern
from cortexfs.host import git
from cortexfs.host.files import open_folder, overwrite

_KEY = lazy_pattern(
    r"(?!proposed\.)(?:"
    r"core\.(?:hookspath|fsmonitor|pager|editor|askpass|gitproxy)|include(?:if\..*)?\.path"
    r"|(?:hook|alias|pager|lfs\.customtransfer|lfs\.extension)\..*|.*(?:cmd|command|hook)"
    r"|filter\..*\.(?:clean|smudge|process)|diff\.(?:external|.*\.textconv)|merge\..*\.driver"
    r"|(?:difftool|mergetool|browser|man)\..*\.path|credential\.(?:.*\.)?helper"
    r"|gpg\.(?:.*\.)?program|remote\..*\.(?:uploadpack|receivepack|vcs)|submodule\..*\.update"
    r"|protocol\.(?:ext\.)?allow|sendemail\.(?:.*\.)?smtpserver|sequence\.editor"
    r"|interactive\.difffilter|init\.templatedir|imap\.tunnel|instaweb\.httpd"
    r")",
    re.DOTALL,
)
_HARMLESS = lazy_pattern(
    r"alias\.[\w-]+=[a-z][a-z-]*|submodule\.[^=]*\.update=[a-z]+"
    r"|(?:core\.(?:pager|editor)|sequence\.editor|pager\.[\w-]+)=(?:|true|false|cat)"
    r"|filter\.lfs\.\w+=git-lfs (?:clean|smudge|filter-process)(?: --skip)?(?: -- %f)?"
)
# A config of only such lines, as `git init` and `git clone` write it, spares a run of git.
_PLAIN_LINE = lazy_pattern(
    rb'\s*(?:\[(?:core|user|(?:remote|branch) "[\w./-]+")\]|(?:repositoryformatversion|filemode'
    rb"|bare|logallrefupdates|worktree|name|email|url|fetch|remote|merge) = .*|)"
)
_MAX_BYTES = 1 << 20
# Each takes two runs of git.
_MAX_DISABLED = 100

_Setting = tuple[str, str]


class GitHookSettings:
    """Those settings of one config file, as the user last left them."""

    def __init__(self, path: str, scratch: str) -> None:
        """git edits a copy at `scratch`, since it would follow a link that the agent puts there."""
        self._path, self._scratch = path, scratch
        self._data = b""
        self._users: list[_Setting] = []
        self._users_shape = ""

    def _git(self, *words: str) -> bytes | None:
        return git.query("/", "config", "--file", self._scratch, *words)

    def _settings(self, data: bytes) -> list[_Setting] | None:
        """Returns None if git fails, as it does on a file that is half written."""
        Path(self._scratch).write_bytes(data)
        if all(map(_PLAIN_LINE.fullmatch, data.split(b"\n"))):
            return []
        if (listed := self._git("--list", "-z")) is None:
            return None
        entries = (entry.partition("\n") for entry in os.fsdecode(listed).split("\0"))
        return [
            (key, value)
            for key, _, value in entries
            if _KEY.fullmatch(key) and not _HARMLESS.fullmatch(f"{key}={value}")
        ]

    def _disable(self, added: list[_Setting]) -> bytes | None:
        """Return the file without those settings, or None if any is left."""
        if len(added) > _MAX_DISABLED:
            return None
        keys = {key for key, _ in added}
        for key in keys:
            self._git("--unset-all", "--", key)
        for key, value in self._users:
            if key in keys:
                self._git("--add", "--", key, value)
        for key, value in added:
            self._git("--add", "--", f"proposed.{key}", value)
        left = self._settings(data := Path(self._scratch).read_bytes())
        return data if left is not None and set(left) <= set(self._users) else None

    def evades_check(self, *, is_agents_turn: bool) -> bool:
        """Whether the agent has made it a link, or too large, so that git reads what we do not."""
        shape = ""
        with suppress(OSError):
            is_large = os.lstat(self._path).st_size > _MAX_BYTES
            shape = "\0large" if is_large else os.readlink(self._path)
        if not is_agents_turn:
            self._users_shape = shape
        return shape not in ("", self._users_shape)

    def check(self, *, is_agents_turn: bool) -> list[str] | None:
        """Disable what the agent has added, and return the keys, or None if that has failed."""
        folder, name = os.path.split(self._path)
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        with suppress(OSError), open_folder(None, folder) as fd:
            if not stat.S_ISREG(mode := os.lstat(name, dir_fd=fd).st_mode):
                return []
            with open(os.open(name, flags, dir_fd=fd), "rb") as file:
                data = file.read(_MAX_BYTES)
                if data == self._data or (settings := self._settings(data)) is None:
                    return []
                if not is_agents_turn:
                    self._users = settings
                if not (added := [setting for setting in settings if setting not in self._users]):
                    self._data = data
                    return []
                if (disabled := self._disable(added)) is None:
                    return None
                self._data = disabled
                if not mode & stat.S_IWUSR:
                    os.fchmod(file.fileno(), stat.S_IMODE(mode) | stat.S_IWUSR)
                # By now the name may be that of a newer version, which the next check will see.
                with open(f"/proc/self/fd/{file.fileno()}", "r+b") as target:
                    overwrite(target, self._data)
            return sorted({key for key, _ in added})
        return []
