"""The shipped units under real systemd: waking, sleeping and recovery."""

import pytest

from cortexfs.abi.names import socket_key
from cortexfs.service.sockets import GUARD
from harness.instance import calls, wait_for

ECHO = calls(("shell.exec", {"cmd": "echo works"}))


def state(system, unit):
    return system.root.sh(f"systemctl is-active {unit}").stdout.strip()


def test_the_units_verify_cleanly(machine):
    names = "cortexfs*[^@].{service,socket,path} cortexfs.service cortexfs-agent@x.{service,socket}"
    script = (
        f"cd /usr/lib/systemd/system; systemd-analyze verify --man=no --recursive-errors=no {names}"
    )
    done = machine.root.sh(script)
    assert (done.returncode, done.stderr) == (0, "")


def test_any_user_can_use_it_at_once(system):
    assert (
        system.alice.ok("ctx doctor >&2; /ctx/model/main hi; env -i /ctx/agent/coder ho")
        == "hi\nho\n"
    )
    assert "already" in system.alice.ok("ctx up")
    assert "only root" in system.alice.fails(13, "ctx down")
    assert system.root.ok(f"$R/agent/{system.root.agent()} --workspace .", input=ECHO) == "works\n"


def test_a_users_new_agent_wakes_30_times_in_a_row_and_sleeps_with_no_process(system):
    bob = system.bob
    agent = bob.agent(model="debug/echo")
    unit = f"cortexfs-agent@{agent}.service"
    bob.ok(f"echo idle=0 >> $R/agent/{agent}.d/limits")
    asleep = f"until grep -q sleeping $R/agent/{agent}.d/status; do sleep .01; done"
    ping = f"""echo '{{"op":"ping"}}' | socat -t 30 - UNIX-CONNECT:$R/agent/{agent}.sock"""
    assert bob.ok(f"$R/agent/{agent} hello") == "hello\n"
    assert bob.ok(f"for i in $(seq 30); do {asleep}; {ping}; done").count("pong") == 30
    wait_for(lambda: state(system, unit) == "inactive")
    assert agent not in system.root.ok("cat /proc/[0-9]*/cmdline | tr '\\0' ' '")
    bob.ok(f"ctx agent rm {agent}")
    wait_for(lambda: state(system, f"cortexfs-agent@{agent}.socket") == "inactive")


@pytest.mark.parametrize("unit", ["cortexfs-agent@AGENT", "cortexfs-gateway", "cortexfs"])
def test_an_agent_works_again_after_a_service_is_killed(system, unit):
    alice = system.alice
    agent = alice.agent()
    unit, send = unit.replace("AGENT", agent), f"ctx send {agent}"
    assert alice.ok(send, input=ECHO) == "works\n"
    main_pid = f"systemctl show -P MainPID {unit}"
    killed = system.root.ok(main_pid)
    system.root.ok(f"kill -9 {killed}")
    wait_for(lambda: system.root.ok(main_pid) != killed)
    wait_for(lambda: state(system, "cortexfs") == "active")
    assert alice.ok(send, input=ECHO) == "works\n"
    assert alice.ok(f"ctx history {agent}").count("user: ") == 2


def sandbox_cgroups(system, agent):
    unit = system.root.ok(f"systemctl show -P ControlGroup cortexfs-agent@{agent}").strip()
    find = f"find /sys/fs/cgroup'{unit}' -name 'sandbox-*' -printf '%u %P\\n'"
    return sorted(line.partition("/")[0] for line in system.root.ok(find).splitlines())


def test_each_users_sandbox_has_a_cgroup_that_goes_with_it_even_after_a_crash(system):
    agent = system.root.agent()
    where = calls(("shell.exec", {"cmd": "grep ^0:: /proc/self/cgroup"}))
    for login in (system.root, system.alice, system.bob):
        assert login.ok(f"ctx send {agent}", input=where).startswith("0::/../sandbox-")
    everyone = ["alice cortexfs-1001", "bob cortexfs-1002", "root cortexfs-0"]
    assert sandbox_cgroups(system, agent) == everyone
    system.bob.ok(f"kill -9 $(cat $R/agent/{agent}.d/pid)")
    wait_for(lambda: system.bob.ok(f"cat $R/agent/{agent}.d/status") == "sleeping\n")
    assert system.bob.ok(f"ctx send {agent}", input=ECHO) == "works\n"
    assert sandbox_cgroups(system, agent) == everyone
    system.alice.ok(f"ctx agent start {agent}; ctx agent stop {agent}")
    assert sandbox_cgroups(system, agent) == everyone[1:]


def test_doctor_reports_the_cgroup_of_the_runtimes_and_not_its_own(system):
    found = {row["check"]: row["detail"] for row in system.alice.json("ctx doctor --json")}
    # A host that keeps the controller on cgroup v1 cannot delegate it.
    has_controller = "memory" in system.root.ok("cat /sys/fs/cgroup/cgroup.controllers")
    expected = "holds by a cgroup" if has_controller else "has a cgroup, but"
    assert expected in found["memory"]


def test_a_unit_without_delegation_gets_rlimits_and_no_cgroup(system):
    agent = system.root.agent()
    system.root.ok(f"""grep -v ^Delegate= /usr/lib/systemd/system/cortexfs-agent@.service \\
        > /etc/systemd/system/cortexfs-agent@{agent}.service; systemctl daemon-reload
        echo processes=99 >> $R/agent/{agent}.d/limits""")
    show = calls(("shell.exec", {"cmd": "grep ^0:: /proc/self/cgroup; ulimit -u"}))
    assert system.alice.ok(f"ctx send {agent}", input=show) == "0::/\n99\n"
    assert system.root.ok(f"find /sys/fs/cgroup -path '*@{agent}.service/*' -type d") == ""


def test_a_stop_leaves_nothing_and_a_users_agent_is_back_after_the_next_start(system):
    agent = system.alice.agent()
    system.alice.ok(f"ctx send {agent}", input=ECHO)
    system.root.ok("ctx down; ! grep fuse.cortexfs /proc/mounts")
    wait_for(lambda: "python" not in system.root.ok("cat /proc/[0-9]*/comm; true"))
    system.root.ok("systemctl start cortexfs")
    assert system.alice.ok(f"ctx send {agent}", input=ECHO) == "works\n"


def test_each_users_guard_runs_as_that_user_and_watches_again_after_a_restart(system):
    users, back = (
        (system.alice, system.bob),
        "until test -s .claude/settings.json; do sleep .01; done",
    )
    for user in users:
        user.ok("mkdir -m 700 .claude; echo [$UID] > .claude/settings.json; ctx guard add --auto")
        user.ok(f"rm -r .claude; {back}; ctx guard restore .claude", timeout=30)
    assert "bob" not in system.alice.ok("ctx guard log --all")
    system.root.ok("ctx down")
    wait_for(lambda: "python" not in system.root.ok("cat /proc/[0-9]*/comm; true"))
    system.root.ok("rm -r /home/*/work/.claude; systemctl start cortexfs")
    for user in users:
        found = user.ok(f"{back}; stat -c %u .claude; cat .claude/*; ctx guard rm .", timeout=30)
        assert found == f"{user.uid}\n[{user.uid}]\n"
    unit = f"cortexfs-agent@{socket_key(GUARD)}.service"
    wait_for(lambda: state(system, unit) == "inactive")
