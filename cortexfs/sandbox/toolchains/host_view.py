"""The host folders that a sandbox shows for the caller's tools, and the mounts that show them.

Three rules hold for whatever is added here. A path that leads through a folder that the agent can
write is not followed. A broad folder, such as the home, is never shown. Files that hold
credentials are left out.

A broad folder is never shown: the user's home, `~/.local` and `~/.config` (also where a link or an
`XDG_` variable puts them), `/opt`, a folder that contains one of these or the workspace, or a
visible folder of the user's home that holds repositories. If the folder above a `bin` is broad,
only its `lib`, `lib64`, `libexec` and `include` are shown. Files that hold credentials, such as
`~/.cargo/credentials.toml`, are left out. The agent's `hide` file applies too: a repository, such
as a project whose `bin` is on the user's `PATH`, is searched like a workspace.
"""

import os
from collections.abc import Iterable, Iterator

from cortexfs.abi.paths import within
from cortexfs.abi.secret_vocabulary import is_credential_name
from cortexfs.host.files import entries
from cortexfs.sandbox import redaction
from cortexfs.sandbox.spec import Bind, Step, Symlink, Tmpfs, fits_at_own_path

SYSTEM_FOLDERS = ("/usr", "/bin", "/sbin", "/lib")
_ALWAYS_SHOWN = tuple(f"{top}/" for top in (*SYSTEM_FOLDERS, "/lib32", "/lib64", "/libx32", "/etc"))
_NEVER_SHOWN = ("/proc/", "/sys/", "/dev/", "/run/user/")
_BROAD = ("/var/lib", "/var/tmp", "/var/cache", "/var/log")
_BROAD_IN_HOME = (
    *(".local", ".local/share", ".local/state", ".config", ".cache", ".var", "snap"),
    *("Desktop", "Documents", "Downloads"),
)
# Where an installation keeps its settings. Only these and its top are searched for credentials.
_SETTINGS_FOLDERS = ("etc", "conf", "config", ".config", ".git")
_MAX_LINKS = 40
_MAX_SCRATCH_ENTRIES = 12


# The arguments of a `HostView`.
ViewBounds = tuple[str, tuple[str, ...], tuple[str, ...]]


def is_system(path: str) -> bool:
    return f"{path}/".startswith(_ALWAYS_SHOWN)


class HostView:
    """Collects the host paths to show, each read-only and at its own path.

    `writable` are the real paths of the folders that the agent can write, or could in another run.
    `broad` are the folders that the caller uses in place of those such as ~/.config.
    """

    def __init__(self, home: str, writable: Iterable[str] = (), broad: Iterable[str] = ()) -> None:
        self.bounds: ViewBounds = home, (writable := tuple(writable)), (broad := tuple(broad))
        self.home = os.path.realpath(home)
        self.shown: set[str] = set()
        self.scratch: set[str] = set()
        """Folders in which tools may create files, such as locks, that end with the sandbox."""
        self._writable = tuple(folder.rstrip("/") + "/" for folder in writable)
        self.links: dict[str, str] = {}
        self._link_texts: dict[str, str] = {}
        in_home = (f"{self.home}/{name}" for name in _BROAD_IN_HOME)
        # These are often links, to another disk or into a repository of dotfiles.
        self._broad = set(map(os.path.realpath, (*_BROAD, *in_home, *broad)))

    def is_writable(self, path: str) -> bool:
        return f"{path}/".startswith(self._writable)

    def is_visible(self, path: str) -> bool:
        """Whether a real path is the system's, or is in a folder that has been shown."""
        while path and path not in self.shown and not is_system(path):
            path = path.rpartition("/")[0]
        return bool(path)

    def _link_text(self, path: str) -> str:
        if path not in self._link_texts:
            try:
                self._link_texts[path] = os.readlink(path)
            except OSError:
                self._link_texts[path] = ""
        return self._link_texts[path]

    def trace(self, path: str) -> tuple[str, dict[str, str]]:
        """Return the real path of `path`, and the links on the way. Each link is read only once."""
        real, links, pending = "", {}, path.split("/")[::-1]
        followed = 0
        while pending and followed < _MAX_LINKS:
            if (name := pending.pop()) == "..":
                real = real.rpartition("/")[0]
            elif name in ("", "."):
                continue
            elif text := self._link_text(f"{real}/{name}"):
                links[f"{real}/{name}"] = text
                followed += 1
                real = "" if text.startswith("/") else real
                pending += text.split("/")[::-1]
            else:
                real += f"/{name}"
        return ("" if pending else real or "/"), links

    def keep_links(self, links: dict[str, str]) -> None:
        """Make these links in the sandbox too. A link leads only to what is shown anyway."""
        self.links |= {link: text for link, text in links.items() if not self.is_writable(link)}

    def resolve(self, path: str) -> str:
        """Return the real path, or "" if it is missing or the agent could have chosen it."""
        if not (path.startswith("/") and os.path.exists(path)):
            return ""
        real, links = self.trace(path)
        if not real or any(map(self.is_writable, (real, *links))):
            return ""
        self.keep_links(links)
        return real

    def is_broad(self, folder: str) -> bool:
        """Whether a folder holds more than one tool's files, such as the user's own."""
        if folder.count("/") < 2 or any(within(wide, folder) for wide in (self.home, *self._broad)):
            return True
        if os.path.dirname(folder) == "/home" or any(within(w, folder) for w in self._writable):
            return True
        is_own = within(folder, self.home) and "/." not in folder.removeprefix(self.home)
        return is_own and any(os.path.exists(f"{entry.path}/.git") for entry in entries(folder))

    def may_show(self, real: str) -> bool:
        if not real or self.is_writable(real) or f"{real}/".startswith(_NEVER_SHOWN):
            return False
        in_home = real.removeprefix(self.home).split("/")[:2] if within(real, self.home) else ()
        return fits_at_own_path(real) and not any(map(is_credential_name, in_home))

    def show(self, real: str) -> bool:
        """Show a file or folder unless a rule forbids it, and return whether it is visible."""
        if self.is_visible(real):
            return True
        allowed = self.may_show(real) and (os.path.isfile(real) or not self.is_broad(real))
        if allowed := allowed and os.access(real, os.R_OK):
            self.shown.add(real)
        return allowed

    def show_parts(self, folder: str, names: Iterable[str]) -> None:
        """Show some entries of a folder. One that is a link is not followed."""
        for path in (f"{folder.rstrip('/')}/{name}" for name in names):
            if text := self._link_text(path):
                self.keep_links({path: text})
            else:
                self.show(path)

    def outermost(self) -> list[str]:
        """Return the shown paths that are in no other."""
        return sorted(path for path in self.shown if not self.is_visible(os.path.dirname(path)))

    def _steps_for(self, path: str, is_top: bool = True) -> Iterator[Step]:
        """Bind `path`, or else its entries one by one, so that some can be left out.

        That is safer than a mask, which is lost when a tool replaces the file under it.
        """
        listed = entries(path)
        # A tool's folder in the home is where a credential appears when the user logs in.
        is_tool_home = path.rpartition("/.")[0] == self.home and "/" not in path.rpartition("/.")[2]
        is_scratch = path in self.scratch or (
            is_tool_home and 0 < len(listed) <= _MAX_SCRATCH_ENTRIES
        )
        is_code = os.path.basename(path) in ("bin", "lib", "node_modules", "store")
        kept = [entry for entry in listed if is_code or not redaction.is_credential_file(entry)]
        parts: list[Step] = []
        whole = len(kept) == len(listed) and not is_scratch
        for entry in kept:
            if entry.is_symlink():
                parts.append(Symlink(self._link_text(entry.path), entry.path))
            elif is_top and entry.name in _SETTINGS_FOLDERS:
                parts += (inner := list(self._steps_for(entry.path, is_top=False)))
                whole &= inner == [Bind(entry.path, entry.path)]
            elif entry.is_dir() or entry.is_file():
                parts.append(Bind(entry.path, entry.path))
            else:
                whole = False  # A socket gives whatever it serves.
        yield from [Bind(path, path)] if whole else [Tmpfs(path, is_scratch), *parts]

    def steps(self) -> list[Step]:
        """Return the mounts and links, outermost first."""
        folders = {*self.outermost(), *filter(self.is_visible, self.scratch)}
        steps = [step for path in sorted(folders) for step in self._steps_for(path)]
        steps += [Tmpfs(path) for path in sorted(self.scratch - folders)]
        for link, text in self.links.items():
            if not self.is_visible(link) and fits_at_own_path(link):
                steps.append(Symlink(text, link))
        return sorted(steps, key=lambda step: step.target.count("/"))
