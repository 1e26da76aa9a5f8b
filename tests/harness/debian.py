"""A fresh Debian root with one plain user, who may use sudo. It needs root and Debian's archive."""

import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from harness.instance import Ctx
from harness.users import User

_UID = 1000
# The root shares our network, for the package indexes and the mock provider. When its first
# process ends, so do its other processes and its mounts.
_ENTER = f"""
mount --bind "$0" "$0"; cd "$0"
mount -t proc proc proc
# A package's scripts would set the host's sysctls. bwrap needs a whole /proc somewhere.
mount --bind -o ro proc/sys proc/sys
mkdir -m 700 .whole; mkdir .whole/proc; mount -t proc proc .whole/proc
mount -t sysfs -o ro sysfs sys
mount -t tmpfs -o mode=755 run run
mount -t tmpfs -o mode=755 dev dev
for node in 'null 1 3' 'zero 1 5' 'full 1 7' 'random 1 8' 'urandom 1 9' 'tty 5 0' 'fuse 10 229'; do
  mknod -m 666 "dev/${{node%% *}}" c ${{node#* }}
done
mkdir -m 1777 dev/shm dev/pts; mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
ln -s pts/ptmx dev/ptmx; ln -s /proc/self/fd dev/fd
mkdir old; pivot_root . old; cd /; umount -l old; rmdir old
update-ca-certificates >/dev/null 2>&1
useradd --create-home --uid {_UID} --shell /bin/bash dev
echo 'dev ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/dev
echo 'APT::Get::Assume-Yes "true";' >/etc/apt/apt.conf.d/yes
echo ready; cat; true
"""


class Newcomer(Ctx):
    """The user's login shell. `disk` is where the test finds their home."""

    def __init__(self, holder, folder):
        enter = ["nsenter", f"--pid=/proc/{holder}/ns/pid_for_children", f"--target={holder}"]
        become = ["setpriv", f"--reuid={_UID}", f"--regid={_UID}", "--init-groups"]
        self.user, self.uid = User(_UID, [*enter, "--mount", *become]), _UID
        self.home = self.work = Path("/home/dev")
        self.disk = folder / "home/dev"
        self.env = {"PATH": "/usr/bin:/usr/sbin", "HOME": str(self.home), "LANG": "C.UTF-8"}

    def command(self, script, cwd=None):
        return super().command(f". /etc/profile; . ~/.profile\n{script}", cwd)


@contextmanager
def fresh_debian(release):
    with tempfile.TemporaryDirectory(prefix="cortexfs-debian-") as scratch:
        folder = Path(scratch, "root")
        packages = ["--variant=important", "--include=ca-certificates,sudo"]
        subprocess.run(["mmdebstrap", "--quiet", *packages, release, folder], check=True)
        authorities = "usr/local/share/ca-certificates"  # A proxy may stand before the indexes.
        shutil.copytree(f"/{authorities}", folder / authorities, dirs_exist_ok=True)
        shutil.copy("/etc/hosts", folder / "etc")
        alone = ["unshare", "--mount", "--pid", "--fork", "--kill-child"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([*alone, "sh", "-ec", _ENTER, folder], **pipes) as holder:
            assert holder.stdout.readline() == b"ready\n"
            yield Newcomer(holder.pid, folder)
