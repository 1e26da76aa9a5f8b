"""Boot a throwaway machine with real systemd, root, and the users alice and bob. It needs root."""

import ctypes
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import cortexfs
from harness.instance import Ctx, wait_for
from harness.provider import Provider
from harness.users import User

CHECKOUT = Path(cortexfs.__path__[0]).parent
_NEW_NETWORK = 0x40000000
# A unit that runs alice's own systemd, as a login would.
USER_MANAGER = """[Service]
Type=notify
User=alice
Delegate=yes
RuntimeDirectory=user/1001
Environment=XDG_RUNTIME_DIR=/run/user/1001
ExecStart=/usr/lib/systemd/systemd --user --log-target=console
"""


class Login(Ctx):
    """A user's shell on the machine. Its paths, such as `root`, are those inside the machine."""

    def __init__(self, pid, name, uid):
        become = ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--init-groups"]
        self.user, self.uid = User(uid, ["nsenter", f"--target={pid}", "--all", *become]), uid
        self.home = Path("/home", name) if uid else Path("/root")
        self.work, self.root = self.home / "work" if uid else Path("/tmp"), Path("/ctx")
        self.own_home = self.root / f"home/{uid}"
        self.env = {"PATH": "/usr/bin:/usr/sbin", "HOME": str(self.home), "R": "/ctx"}


class Machine:
    def __init__(self, folder, pid):
        self.folder, self.pid = folder, pid
        users = (("root", 0), ("alice", 1001), ("bob", 1002))
        self.root, self.alice, self.bob = (Login(pid, *user) for user in users)

    def provider(self, **options):
        """Run a mock provider on the machine's own loopback."""

        def inside():
            with open(f"/proc/{self.pid}/ns/net") as namespace:
                assert ctypes.CDLL(None).setns(namespace.fileno(), _NEW_NETWORK) == 0
            return Provider(**options)

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(inside).result()

    def install_checkout(self):
        """Put this checkout where the package would, so that the shipped units run unchanged."""
        self.root.ok(f"""rm -rf /usr/lib/cortexfs; ln -s {sys.prefix} /usr/lib/cortexfs
            ln -sf /usr/lib/cortexfs/bin/ctx /usr/lib/cortexfs/bin/tsh /usr/bin
            cp {CHECKOUT}/systemd/cortexfs* /usr/lib/systemd/system; systemctl daemon-reload""")

    def log(self):
        return "".join((self.folder / name).read_text() for name in ("console.log", "services.log"))


@contextmanager
def booted(with_checkout=True):
    folder = Path(tempfile.mkdtemp(prefix="cortexfs-machine-"))
    folder.chmod(0o755)
    (folder / "units").mkdir()
    ours = {CHECKOUT, Path(sys.prefix), Path(sys.base_prefix)}
    shown = sorted(path for path in ours if with_checkout and not path.is_relative_to("/usr"))
    script = Path(__file__).with_name("boot-systemd.sh")
    with subprocess.Popen(["sh", script, folder, *shown]) as boot:
        try:
            pid_file = folder / "pid"
            pid = wait_for(lambda: boot.poll() or (pid_file.exists() and pid_file.read_text()))
            assert boot.returncode is None, "systemd did not boot"
            wait_for(lambda: os.path.exists(f"/proc/{int(pid)}/root/run/systemd/private"))
            machine = Machine(folder, int(pid))
            yield machine
            assert "Traceback" not in machine.log(), machine.log()
        finally:
            boot.terminate()
    shutil.rmtree(folder)
