"""The three directories of an instance, and how a command finds the running instance.

Every command imports this module first, so it may import only modules that load quickly.
"""

import errno
import json
import os
import pwd
import re
import stat
from collections import namedtuple
from contextlib import suppress

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.names import fnv1a, socket_key
from cortexfs.abi.paths import within
from cortexfs.host import files
from cortexfs.service import installation

FSTYPE = "fuse.cortexfs"
FLAGS = ("shared", "separate", "managed")
_VARIABLES = ("CTX_ROOT", "CTX_STATE", "CTX_RUNTIME")


# A `NamedTuple` would load `typing`, without which `ctx run` starts.
_Fields = namedtuple(
    "_Fields", "root state runtime shared separate managed", defaults=(False, False, False)
)


class Instance(_Fields):
    """One CortexFS installation: its mountpoint, persistent state and runtime directory.

    It is an immutable value. Commands get it from `locate` or `require`, and services from their
    environment and flags.
    """

    __slots__ = ()

    root: str
    state: str
    runtime: str
    shared: bool
    """Whether it serves every user of the machine."""
    separate: bool
    """Whether all three directories were named. A command that names none must not find it."""
    managed: bool
    """Whether systemd runs it."""

    def flags(self) -> list[str]:
        """Return the arguments that give a service the fields that `environment` lacks."""
        return [f"--{flag}" for flag in FLAGS if getattr(self, flag)]

    def environment(self) -> dict[str, str]:
        return dict(zip(_VARIABLES, self[:3], strict=True))

    def home(self, uid: int | None = None) -> str:
        return f"{self.root}/home/{os.getuid() if uid is None else uid}"

    def tool_folders(self) -> tuple[str, str]:
        """Return the machine's folder of tools, and then this user's own."""
        return f"{self.root}/tool", f"{self.home()}/tool"

    def private(self, uid: int | None = None) -> str:
        """Return the folder of a user's persistent files that the mount does not show."""
        folder = f"{self.state}/user/{os.getuid() if uid is None else uid}"
        if uid is None and not os.path.isdir(folder):
            os.path.isdir(self.home())  # The mount creates both at the first lookup of the home.
        return folder

    def status_folder(self, uid: int | None = None) -> str:
        """Return the folder in which a user's processes publish their status."""
        return f"{self.runtime}/{os.getuid() if uid is None else uid}"

    def socket(self, path: str) -> str:
        """Return the real socket path of the object at `path` below the root."""
        return f"{self.runtime}/agent/{socket_key(path)}.sock"

    @property
    def gateway(self) -> str:
        return f"{self.runtime}/gateway.sock"

    @property
    def log(self) -> str:
        """The services' log: a file, or under systemd the command that shows it."""
        if self.managed:
            return f"journalctl {'' if self.shared else '--user '}-u 'cortexfs*'"
        return f"{self.runtime}/log"

    @property
    def debug_flag(self) -> str:
        """The file whose presence makes the running services log debug lines."""
        return f"{self.runtime}/debug"

    def health(self) -> str:
        """Return `ready`, `down`, or `dead` for a mount whose process is gone."""
        if self.root not in mounted():
            return "down"
        try:
            os.statvfs(self.root)  # The kernel never caches this, so it reaches the mount.
        except OSError as error:
            if error.errno in (errno.ENOTCONN, errno.ECONNABORTED):
                return "dead"
            raise
        return "ready"

    def check(self) -> None:
        """Refuse nested directories, which would make the mount access itself."""
        if "\n" in self.root + self.runtime:  # The relay reads these paths as lines.
            raise invalid("CTX_ROOT or CTX_RUNTIME has a newline in it", "use a plainer path")
        for name, path in (("CTX_STATE", self.state), ("CTX_RUNTIME", self.runtime)):
            if within(path, self.root) or within(self.root, path):
                cause = f"{name} ({path}) and CTX_ROOT ({self.root}) lie one inside the other"
                raise invalid(cause, "give each a directory of its own")

    def make_runtime(self) -> None:
        """Create the runtime directory, and refuse one that another user owns."""
        os.makedirs(self.runtime, 0o700, exist_ok=True)
        found = os.lstat(self.runtime)
        if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid():
            cause = f"{self.runtime} is not a directory of yours"
            raise CtxError("EACCES", cause, "set CTX_RUNTIME to one that is")
        os.chmod(self.runtime, 0o755 if self.shared else 0o700)
        os.makedirs(f"{self.runtime}/agent", exist_ok=True)
        os.chmod(f"{self.runtime}/agent", 0o755)

    def publish(self) -> None:
        """Write this instance to its runtime directory, where `running` finds it."""
        data = json.dumps(self._asdict()).encode()
        files.replace(f"{self.runtime}/instance", data, durable=False, mode=0o644)
        if self.managed:  # A supervisor outlasts a restart of the mount, so it records its own.
            installation.record(self.runtime)

    @property
    def source(self) -> str:
        """The name in the mount table. It gives the runtime directory even of a dead mount."""
        raw = os.fsencode(self.runtime)
        return re.sub(rb"[^\w/.-]", lambda match: b"%%%02x" % match[0][0], raw).decode()


SYSTEM = Instance("/ctx", "/var/lib/cortexfs", "/run/cortexfs", shared=True, managed=True)


def _unescaped(field: bytes, mark: bytes, digits: int, base: int) -> str:
    """Decode a field in which `mark` and so many digits stand for a byte."""
    first, *others = field.split(mark)
    with suppress(ValueError):  # Anyone can mount something under our name.
        field = first + b"".join(bytes([int(p[:digits], base)]) + p[digits:] for p in others)
    return os.fsdecode(field)


def mounted() -> dict[str, tuple[str, int]]:
    """Return the runtime directory and the owner of every CortexFS mount, by its root."""
    found = {}
    with open("/proc/self/mountinfo", "rb") as table:
        for row in table:
            left, _, right = row.partition(b" - ")
            if right.startswith(FSTYPE.encode() + b" "):
                _, source, options = right.split()
                owner = options.partition(b"user_id=")[2].partition(b",")[0]
                root = _unescaped(left.split()[4], b"\\", 3, 8)
                found[root] = _unescaped(source, b"%", 2, 16), int(owner or 0)
    return found


def running(mounts: dict[str, tuple[str, int]] | None = None) -> list[Instance]:
    """Return the instances that this user may use, the user's own first, among those mounted."""
    found, mounts = [], mounts or mounted()
    for root, (runtime, owner) in sorted(mounts.items(), key=lambda m: m[1][1] != os.getuid()):
        if owner not in (os.getuid(), 0):
            continue  # Any user can mount something under our name that points anywhere.
        try:
            with open(f"{runtime}/instance", "rb") as file:
                instance = Instance(**json.load(file))
        except (OSError, ValueError, TypeError):
            continue
        if instance.root == root and (owner == os.getuid() or instance.shared):
            found.append(instance)
    return found


def user_home() -> str:
    try:
        return os.environ.get("HOME") or pwd.getpwuid(os.getuid()).pw_dir
    except KeyError:
        raise invalid("this user has no home directory", "set HOME") from None


def user_state() -> str:
    """Return the folder for the user's files that belong to no instance."""
    return f"{os.environ.get('XDG_STATE_HOME') or f'{user_home()}/.local/state'}/cortexfs"


def _resolved(path: str) -> str:
    """Return the real path, without entering a last component that may be a dead mount."""
    path = os.path.abspath(path)
    candidate = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
    return candidate if candidate in mounted() else os.path.realpath(candidate)


def _env_path(variable: str) -> str:
    if not (path := os.environ.get(variable)):
        return ""
    return _resolved(path) if variable == "CTX_ROOT" else os.path.realpath(path)


def _default_root(runtime: str) -> str:
    holder = mounted().get("/ctx")
    if holder:
        usable = holder == (runtime, os.getuid())
    else:
        usable = os.getuid() == 0 or os.access("/ctx", os.W_OK)
    return "/ctx" if usable else _resolved(f"{user_home()}/ctx")


def _default_runtime(state: str) -> str:
    name = f"cortexfs-{os.getuid()}-{fnv1a(state)[:8]}"
    base = os.environ.get("XDG_RUNTIME_DIR", "")
    # The name itself is not resolved: in /tmp, another user could have made it a link.
    return f"{os.path.realpath(base if os.access(base, os.W_OK) else '/tmp')}/{name}"


def own_instance() -> Instance:
    """Return the instance that `ctx up` would start for this user, whether or not it runs."""
    root, state, runtime = named = [_env_path(name) for name in _VARIABLES]
    if not state:
        data = os.environ.get("XDG_DATA_HOME") or f"{user_home()}/.local/share"
        state = _resolved(f"{data}/cortexfs")
    runtime = runtime or _default_runtime(state)
    return Instance(root or _default_root(runtime), state, runtime, separate=all(named))


def locate() -> Instance:
    """Return the running instance that the environment selects, or else `own_instance()`."""
    named = [(index, path) for index, path in enumerate(map(_env_path, _VARIABLES)) if path]
    matches = [found for found in running() if all(found[i] == path for i, path in named)]
    if named and matches:
        return matches[0]
    own = own_instance()
    # Cron has no XDG variables, so without them any default instance of this home will do.
    guess = "XDG_DATA_HOME" not in os.environ
    for match in sorted(matches, key=lambda match: (match.state != own.state, match.shared)):
        at_home = "HOME" not in os.environ or within(match.state, os.path.realpath(user_home()))
        is_default = match.state == own.state or match.shared or (guess and at_home)
        if is_default and not match.separate:
            return match
    return own


def require() -> Instance:
    """Return the running instance, or raise an error that says how to start it."""
    instance = locate()
    if (health := instance.health()) != "ready":
        cause = "has lost its mount" if health == "dead" else "is not running"
        raise CtxError("ENOTCONN", f"CortexFS {cause} at {instance.root}", "start it with: ctx up")
    installation.require_current(instance.runtime)
    return instance
