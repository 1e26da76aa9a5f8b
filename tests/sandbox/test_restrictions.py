"""A machine on which only bwrap may make a namespace, and the remedies where not even it may."""

import os
import shlex
import subprocess
import sys

import pytest

from cortexfs.host import containers
from cortexfs.sandbox import restrictions
from harness.copies import add_packages
from harness.instance import running
from harness.tasks import Desk, shell
from harness.users import User, unprivileged

# A seccomp filter that refuses unshare(CLONE_NEWNS). bwrap gets its mount namespace from clone.
# Root sets it, since a user would have to give up the privilege that fusermount3 needs.
FILTER = """
import ctypes, os, struct, sys
unshare = {"x86_64": 272, "aarch64": 97}[os.uname().machine]
load, if_equal, if_bits, give, allow, refuse = 0x20, 0x15, 0x45, 0x06, 0x7FFF0000, 0x50001
code = [(load, 0, 0, 0), (if_equal, 0, 3, unshare), (load, 0, 0, 16), (if_bits, 0, 1, 0x20000)]
code += [(give, 0, 0, refuse), (give, 0, 0, allow)]
packed = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *row) for row in code))
program = struct.pack("HP", len(code), ctypes.addressof(packed))
assert ctypes.CDLL(None).prctl(22, ctypes.c_ulong(2), program) == 0
os.execvp(sys.argv[1], sys.argv[1:])
"""


@pytest.fixture(scope="module")
def restricted():
    if os.getuid() != 0:
        pytest.skip("setting the filter needs root")
    with unprivileged() as user:
        at = user.prefix.index("setpriv")
        prefix = [*user.prefix[:at], sys.executable, "-ISc", FILTER, *user.prefix[at:]]
        with running(User(user.uid, prefix)) as ctx:
            ctx.ok("! unshare -Urm true; mkdir -p ~/.cache/uv; echo mine > ~/.cache/uv/entry")
            yield ctx


def test_an_agent_keeps_a_cache_of_its_own_and_the_users_is_unchanged(restricted):
    agent = restricted.agent()
    restricted.ok(f"$R/agent/{agent}", input=shell("echo its > $UV_CACHE_DIR/entry"))
    restricted.ok(f"ctx run --agent {agent} true; ctx run sh -c 'touch $UV_CACHE_DIR/x made'")
    assert restricted.ok("ls made ~/.cache/uv; cat ~/.cache/uv/entry").split()[-2:] == [
        "entry",
        "mine",
    ]
    assert restricted.ok("cat $CTX_STATE/user/*/cache/*/*/*/uv-*/upper/entry") == "its\n"


def test_copies_and_tasks_have_the_large_ignored_folders_and_the_masks(restricted):
    desk = Desk(restricted)
    add_packages(restricted, desk.project)
    desk.ok("echo TOKEN=hunter2hunter2 > .env; echo .env >> .git/info/exclude")
    desk.ok("ctx run --isolate -s a cp node_modules/left/index.js made; test ! -e made")
    assert desk.ok("ctx agent apply coder -s a >&2; cat made") == "left\n"
    work = shell("cat node_modules/left/index.js .env > done; echo x > node_modules/left/index.js")
    task = desk.new(work, "--check 'grep left done && test -e node_modules/many/1001'", attempts=2)
    assert desk.wait(task)["check"] == "passed"
    taken = desk.ok(f"ctx task take {task}-1 >&2; cat done")
    assert taken.startswith("left\n") and "hunter2" not in taken
    assert desk.ok("cat node_modules/left/index.js") == "left\n"


def test_a_noexec_mount_is_never_shown_without_noexec(restricted):
    agent, folder = restricted.agent(), restricted.folder()
    restricted.ok(f"printf '{folder}\\t/data\\tro\\tnoexec\\n' >> $R/agent/{agent}.d/mount")
    assert "did not start" in restricted.fails(69, f"ctx run --agent {agent} true")


def test_doctor_passes_and_says_what_is_slower(restricted):
    found = {row["check"]: row["detail"] for row in restricted.json("ctx doctor --json")}
    assert "only bwrap may make a namespace" in found["copy"]
    assert not restricted.ok("find $CTX_STATE -path '*/copies/*_doctor*'")


def remedy_for(stderr, monkeypatch, *, apparmor=False, container=False):
    monkeypatch.setattr(restrictions, "apparmor_restricts", lambda: apparmor)
    monkeypatch.setattr(containers, "is_container", lambda: container)
    return restrictions.remedy_for(stderr)


def test_the_command_for_ubuntu_loads_the_shipped_profile(monkeypatch, tmp_path):
    remedy = remedy_for("bwrap: setting up uid map: Permission denied", monkeypatch, apparmor=True)
    script = shlex.split(remedy.partition("sudo ")[2])[2].replace("/etc/apparmor.d", str(tmp_path))
    shown = subprocess.check_output(["sh", "-c", script.replace("apparmor_parser -r", "cat")])
    assert b"profile cortexfs-bwrap /usr/bin/bwrap" in shown


@pytest.mark.parametrize(
    ("stderr", "on_a_host"),
    [
        ("bwrap: No permissions to create a new namespace, likely because", "max_user_namespaces"),
        ("bwrap: Creating new namespace failed: Operation not permitted", "max_user_namespaces"),
        ("bwrap: Can't mount proc on /newroot/proc: Operation not permitted", "part of /proc"),
    ],
)
def test_a_container_is_given_its_options(stderr, on_a_host, monkeypatch):
    assert "systempaths=unconfined" in remedy_for(stderr, monkeypatch, container=True)
    remedy = remedy_for(stderr, monkeypatch)
    assert on_a_host in remedy and "container" not in remedy
