"""The sandbox's /etc: a copy of what every user may read there, less credentials and user names.

A copy takes one mount. It is also safer than masks over the real /etc, since a mask is lost when
its file is replaced, as /etc/shadow is at each change of a password. A user's sandboxes share one
copy, and each start brings it up to date.
"""

import fcntl
import marshal
import os
import shutil
import stat
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path

from cortexfs import __version__
from cortexfs.abi.patterns import lazy_pattern
from cortexfs.abi.secret_vocabulary import is_credential_name
from cortexfs.host import files
from cortexfs.host.file_versions import FileVersions, remembered
from cortexfs.sandbox import redaction
from cortexfs.sandbox.bwrap_arguments import covering
from cortexfs.sandbox.spec import HOME, Bind, File, SandboxSpec, Step

# Accounts, the machine's identity and networks, and what services are started with.
_LEFT_OUT = lazy_pattern(
    r"(passwd|group|g?shadow|sub[ug]id|sudoers|aliases|hosts|cron|environment|resolv)([-.~+].*)?"
    r"|host\.conf|nsswitch\.conf|hostname|machine-id|crontab|(fs|crypt|m)tab|exports|gitconfig"
    r"|ssh|security|systemd|default|sysconfig|NetworkManager|netplan|network|cloud|cortexfs|\..*"
)
_MAX_FILE_BYTES = 4 << 20
_USER_HOME = lazy_pattern(r"/home/[\w.-]+")

# What tells whether an entry has changed: its mode, and for all but folders its inode and ctime.
Stamp = tuple[int, int, int]


def _stamp(info: os.stat_result) -> Stamp:
    return info.st_mode, info.st_ino, info.st_ctime_ns


def _scan(top: str, below: str, versions: FileVersions) -> dict[str, Stamp]:
    found = {}
    for entry in files.entries(f"{top}/{below}"):
        if not below and _LEFT_OUT.fullmatch(entry.name):
            continue
        if not entry.is_symlink():  # A link cannot change unless its folder does.
            versions.add(entry.path)
        try:
            info, name = entry.stat(follow_symlinks=False), below + entry.name
        except OSError:
            continue
        if stat.S_ISDIR(info.st_mode):
            if info.st_mode & 0o005 == 0o005 and not is_credential_name(entry.name):
                found[name] = info.st_mode, 0, 0
                found |= _scan(top, f"{name}/", versions)
        elif info.st_mode & stat.S_IROTH and info.st_size <= _MAX_FILE_BYTES:
            found[name] = _stamp(info)
    return found


def _public_entries(top: str, versions: FileVersions) -> dict[str, Stamp]:
    """Return what every user may read, each folder before its content."""
    versions.add(top)
    return _scan(top, "", versions)


def _remove(path: str) -> None:
    with suppress(FileNotFoundError, NotADirectoryError):
        if stat.S_ISDIR(os.lstat(path).st_mode):
            shutil.rmtree(path)
        else:
            os.unlink(path)


def _copy(source: str, copy: str, mode: int) -> None:
    if stat.S_ISDIR(mode):
        os.mkdir(copy)
    elif stat.S_ISLNK(mode):
        os.symlink(_USER_HOME.sub(HOME, os.readlink(source)), copy)
    elif stat.S_ISREG(mode) and not is_credential_name(os.path.basename(source)):
        data = Path(source).read_bytes()
        only_certificates = data.startswith(b"-----BEGIN CERT") and b"PRIVATE KEY" not in data
        if b"\0" not in data and not only_certificates:
            data = os.fsencode(_USER_HOME.sub(HOME, redaction.redact(os.fsdecode(data))))
        Path(copy).write_bytes(data)
        os.chmod(copy, mode & 0o755)


def _index(folder: str) -> str:
    return f"{folder}/index-{__version__}"


def _version(folder: str) -> str:
    """Return a string that changes with the copy, or "" if there is none yet."""
    with suppress(FileNotFoundError):
        return files.stamp(os.stat(_index(folder)))
    return ""


@lru_cache(1)
def _read_index(path: str, version: object) -> dict[str, Stamp]:
    return marshal.loads(Path(path).read_bytes()) if version else {}


def update_copy(source: str, folder: str) -> str:
    """Bring the copy of `source` that is kept in `folder` up to date, and return its path."""
    os.makedirs(copy := f"{folder}/files", exist_ok=True)
    wanted = remembered(f"{folder}/source", partial(_public_entries, source))
    with open(f"{folder}/lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        index = Path(_index(folder))
        copied = _read_index(str(index), files.version(str(index)))
        if copied != wanted:
            for name in sorted(copied.keys() - wanted.keys(), reverse=True):
                _remove(f"{copy}/{name}")
            renewed: tuple[str, ...] = ()
            for name, stamp in wanted.items():
                if copied.get(name) != stamp or name.startswith(renewed):
                    if name in copied:
                        renewed += (f"{name}/",)
                    _remove(f"{copy}/{name}")
                    with suppress(FileNotFoundError, PermissionError):
                        _copy(f"{source}/{name}", f"{copy}/{name}", stamp[0])
            files.replace(str(index), marshal.dumps(wanted), durable=False)
    return copy


def _generated() -> dict[str, str]:
    uid, gid = os.getuid(), os.getgid()
    return {
        "passwd": f"agent:x:{uid}:{gid}:agent:{HOME}:/bin/bash\n"
        "nobody:x:65534:65534:nobody:/:/bin/false\n",
        "group": f"agent:x:{gid}:\nnogroup:x:65534:\n",
        "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
        "hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
        # Without this, only the first address of localhost is found.
        "host.conf": "multi on\n",
    }


def _folder(spec: SandboxSpec) -> str:
    return f"{spec.instance.private()}/etc"


def add_file(spec: SandboxSpec, name: str, text: str) -> None:
    """Show a file that all of the user's sandboxes may see. In the copy, it needs no mount.

    The copy may have another text, such as for another group id, or lie under a `mount` line.
    """
    path = f"{_folder(spec)}/files/{name}"
    if not (kept := files.read_head(path)):
        Path(path).write_text(kept := text)  # In place, since a sandbox may have a mount on it.
    if kept != text or any(line.target == "/etc" for line in spec.policy.mounts):
        spec.steps.append(File(text, f"/etc/{name}"))


def add(spec: SandboxSpec) -> None:
    folder = _folder(spec)

    def is_up_to_date() -> bool:
        update_copy("/etc", folder)
        return _version(folder) == assumed

    if spec.may_assume and (assumed := _version(folder)):
        spec.assumptions.append(is_up_to_date)
    else:
        update_copy("/etc", folder)
    spec.steps.append(Bind(f"{folder}/files", "/etc", own=True))
    for name, text in _generated().items():
        add_file(spec, name, text)
    if spec.policy.network:
        hosts = _generated()["hosts"] + files.read_head("/etc/hosts", files.MAX_BYTES)
        spec.steps.append(File(hosts, "/etc/hosts"))
        if os.path.exists("/etc/resolv.conf"):
            spec.steps.append(Bind(os.path.realpath("/etc/resolv.conf"), "/etc/resolv.conf"))


def make_mount_points(spec: SandboxSpec, steps: list[Step]) -> None:
    """Create what is mounted on in the copy, where bwrap cannot since it is read-only."""
    for number, step in enumerate(steps):
        cover = covering(steps[:number], step.target) if step.target.startswith("/etc/") else None
        if isinstance(cover, Bind) and cover.source == f"{_folder(spec)}/files":
            point = Path(cover.host_path(step.target))
            # A link in the copy leads to the host's own files.
            if not os.path.lexists(point) and point.resolve() == point:
                is_file = isinstance(step, File) or (
                    isinstance(step, Bind) and not os.path.isdir(step.source)
                )
                (point.parent if is_file else point).mkdir(parents=True, exist_ok=True)
                point.touch()
