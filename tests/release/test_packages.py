"""The package, installed and used outside the checkout. Building it needs the package index."""

import os
import shutil
import subprocess

import pytest

from harness.conda import conda_python
from harness.copies import add_packages
from harness.instance import calls
from harness.machine import CHECKOUT, USER_MANAGER, booted
from harness.tasks import Desk, shell

pytestmark = [pytest.mark.packages, pytest.mark.timeout(1200)]
TASK = calls(("shell.exec", {"cmd": "echo in a sandbox"}))
VERSIONS = ("3.11", "3.12", "3.13", "3.14")


@pytest.mark.skipif(os.getuid() != 0, reason="booting systemd needs root")
def test_the_deb_installs_works_and_keeps_the_state_when_it_is_removed():
    subprocess.run([CHECKOUT / "run", "deb"], check=True)
    with booted(with_checkout=False) as machine:
        shutil.copy(
            max(CHECKOUT.glob("dist/*.deb"), key=os.path.getmtime), machine.folder / "c.deb"
        )
        for name in ("status", "arch"):
            if os.path.exists(source := f"/var/lib/dpkg/{name}"):
                shutil.copy(source, machine.folder)
        root, alice = machine.root, machine.alice
        root.ok("""mkdir -p /var/lib/dpkg/info /var/lib/dpkg/updates; cp /lab/status /var/lib/dpkg
            echo 1 > /var/lib/dpkg/info/format
            dpkg -i /lab/c.deb; id cortexfs; systemctl enable --now cortexfs.service""")
        agent = alice.agent()
        assert alice.ok("ctx doctor >&2; /ctx/model/main hi") == "hi\n"
        assert (
            alice.ok(f"ctx agent start {agent} >&2; ctx send {agent}", input=TASK)
            == "in a sandbox\n"
        )
        assert "ctx agent undo" in alice.ok("zcat /usr/share/man/man1/ctx.1.gz")
        start = "cat > /etc/systemd/system/user.service; systemctl daemon-reload"
        root.ok(f"{start}; systemctl start user", input=USER_MANAGER)
        own = {"XDG_RUNTIME_DIR": "/run/user/1001"}
        alice.ok("ctx service install --user; ctx job add coder --every daily hi", env=own)
        timers = "systemctl --user list-timers --no-legend"
        assert "cortexfs-job" in alice.ok(timers, env=own)
        root.ok("dpkg --purge cortexfs; test ! -e /usr/lib/cortexfs; test ! -e /ctx/status")
        assert not alice.ok(f"! grep fuse.cortexfs /proc/mounts; {timers}", env=own)
        root.ok("dpkg -i /lab/c.deb; systemctl start cortexfs")
        assert alice.ok(f"ctx agent output {agent}") == "in a sandbox\n"


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheels")
    pythons = map(conda_python, VERSIONS)
    subprocess.run(["sh", "packaging/wheels.sh", folder, *pythons], cwd=CHECKOUT, check=True)
    return folder


@pytest.mark.parametrize("version", VERSIONS)
def test_the_wheels_do_the_main_job_on_each_python_from_conda_forge(fresh, wheels, version):
    venv = fresh.base / "venv"
    subprocess.run([conda_python(version), "-m", "venv", venv], check=True)
    (ours,) = wheels.glob("cortexfs-*-py3-none-manylinux*.whl")
    install = ["install", "-q", "--only-binary", ":all:", "--find-links", wheels, ours]
    subprocess.run([venv / "bin/pip", *install], check=True)
    fresh.ok("ctx down; rm -rf $CTX_STATE")
    fresh.env["PATH"] = f"{venv}/bin:/usr/bin:/bin"
    assert fresh.ok("ctx up >&2; ctx doctor >&2; $R/model/main hi") == "hi\n"
    desk = Desk(fresh)
    add_packages(fresh, desk.project)
    assert desk.ok(f"$R/agent/{desk.agent}", input=TASK) == "in a sandbox\n"
    desk.ok("ctx run --isolate -s a cp node_modules/left/index.js made; test ! -e made")
    assert desk.ok("ctx agent apply coder -s a >&2; cat made") == "left\n"
    task = desk.new(shell("echo done > task"), "--check 'test -e task'")
    desk.wait(task)
    assert desk.ok(f"ctx task take {task} >&2; cat task") == "done\n"


def test_pip_installs_a_working_copy_from_git(fresh):
    venv = fresh.base / "venv"
    subprocess.run([shutil.which("python3"), "-m", "venv", venv], check=True)
    install = ["install", "-q", "--use-pep517", "-c", CHECKOUT / "constraints.txt"]
    subprocess.run([venv / "bin/pip", *install, f"git+file://{CHECKOUT}"], check=True)
    fresh.ok("ctx down; rm -rf $CTX_STATE")
    fresh.env["PATH"] = f"{venv}/bin:/usr/bin:/bin"
    assert str(CHECKOUT) not in fresh.ok("ctx up; cat $R/agent/coder $R/bin/ctx")
    assert fresh.ok(f"$R/agent/{fresh.agent()}", input=TASK) == "in a sandbox\n"
