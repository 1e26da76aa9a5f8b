"""Upgrading and removing an installation that systemd runs."""

import sys
import sysconfig

from harness.instance import SLEEP, calls, sleeping, wait_for
from harness.machine import CHECKOUT, USER_MANAGER

# Alice's own copy of our code, which notices its removal at once.
OWN_INSTALLATION = f"""{sys.executable} -m venv --without-pip ~/own; cd ~/own/lib/*/site-packages
cp -RL {CHECKOUT}/{{cortexfs,ctxtool,tsh}} .; echo {sysconfig.get_path("purelib")} > libraries.pth
echo "import sys; 'cortexfs.fs.main' in sys.orig_argv and \
exec('from cortexfs.service import removal; removal.POLL_SECONDS = 0.05')" > quick.pth"""


def test_a_users_units_keep_the_umask_and_stop_when_the_code_is_uninstalled(machine):
    alice, ctx = machine.alice, "~/own/bin/python -I -m ctxtool"
    start = "cat > /etc/systemd/system/user.service; systemctl daemon-reload; systemctl start user"
    machine.root.ok(start, input=USER_MANAGER + "UMask=0002\n")
    machine.root.ok("mkdir -p /var/lib/systemd/linger; touch /var/lib/systemd/linger/alice")
    env = {"XDG_RUNTIME_DIR": "/run/user/1001"}
    alice.ok(OWN_INSTALLATION)
    assert "logout" not in alice.ok(f"{ctx} service install --user", env=env)
    task = calls(("shell.exec", {"cmd": "umask"}))
    assert alice.ok("~/ctx/agent/coder --model debug/tool", input=task, env=env) == "0022\n"
    alice.ok(f"{ctx} job add coder --every daily hi; touch ~/own/lib/*/*/cortexfs/__*.py", env=env)
    assert "restarted after an upgrade" in alice.ok(f"{ctx} up; {ctx} status", env=env)
    active = "systemctl --user list-units --plain --no-legend 'cortexfs*' --state=active"
    assert ".timer" in alice.ok(active, env=env)
    assert "Traceback" not in machine.log()
    alice.ok("mv ~/own ~/removed")  # `rm -r` would race with a service that writes bytecode.
    wait_for(lambda: alice.sh("grep fuse.cortexfs /proc/mounts").returncode)
    wait_for(lambda: not alice.ok(f"{active},activating,deactivating", env=env))
    machine.root.ok(": > /lab/services.log")  # A service that was just starting lost its modules.


def test_only_root_replaces_a_stale_instance_and_its_callers_are_told(system):
    with system.bob.popen(f"ctx run sh -c '{SLEEP}'") as command:
        wait_for(sleeping)
        system.root.ok("rm /run/cortexfs/installation")
        for refused in ("ctx up", "ctx ls", "/ctx/model/main hi"):
            assert "have root restart it" in system.alice.fails(69, refused)
        assert "restarted" in system.root.ok("ctx up")
        assert "CortexFS was restarted after an upgrade" in command.communicate()[1]
    assert system.alice.ok("/ctx/model/main hi") == "hi\n"
