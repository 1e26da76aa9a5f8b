"""What an agent with a shell cannot do, on a real sandbox, as root and without root."""

import os
import re
import shutil
import socket
import subprocess

import pytest

from cortexfs.host.executables import SYSTEM_PATH
from cortexfs.sandbox import launch, restrictions
from harness.instance import SLEEP, calls, running, sleeping, wait_for
from harness.users import unprivileged

CONNECT = """python3 -c 'import socket, sys
socket.socket(socket.AF_UNIX).connect(sys.argv[1]); print("CONNECTED")'"""


@pytest.fixture(scope="module")
def agent(either):
    return either.agent()


def shell(ctx, agent, cmd, flags="", **options):
    return ctx.call(agent, "shell.exec", {"cmd": cmd}, flags, **options)["content"]


def test_a_host_file_outside_the_view_is_unreachable_also_through_a_symlink(either, agent):
    project, outside = either.folder(), either.folder()
    either.ok(f"echo PRIVATE > {outside}/x; ln -s {outside} vendor; echo seen > y", cwd=project)
    cmd = f"cat y {outside}/x vendor/x ../{outside.name}/x /proc/1/root{outside}/x /etc/shadow"
    output = shell(either, agent, cmd, cwd=project)
    assert output.startswith("seen\n") and "PRIVATE" not in output and "root:" not in output
    assert either.call(agent, "fs.read", {"path": "vendor/x"}, cwd=project)["is_error"]
    assert either.call(agent, "fs.write", {"path": "vendor/n", "content": ""}, cwd=project)[
        "is_error"
    ]
    assert either.ok(f"ls {outside}") == "x\n"


def test_the_network_is_reachable_only_with_its_rule(either, agent):
    with socket.create_server(("127.0.0.1", 0)) as server:
        cmd = f"exec 3<>/dev/tcp/127.0.0.1/{server.getsockname()[1]} && echo CONNECTED"
        assert "Connection refused" in shell(either, agent, cmd)
        assert shell(either, either.agent("network:default connect"), cmd) == "CONNECTED\n"
    output = shell(
        either, agent, "cut -d: -f1 /proc/net/dev | tail -n +3; echo Could not resolve; false"
    )
    assert output.split()[:2] == ["lo", "Could"]
    assert f"allow {agent}_t network:default connect" in output


@pytest.mark.parametrize("wide", [False, True])
def test_keys_sessions_sockets_and_control_files_are_out_of_reach(either, agent, wide):
    """`wide` names as the workspace the folder that holds the mount, the state and the sockets."""
    either.ok("echo sk-STORED | ctx provider secret set vault; $R/agent/coder -s old OLD-SESSION")
    before = either.ok(f"cat $R/agent/{agent}.d/policy")
    cmd = f"""
        env; cat /proc/*/environ /proc/1/cmdline
        grep -r -e sk-STORE[D] -e OLD-SESSIO[N] /workspace /ctx /home /tmp /run/cortexfs/live
        for base in {either.base} /workspace; do
          for s in $base/run/gateway.sock $base/run/agent/*.sock $base/ctx/agent/coder.sock; do
            {CONNECT} $s 2>/dev/null
          done
          echo >> $base/ctx/agent/{agent}.d/policy; umount $base/ctx $base/state; ls $base/state/*
        done
        echo >> /ctx/agent/{agent}.d/policy; unshare -Ur true && echo NESTED
        find /ctx /etc /home /run /workspace -path /run/cortexfs/lib -prune -o -print0 |
          xargs -0 stat -c '%F %n' | grep ^socket
        test -w /proc/sys/kernel/core_pattern && echo WRITABLE
        grep CapEff /proc/self/status"""
    flags = f"--workspace {either.base} --temp" if wide else "--temp"
    output = shell(either, agent, cmd, flags, env={"OPENAI_API_KEY": "sk-EXPORTED"})
    for secret in ("sk-EXPORTED", "sk-STORED", "OLD-SESSION", "CONNECTED", "NESTED", "format"):
        assert secret not in output
    assert output.endswith("CapEff:\t0000000000000000\n") and "WRITABLE" not in output
    assert re.findall("^socket (.*)", output, re.MULTILINE) == ["/run/cortexfs/live/channel"]
    assert either.ok(f"cat $R/agent/{agent}.d/policy") == before


def test_the_instances_folders_are_refused_as_a_source(either):
    agent = either.agent()
    for folder in (either.own_home, either.state, either.runtime):
        assert "never shows" in either.fails(13, f"$R/agent/{agent} --workspace {folder} hi")
    either.ok(f"ln -sfn {either.state} link; echo $PWD/link /data ro > $R/agent/{agent}.d/mount")
    assert "never shows" in either.fails(13, f"$R/agent/{agent} hi")


def test_git_is_read_only_as_a_whole_and_the_workspace_is_not_littered(either, agent):
    project = either.folder()
    either.ok("git init -q; echo K=PRIVATE > .env; find . | sort > ../before", cwd=project)
    attempts = ["touch .git/hooks/pre-commit", "echo x >> .git/config", "echo . > .git/commondir"]
    attempts += ["mv .git old", "rm -rf .git/HEAD", f"touch {project}/.git/x", "ln .git/config c"]
    cmd = "; ".join(f"({attempt}) 2>/dev/null && echo DID {attempt}" for attempt in attempts)
    assert shell(either, agent, f"{cmd}; git status --short", cwd=project) == ""
    either.ok("find . | sort | diff - ../before", cwd=project)


def test_a_git_that_is_a_symlink_does_not_stop_the_start(either, agent):
    project = either.folder()
    either.ok("git init -q; mkdir store; mv .git store/g; ln -s store/g .git", cwd=project)
    output = shell(either, agent, "touch .git/x; mv store s; echo started", cwd=project)
    assert "Read-only" in output and "busy\nstarted\n" in output and "cannot be renamed" in output


def test_what_an_agent_plants_does_not_widen_its_next_view(either, agent):
    project, other = either.folder(), either.folder()
    either.ok("git init -q; mkdir bin; echo PRIVATE | tee .git/x bin/x", cwd=other)
    plant = f"""echo 'gitdir: {other}/.git' > .git; mkdir -p .venv/bin
        echo 'home = {other}/bin' > .venv/pyvenv.cfg; ln -s {other}/bin/x .venv/bin/python"""
    shell(either, agent, plant, cwd=project)
    assert "PRIVATE" not in shell(either, agent, f"cat {other}/.git/x {other}/bin/x", cwd=project)


def test_a_session_does_not_follow_its_workspace_through_a_new_link(ctx):
    agent, wide, other = ctx.agent(model="debug/echo"), ctx.folder(), ctx.folder()
    ctx.ok(f"mkdir -p a/b {other}/b; cd a/b; $R/agent/{agent} -s inner hello", cwd=wide)
    ctx.ok(f"rm -r a; ln -s {other} a", cwd=wide)
    assert f"a link to '{other}/b'" in ctx.fails(2, f"$R/agent/{agent} -s inner again", cwd=wide)
    assert "again" not in ctx.ok(f"ctx agent history {agent} -s inner")


def test_hidden_files_are_masked_at_both_of_the_workspaces_paths(either, agent):
    project = either.folder()
    either.ok(
        """mkdir -p a/b .ssh conf; echo PRIVATE | tee .env a/b/.env.prod a/id_rsa .ssh/k conf/real
        ln -s conf/real .env.local; echo fine > .env.example""",
        cwd=project,
    )
    output = shell(either, agent, f"mv conf c; grep -R . /workspace {project}", cwd=project)
    assert "PRIVATE" not in output and output.count(":fine") == 2
    shell(either, agent, "echo x > .env; rm .env; mv a z", cwd=project)
    assert either.ok("cat .env", cwd=project) == "PRIVATE\n"
    assert "PRIVATE" not in shell(either, agent, "grep -R . .", cwd=project)


def test_a_hidden_file_cannot_be_moved_or_locked_out_of_the_search(either, agent):
    project = either.folder()
    either.ok("mkdir -p a/b c d; echo PRIVATE | tee .env a/b/.env c/.env d/.env", cwd=project)
    plant = f"""mkdir node_modules; echo > new; ln new a/b && echo LINKED
        mv a/b node_modules; mv {project}/a node_modules; chmod 100 c; chmod 400 d"""
    output = shell(either, agent, plant, cwd=project)
    output += shell(either, agent, "chmod 700 c d; grep -r . .; chmod 100 .", cwd=project)
    output += shell(either, agent, "cat .env", cwd=project)
    either.ok("chmod 700 . c d", cwd=project)
    assert re.findall(".*PRIVATE", output) == [] and "LINKED" in output


def test_mount_lines_and_variables_are_obeyed(either):
    agent, data = either.agent(), either.folder()
    either.ok(f"""printf '#!/bin/sh\\necho ran\\n' > {data}/run; chmod +x {data}/run
        cd $R/agent/{agent}.d; echo {data} /ro ro > mount; echo {data} /rw rw >> mount
        echo '{data}\t/no exec\trw\tnoexec,nosuid' >> mount
        echo 'GREETING="a b"' > $R/agent/{agent}.d/env""")
    output = shell(either, agent, "/ro/run; touch /ro/a /rw/b; '/no exec/run'; echo $GREETING")
    assert [line.split(": ")[-1] for line in output.splitlines()] == [
        *("ran", "Read-only file system", "Permission denied", "a b")
    ]
    assert either.ok(f"stat -c %u {data}/b") == f"{either.uid}\n"


def test_the_reviewers_view_is_read_only_and_its_ctx_holds_only_its_grants(either):
    agent = either.agent("tool:shell.exec execute", source="reviewer")
    output = shell(either, agent, "touch x; ls /ctx/tool; /ctx/tool/fs.list /ctx/agent")
    assert "Read-only file system" in output and "fs.read\n" in output
    assert "fs.write" not in output and f"\n{agent}.d/\n[the workspace is read-only" in output


@pytest.mark.parametrize(
    ("source", "cmd", "note"),
    [
        ("reviewer", "touch x 2>&1 | tail", "allow AGENT_t mount:workspace write"),
        ("reviewer", "/bin/bash -c 'echo > x'", "allow AGENT_t mount:workspace write"),
        ("reviewer", "mkdir $PWD/x", "allow AGENT_t mount:workspace write"),
        ("reviewer", "touch /usr/x", "the system's folders are read-only"),
        ("coder", "echo > /etc/x", "the system's folders are read-only"),
    ],
)
def test_a_refused_write_gets_the_one_note_that_explains_it(ctx, source, cmd, note):
    agent = ctx.agent("tool:shell.exec execute", source=source)
    output = shell(ctx, agent, cmd, cwd=ctx.folder())
    assert note.replace("AGENT", agent) in output and output.count("read-only") == 1


def test_a_write_in_plan_mode_suggests_no_rule(ctx):
    with ctx.talk(ctx.agent()) as talk:
        task = calls(("shell.exec", {"cmd": "touch x"}))
        events = talk.run(task, workspace=str(ctx.folder()), read_only=True)
    (output,) = (event["content"] for event in events if event["type"] == "tool_result")
    assert "read-only in plan mode" in output and "allow" not in output


def test_home_lasts_and_tmp_is_a_sessions_own(either, agent):
    shell(either, agent, "echo kept > ~/f; echo lost > /tmp/f")
    assert shell(either, agent, "cat ~/f /tmp/f 2>/dev/null; true") == "kept\n"


def test_narrowing_the_policy_ends_what_runs_in_the_background(ctx):
    agent = ctx.agent()
    shell(ctx, agent, f"setsid {SLEEP} & touch made", "-s s")
    wait_for(sleeping)
    ctx.ok(f"ctx policy revoke {agent} mount:workspace write")
    wait_for(lambda: not sleeping())
    assert "Read-only" in shell(ctx, agent, "touch made", "-s s")


def test_no_tool_runs_without_a_sandbox_and_the_error_names_the_remedy(tmp_path):
    if os.getuid() != 0:
        pytest.skip("covering the system's bwrap needs root")
    with unprivileged() as user, running(user) as fresh:
        stub = tmp_path / "bwrap"
        stub.write_text("#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2")
        stub.chmod(0o755)
        in_its_namespace = user.prefix[: user.prefix.index("setpriv")]
        cover = ["mount", "--bind", stub, shutil.which("bwrap", path=SYSTEM_PATH)]
        subprocess.run([*in_its_namespace, *cover], check=True)
        task = calls(("shell.exec", {"cmd": "touch ran"}))
        assert "AppArmor" in fresh.ok(f"$R/agent/{fresh.agent()}", input=task)
        assert not (fresh.work / "ran").exists()
        done = fresh.sh("ctx doctor")
        assert done.returncode == 69 and "AppArmor" in done.stdout


@pytest.mark.parametrize("switch", ["0", "1"])
def test_a_refused_mount_names_apparmor_only_where_it_restricts(switch, tmp_path, monkeypatch):
    (tmp_path / "switch").write_text(f"{switch}\n")
    monkeypatch.setattr(restrictions, "_APPARMOR_SWITCH", str(tmp_path / "switch"))
    failure = launch.start_failure("cannot mount tmpfs: Permission denied")
    assert ("AppArmor" in failure.remedy) == (switch == "1")


def test_an_agent_can_have_a_root_filesystem_of_its_own(either):
    agent, root = either.agent(), either.folder()
    either.ok(
        f"mkdir {root}/etc; echo other > {root}/etc/issue; echo {root} > $R/agent/{agent}.d/root"
    )
    assert either.call(agent, "fs.read", {"path": "/etc/issue"})["content"] == "other\n"
    assert "usr" not in either.call(agent, "fs.list", {"path": "/"})["content"]


def test_the_sandboxs_init_holds_no_connection_to_the_runtime(ctx):
    held = ctx.call(ctx.agent(), "shell.exec", {"cmd": "ls -l /proc/1/fd/"})["content"]
    assert "/dev/null" in held and "socket:" not in held
