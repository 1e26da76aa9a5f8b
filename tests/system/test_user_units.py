from harness.instance import calls, wait_for
from harness.machine import USER_MANAGER

# An agent leaves so many files to the indexer.
MANY_NOTES = """notes=$R/home/$UID/memory/common/note; mkdir -p $notes
for n in $(seq 400); do echo "A zeppelin, number $n." > $notes/$n.md; done; ctx send coder hi"""


def test_a_user_installs_units_of_their_own_and_cron_finds_the_instance(machine):
    alice = machine.alice
    start = "cat > /etc/systemd/system/user.service; systemctl daemon-reload; systemctl start user"
    machine.root.ok(start, input=USER_MANAGER)
    alice.env |= {"XDG_RUNTIME_DIR": "/run/user/1001", "R": "/home/alice/ctx"}
    alice.ok("ctx up; ctx send coder before")
    assert "loginctl enable-linger" in alice.ok("ctx service install --user")
    agent = alice.agent()
    alice.ok(f"echo idle=0 >> $R/agent/{agent}.d/limits")
    task = calls(("shell.exec", {"cmd": "id -u; grep -o /sandbox- /proc/self/cgroup"}))
    assert alice.ok(f"env -i /usr/bin/ctx send {agent}", input=task) == "1001\n/sandbox-\n"
    unit = f"systemctl --user is-active cortexfs-agent@{agent}.service"
    wait_for(lambda: alice.sh(unit).stdout == "inactive\n")
    assert alice.ok("ctx agent output coder") == "before\n"
    alice.ok("""systemctl --user enable --now cortexfs-memory.timer
        systemctl --user start cortexfs-memory.service; echo rules > rules; ctx guard add rules""")
    assert "before" in alice.ok("ctx memory search before --all-projects")
    alice.ok(MANY_NOTES)
    wait_for(lambda: not alice.sh("grep -rq zeppelin ~/.local --include=index.db").returncode)
    job = alice.ok("ctx job add coder --every '*:*:0/2' '50% of $HOME'").strip()
    wait_for(lambda: alice.json("ctx job ls --state done --json"))
    first = alice.json("ctx job ls --state done --json")[0]
    assert (first["repeats"], first["result"]) == (job, "50% of $HOME")
    assert "is not a schedule" in alice.fails(2, "ctx job add coder --every never hi")
    alice.ok(f"ctx job cancel {job}; ! systemctl --user list-timers --all | grep cortexfs-job")
    alice.ok("ctx down; test ! -e $R/status; rm rules; ctx up; systemctl --user is-active cortexfs")
    wait_for(lambda: alice.sh("cat rules").stdout == "rules\n")
    alice.ok(
        "ctx service uninstall --user; test ! -e $R/status; ! ls ~/.config/systemd/user/cortexfs*"
    )
    for delegate, ending in (("yes", "/cortexfs-1001/services\n"), ("no", ".service\n")):
        # This machine has no login session from which to start a scope, so a service stands in.
        options = f"-p Type=forking -p Delegate={delegate}"
        alice.ok(f"systemd-run -q --user {options} ctx up; $R/agent/coder hi")
        where = alice.ok("grep ^0:: /proc/$(cat $R/agent/coder.d/pid)/cgroup; ctx down >&2")
        assert where.endswith(ending)
