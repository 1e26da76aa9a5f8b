"""The user's system and global git settings, as one generated file without credentials.

What becomes of each kind of setting:

- identity, aliases, `autocrlf`, `safe.directory`, filters such as LFS, and most others: They are
  unchanged.
- The user's ignore and attributes files, `commit.template`: They are copied.
- `core.hooksPath`, `init.templateDir`: The folder is shown read-only.
- A URL, as in `insteadOf`: Its user, password and token are removed.
- Credential helpers, `extraHeader`, cookies, client keys, proxies, settings named like a token:
  They are left out.
- signing: It is left out, so commits are unsigned. If the repository's own config asks for it, the
  commit fails with a note.

A file outside the workspace that the repository's own config names is not shown. Neither is one
that the user's global config names through a file or link that the agent can write.
"""

import os
import re
from collections.abc import Iterable, Iterator
from functools import cached_property

from cortexfs.abi.paths import within
from cortexfs.abi.patterns import lazy_pattern
from cortexfs.abi.secret_vocabulary import holds_token, without_login
from cortexfs.host.files import read_head
from cortexfs.sandbox.spec import Bind, SandboxSpec, fits_at_own_path
from cortexfs.sandbox.workspace import credentials, git_listing
from cortexfs.service.instance import user_home
from cortexfs.tools.protocol import LIVE_FILES

# The sandbox's folder of generated files, and two of the files in it.
GIT_FILES = f"{LIVE_FILES}/git"
REPOSITORIES = "repositories"
TRACE = "trace"

Setting = tuple[str, str]

_VARIABLES = ("XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_NOSYSTEM")
# These lead to a credential, a signing key, a proxy, or a program that waits or stays.
_DROPPED = lazy_pattern(
    r"(credential|gpg|sendemail|imap|include|includeif|trace2|pager|maintenance)\..*"
    r"|.*\.(\w*proxy\w*|cookiefile|savecookies|ssl(key|cert|ca)\w*|gpgsign|forcesignannotated)"
    r"|user\.signingkey|core\.(askpass|editor|pager|fsmonitor)|sequence\.editor"
)
# The files that these name are copied. git has a default for the first two.
_COPIED = {
    "core.excludesfile": "ignore",
    "core.attributesfile": "attributes",
    "commit.template": "",
    "diff.orderfile": "",
    "mailmap.file": "",
    "blame.ignorerevsfile": "",
}
# The folders that these name are shown at their own path.
_SHOWN = ("core.hookspath", "init.templatedir")
_IDENTITY = ("user.name", "user.email")
_MAX_LINKS = 40


def _quote(text: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text).replace("\n", "\\n") + '"'


def config_text(settings: Iterable[Setting]) -> str:
    """Return the settings in the syntax of a git config file."""
    text = ""
    for key, value in settings:
        section, *middle, name = key.split(".")
        subsection = f" {_quote('.'.join(middle))}" if middle else ""
        text += f"[{section}{subsection}]\n\t{name} = {_quote(value)}\n"
    return text


def _resolve(path: str, writable: list[str]) -> str:
    """Return a real path, or "" if it leads through a link that the agent could have made."""
    real, pending, links = "/", path.split("/"), 0
    while pending:
        step = os.path.normpath(os.path.join(real, pending.pop(0)))
        if not os.path.islink(step):
            real = step
        elif (links := links + 1) > _MAX_LINKS or any(within(real, w) for w in writable):
            return ""
        else:
            text = os.readlink(step)
            real, pending = "/" if text.startswith("/") else real, text.split("/") + pending
    return real


class GitSettings:
    """Reads the user's settings on the host, and writes the files that git reads in a sandbox."""

    def __init__(self, spec: SandboxSpec, writable: list[str]) -> None:
        """`writable` are the host folders that the agent can write."""
        self.folder = f"{spec.live_files}/git"
        given = spec.session.variables
        self._home = given.get("HOME", user_home())
        self.variables = {"HOME": self._home} | {n: given[n] for n in _VARIABLES if n in given}
        """The caller's variables that tell git where its settings are."""
        self._spec = spec
        self._writable = writable
        self._texts: dict[str, str] = {}
        self._written: dict[str, str] = {}
        os.mkdir(self.folder)

    def write(self, name: str, text: str) -> str:
        """Write one of the generated files, and return its path in the sandbox."""
        if self._written.get(name) != text:
            path = f"{self.folder}/{name}"
            # git reads a file only once another names it, so a new one needs no rename.
            with open(f"{path}.new" if name in self._written else path, "wb") as file:
                file.write(os.fsencode(text))
            if file.name != path:
                os.rename(file.name, path)
            self._written[name] = text
        return f"{GIT_FILES}/{name}"

    def file_text(self, key: str) -> str:
        """Return the content of the user's file that a setting such as core.excludesfile names."""
        return self._texts.get(key, "")

    def _is_users(self, path: str) -> bool:
        real = _resolve(path, self._writable)
        return bool(real) and not any(within(real, folder) for folder in self._writable)

    @cached_property
    def listing(self) -> bytes:
        """The settings that apply in the workspace, as `git.settings` lists them."""
        return git_listing.listing(self._spec.workspace or "/", self.variables)

    def _entries(self) -> Iterator[tuple[str, str, Setting]]:
        """Yield each of those settings, after its scope and its file."""
        fields = os.fsdecode(self.listing).split("\0")
        for scope, origin, entry in zip(fields[::3], fields[1::3], fields[2::3], strict=False):
            key, has_value, value = entry.partition("\n")
            yield scope, origin.removeprefix("file:"), (key, value if has_value else "true")

    def _read(self) -> Iterator[Setting]:
        """Yield the system and global settings, less what an agent could use to read the host.

        A user's config may lie in the workspace, or include a file that does. Such a file may name
        no path, and the files that it includes are left out: they could be any of the host's.
        """
        users_files: set[str] = set()
        agents_file = ""
        for scope, path, (key, value) in self._entries():
            if scope not in ("system", "global"):
                if key in _IDENTITY:  # The repository may include it from a file that is not shown.
                    yield key, value
            elif path in users_files or (not agents_file and self._is_users(path)):
                users_files.add(path)
                agents_file = ""
                yield key, value
            else:
                agents_file = agents_file or path
                is_readable = path == agents_file and _resolve(path, self._writable)
                if is_readable and key not in (*_COPIED, *_SHOWN):
                    yield key, value

    def _copy(self, key: str, path: str) -> str:
        real = _resolve(path, self._writable)
        self._texts[key] = read_head(real, 1 << 20) if real else ""
        return self.write(key, self._texts[key]) if self._texts[key] else os.devnull

    def _show(self, path: str) -> str:
        real = _resolve(path, self._writable)
        is_own = os.path.isdir(real) and self._is_users(real) and not within(self._home, real)
        if is_own and fits_at_own_path(real):
            self._spec.steps.append(Bind(real, real))
        return real or path

    def for_sandbox(self) -> Iterator[Setting]:
        """Yield the user's settings for the sandbox, and provide the files that they name."""
        own = self.variables.get("XDG_CONFIG_HOME") or f"{self._home}/.config"
        defaults = [(key, f"{own}/git/{name}") for key, name in _COPIED.items() if name]
        for key, value in (*defaults, *self._read()):
            line = f"{key.rpartition('.')[2]} = {value}"
            if _DROPPED.fullmatch(key) or credentials.is_git_credential(line):
                continue
            if key in (*_COPIED, *_SHOWN, "safe.directory") and value.startswith("~/"):
                value = self._home + value[1:]
            if key in _COPIED and value.startswith("/"):
                value = self._copy(key, value)
            elif key in _SHOWN and value.startswith("/"):
                value = self._show(value)
            key, value = without_login(key), without_login(value)
            if not holds_token(value):
                yield key, value
