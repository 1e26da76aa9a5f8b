"""Render the shipped systemd units, and keep one socket unit running for each object."""

import importlib.util
import os
import pwd
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import cortexfs
from cortexfs.abi.errors import CtxError
from cortexfs.abi.patterns import lazy_pattern
from cortexfs.service import sockets
from cortexfs.service.instance import SYSTEM, Instance, user_home

MOUNT = "cortexfs.service"
ALWAYS_ACTIVE = (MOUNT, "cortexfs-gateway.socket", "cortexfs-sockets.path")
SYSTEM_FOLDER = "/etc/systemd/system"
_PACKAGED_PYTHON = "/usr/lib/cortexfs/bin/python"
_STARTED_MODULE = r"(?m)^Exec\w+=.* -m ((?:cortexfs|ctxtool)(?:\.\w+)*)(?!\S)"
# A user's systemd manager cannot apply these settings, and would fail the unit.
_SYSTEM_ONLY = lazy_pattern(r"^# System only:\n(?:.+\n)*\n?", re.MULTILINE)


def user_folder() -> str:
    return f"{os.environ.get('XDG_CONFIG_HOME') or f'{user_home()}/.config'}/systemd/user"


def _is_installed_in(folder: str, instance: Instance) -> bool:
    with suppress(OSError):
        return f"CTX_STATE={instance.state} " in Path(folder, MOUNT).read_text()
    return False


def runs_for_user(instance: Instance) -> bool:
    """Whether `ctx service install --user` put this instance under a running manager."""
    return _is_installed_in(user_folder(), instance) and has_user_manager()


def _module_exists(name: str) -> bool:
    try:
        return importlib.util.find_spec(name) is not None
    except ModuleNotFoundError:
        return False


def missing_modules(instance: Instance) -> dict[str, str]:
    """Return each installed unit that starts a module which this version lacks, with the module.

    An upgrade with pip does not rewrite the units that `ctx service install` wrote.
    """
    folder = SYSTEM_FOLDER if instance.shared else user_folder()
    missing: dict[str, str] = {}
    if not _is_installed_in(folder, instance):
        return missing
    for unit in sorted(Path(folder).glob("cortexfs*.service")):
        with suppress(OSError):
            for module in re.findall(_STARTED_MODULE, unit.read_text(errors="replace")):
                if not _module_exists(module):
                    missing[str(unit)] = module
    return missing


def _systemctl(words: list[str], remedy: str, *, check: bool) -> str:
    program = shutil.which("systemctl")
    if not program:
        raise CtxError("ENXIO", "this machine has no systemd", "use `ctx up` instead")
    environment = {"XDG_RUNTIME_DIR": f"/run/user/{os.getuid()}"} | dict(os.environ)
    command = [program, "--no-ask-password", *words]
    result = subprocess.run(command, capture_output=True, text=True, env=environment)
    if check and result.returncode:
        reason = result.stderr.strip().partition("\n")[0]
        raise CtxError("ENXIO", f"systemctl {words[1]} failed: {reason}", remedy)
    return result.stdout


def systemctl(instance: Instance, *words: str, check: bool = True) -> str:
    """Run systemctl for the instance's manager, and return its output."""
    scope = "--system" if instance.shared else "--user"
    return _systemctl([scope, *words], f"see: {instance.log}", check=check)


def restart_mount(instance: Instance) -> None:
    """Start the mount anew and wait for it. If the mount says why it failed, raise that."""
    try:
        systemctl(instance, "restart", MOUNT)
    except CtxError:
        shown = systemctl(instance, "show", "--property=StatusText,StatusErrno", MOUNT, check=False)
        fields = dict(line.partition("=")[::2] for line in shown.splitlines())
        if fields.get("StatusErrno", "0") != "0" and fields.get("StatusText"):
            raise CtxError("EINVAL", fields["StatusText"]) from None
        raise


def user_systemctl(*words: str, check: bool = True) -> str:
    """Run systemctl for this user's manager, and return its output."""
    return _systemctl(["--user", *words], "see: journalctl --user", check=check)


def has_user_manager() -> bool:
    is_installed = shutil.which("systemctl")
    return bool(is_installed and user_systemctl("show", "--property=Version", check=False))


def start_enabled_timers() -> None:
    """Start this user's timers again, which stop while CortexFS is not installed."""
    enabled = Path(user_folder(), "timers.target.wants").glob("cortexfs*.timer")
    if (names := [timer.name for timer in enabled]) and shutil.which("systemctl"):
        user_systemctl("start", "--no-block", *names, check=False)


def is_lingering() -> bool:
    """Whether the user's units go on running while they are logged out."""
    with suppress(KeyError):
        return os.path.exists(f"/var/lib/systemd/linger/{pwd.getpwuid(os.getuid()).pw_name}")
    return False


def _check_unit_path(path: str) -> str:
    if not re.fullmatch(r"[\w/.@+,:=-]+", path):
        raise CtxError("EINVAL", f"a unit file cannot hold the path {path!r}", "use a plainer one")
    return path


def render_units(instance: Instance) -> dict[str, str]:
    """Return the text of each unit by name, with the paths of this instance and this Python."""
    paths = dict(zip(SYSTEM[:3], map(str, instance[:3]), strict=True))
    paths[_PACKAGED_PYTHON] = sys.executable
    known = re.compile(rf"(?<![\w/])({'|'.join(map(re.escape, paths))})(?![\w-])")
    units = {}
    for file in sorted(Path(cortexfs.__path__[0], "units").glob("cortexfs*")):
        text = known.sub(lambda match: _check_unit_path(paths[match[0]]), file.read_text())
        if not instance.shared:
            text = _SYSTEM_ONLY.sub("", text).replace(" --shared", "").replace("=0666", "=0600")
            text = text.replace("multi-user.target", "default.target")
        if not (instance.shared and file.name.startswith("cortexfs-memory")):
            units[file.name] = text
    return units


def hold_sockets(instance: Instance) -> None:
    """Start the socket unit of each object, and stop the units of removed objects."""
    # Remove the marker first, so that the path unit runs us again after any later change.
    Path(instance.runtime, sockets.CHANGED).unlink(missing_ok=True)
    wanted = sockets.read_wanted(instance).keys()
    held = {name.removesuffix(".sock") for name in os.listdir(f"{instance.runtime}/agent")}
    if removed := held - wanted:
        kinds = ("socket", "service")
        units = [f"cortexfs-agent@{key}.{kind}" for key in removed for kind in kinds]
        systemctl(instance, "stop", "--no-block", *units, check=False)
    if wanted:
        systemctl(instance, "start", *(f"cortexfs-agent@{key}.socket" for key in wanted))
