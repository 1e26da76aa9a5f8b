"""A later release migrates the machine's state under systemd. The migration is a fake."""

from cortexfs.abi.state_format import FORMAT
from harness.machine import USER_MANAGER
from harness.next_release import FIRST, SECOND, install

STATE = "/var/lib/cortexfs"
SHORT_TIMEOUT = "[Service]\nTimeoutStartSec=8\n"


def test_the_unit_reports_a_failure_and_outlasts_its_timeout_and_migrates_as_each_user(system):
    root, alice = system.root, system.alice
    alice.ok(f"ctx send coder before; cd {STATE}/user/1001; touch fail-first; echo 10 > slow")
    install(system.folder / "next", FIRST, seen_at="/lab/next")
    root.ok(
        """ctx down; ln -sfn /lab/next /usr/lib/cortexfs
        mkdir /etc/systemd/system/cortexfs.service.d
        cat > /etc/systemd/system/cortexfs.service.d/timeout.conf; systemctl daemon-reload""",
        input=SHORT_TIMEOUT,
    )
    shown = root.ok("! systemctl start cortexfs; systemctl show -p StatusText,NRestarts cortexfs")
    assert "the widget is damaged; remove the widget; then run `systemctl start" in shown
    assert "NRestarts=0" in shown
    assert root.ok(f"cat {STATE}/format") == f"{FORMAT}\n"
    root.ok(f"rm {STATE}/user/1001/fail-first; systemctl start cortexfs")
    assert root.ok(f"cat {STATE}/format") == f"{FORMAT + 1}\n"
    assert root.ok(f"cat {STATE}/user/1001/calls") == "first 1001 /home/alice down\n" * 2
    assert root.ok(f"cat {STATE}/calls") == "whole 0 /root down\n" * 2
    assert alice.ok("ctx agent output coder") == "before\n"


def test_up_says_why_the_migration_of_a_users_unit_failed(machine):
    root, alice = machine.root, machine.alice
    install(machine.folder / "own", seen_at="/lab/own")
    root.ok(
        """systemctl stop cortexfs; cat > /etc/systemd/system/user.service
        systemctl daemon-reload; systemctl start user""",
        input=USER_MANAGER,
    )
    alice.env |= {"XDG_RUNTIME_DIR": "/run/user/1001", "PATH": "/lab/own/bin:/usr/bin"}
    flag = "~/.local/share/cortexfs/user/1001/fail-second"
    alice.ok(f"ctx service install --user; ctx down; touch {flag}")
    install(machine.folder / "own", SECOND, seen_at="/lab/own")
    assert "the widget is damaged; remove the widget; then run `ctx up`" in alice.fails(2, "ctx up")
    assert alice.ok(f"rm {flag}; ctx up >&2; ctx send coder after") == "after\n"
