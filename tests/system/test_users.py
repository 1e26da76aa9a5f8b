"""What keeps the users of one machine apart."""

import json
import threading
from pathlib import Path

import pytest

from harness import odd_server
from harness.instance import calls, wait_for
from harness.provider import Say

KEY = "sk-THE-MACHINES-KEY"


def shell(login, agent, cmd, flags="", **options):
    return login.call(agent, "shell.exec", {"cmd": cmd}, flags, **options)["content"]


def frames(login, agent, **frame):
    script = f"socat -t 30 - UNIX-CONNECT:$R/agent/{agent}.sock"
    return list(map(json.loads, login.ok(script, input=json.dumps(frame)).splitlines()))


@pytest.fixture
def paid(system):
    with system.provider(key=KEY) as server:
        yield server.add_to(system.root)


def test_an_agent_runs_as_whoever_calls_with_the_session_in_that_home(system):
    agent = system.root.agent()
    for login in (system.alice, system.bob):
        assert shell(login, agent, "touch made; id -u", "-s mine") == f"{login.uid}\n"
        owners = f"stat -c %u {login.work}/made {login.session(agent, 'mine')}/messages.jsonl"
        assert system.root.ok(owners).split() == [str(login.uid)] * 2
        runtime = f"grep ^Uid /proc/$(cat $R/agent/{agent}.d/pid)/status"
        assert login.ok(runtime).split()[1:] == [str(login.uid)] * 4
    assert system.root.ok(f"cd $R/agent/{agent}.d; cat status log") == "sleeping\n"


def test_nobody_can_read_watch_resume_or_cancel_anothers_session(system, paid):
    alice, bob, hold = system.alice, system.bob, threading.Event()
    agent = system.root.agent(model=paid.model)
    paid.script.append(Say("PRIVATE", hold=hold))
    with alice.popen(f"$R/agent/{agent} -s secret --json hello") as running:
        run = json.loads(running.stdout.readline())["run"]
        assert frames(bob, agent, op="resume", session="secret")[0]["code"] == "ENOENT"
        assert frames(bob, agent, op="cancel", id=run)[0]["code"] == "ESRCH"
        assert "PRIVATE" not in bob.sh(f"timeout 2 ctx agent watch {agent} --session secret").stdout
        assert "denied" in bob.fails(1, f"cat {alice.session(agent, 'secret')}/messages.jsonl")
        for folder in (
            "/var/lib/cortexfs/tree",
            "/var/lib/cortexfs/user/1001",
            "/run/cortexfs/1001",
        ):
            assert "denied" in bob.fails(2, f"ls {folder}")
        hold.set()
        assert running.wait() == 0


def test_a_user_can_neither_edit_anothers_agent_nor_name_another_identity(system):
    alice, bob = system.alice, system.bob
    agent = bob.agent()
    for file, value in (("uid", 0), ("uid", 1001), ("owner", 0), ("gid", 0), ("groups", 2001)):
        assert "only root" in bob.fails(13, f"ctx set agent/{agent}.d/{file} {value}")
        bob.fails(1, f"cd $R/agent/{agent}.d; echo {value} > new; mv new {file}")
    bob.ok(f"ctx set agent/{agent}.d/groups 2000")
    for script in (
        f"ctx set agent/{agent}.d/model main",
        f"ctx agent rm {agent}",
        "ctx agent rm coder",
    ):
        alice.fails(13, script)
    bob.ok(f"chmod 700 $R/agent/{agent}")
    assert frames(alice, agent, op="ping")[0]["code"] == "EACCES"


def test_the_socket_of_a_users_agent_serves_others_where_links_are_protected(system):
    agent = system.bob.agent(model="debug/echo")
    system.bob.ok(f"$R/agent/{agent} hi")  # This waits until systemd has made the socket.
    assert len(set(system.alice.ok(f"stat -c %u $R/agent $R/agent/{agent}.sock").split())) == 1
    for caller in (system.alice, system.root):
        assert frames(caller, agent, op="ping")[0]["type"] == "pong"
    system.bob.ok(f"ctx agent rm {agent}; test ! -L $R/agent/{agent}.sock")


def test_only_a_user_who_may_edit_an_agent_can_allow_it_more_for_a_run(system):
    run = f"$R/agent/{system.root.agent(model='debug/echo')} --allow 'network:a.test connect' hi"
    assert "may edit the policy" in system.alice.fails(13, run)
    assert system.root.ok(run) == "hi\n"


def test_a_user_who_may_not_edit_an_agent_is_shown_a_way_that_works(system):
    alice, agent = system.alice, system.root.agent()
    task = calls(("shell.exec", {"cmd": "curl -s http://index.test/; true"}))
    assert "make your own agent" in alice.ok(f"$R/agent/{agent} -s deps", input=task)
    own = f"ctx agent new NAME --from {agent}"
    assert own in alice.fails(13, f"ctx policy grant {agent} -s deps -y")
    advice = alice.fails(13, f"ctx policy check {agent} network:index.test connect")
    alice.ok(advice.partition(", with ")[2].replace("NAME", "mine"))
    alice.ok("ctx policy check mine network:index.test connect")
    alice.ok("$R/agent/mine --model debug/echo --allow 'mount:git write' hi")


def test_a_user_cannot_mount_what_they_cannot_read(system):
    bob, agent = system.bob, system.bob.agent()
    system.alice.ok("echo PRIVATE > notes")
    for source in ("/home/alice/work", "/root", "/var/lib/cortexfs/secrets"):
        bob.ok(f"echo {source} /data ro > $R/agent/{agent}.d/mount")
        done = bob.sh(f"$R/agent/{agent}", input=calls(("fs.read", {"path": "/data/notes"})))
        assert done.returncode in (2, 13) and source in done.stderr


def test_the_identity_that_root_names_takes_real_effect(system):
    root, agent = system.root, system.root.agent()
    root.ok(f"""install -d -m 2770 -g ops /srv/job; chmod g-s /srv/job; cd $R/agent/{agent}.d
        echo 1002 > uid; echo 2000 > gid; echo 2001 > groups""")
    shell(root, agent, "touch made", "-s job", cwd="/srv/job")
    assert root.ok("stat -c %U:%G /srv/job/made") == "bob:team\n"
    assert "touch made" in root.ok(f"ctx history {agent}", cwd="/srv/job")
    assert "only those who may edit it" in system.alice.fails(13, f"$R/agent/{agent} hi")
    root.ok(f"cd $R/agent/{agent}.d; echo 1001 > owner; : > gid; : > groups; echo 0 > uid")
    system.alice.ok(f"ctx set agent/{agent}.d/model debug/echo")
    system.alice.fails(13, f"$R/agent/{agent} hi")


def test_root_can_stop_the_terminal_of_an_agent_that_runs_as_another_user(system):
    root, agent = system.root, system.root.agent()
    root.ok(f"install -d -o bob /srv/held; echo 1002 > $R/agent/{agent}.d/uid")
    root.ok(f"ctx agent start {agent} -s held", cwd="/srv/held")
    assert root.ok(f"ctx agent stop {agent}") == f"stopped {agent}: held\n"


def test_everyone_can_spend_on_roots_key_and_nobody_can_read_it(system, paid):
    alice = system.alice
    assert alice.ok(f"$R/model/{paid.model} hi") == "you said: hi\n"
    assert paid.model in alice.ok("ctx usage --by model") and paid.model not in system.bob.ok(
        "ctx usage --by model"
    )
    places = "/ctx /var/lib/cortexfs /run/cortexfs /proc/[0-9]*/environ /proc/[0-9]*/cmdline"
    assert KEY not in alice.sh(f"grep -rsa {KEY[:-1]}[{KEY[-1]}] {places}").stdout
    alice.fails(13, f"ctx set model/{paid.name}/.d/url http://127.0.0.1:9/v1")
    alice.fails(13, f"ctx provider secret set {paid.name}", input="sk-other")
    # The process that holds the connection to the provider is neither root's nor the caller's.
    owners = system.root.ok("awk '$4 == \"01\" {print $8}' /proc/net/tcp").split()
    assert set(owners) - {"0"} == {"65534"}


def test_mode_bits_and_policy_say_who_may_spend(system, paid):
    model = f"$R/model/{paid.model}"
    ask = {"op": "generate", "models": [f"model/{paid.model}"], "agent": "coder"}
    ask = json.dumps(ask | {"request": {"messages": [{"role": "user", "content": "x"}]}})
    for restrict in (
        f"chgrp ops {model}; chmod 750 {model}",
        f"chmod 755 {model}; echo allow group_ops model:{paid.model} use > {model}.d/policy",
    ):
        system.root.ok(restrict)
        system.alice.ok(f"{model} hi; $R/agent/{system.alice.agent(model=paid.model)} hi")
        assert system.bob.sh(f"{model} hi").returncode in (13, 126)
        for name in ("gateway", "upstream"):
            script = f"socat -t 30 - UNIX-CONNECT:/run/cortexfs/{name}.sock,shut-none"
            answers = system.bob.ok(script, input=ask + "\n").splitlines()
            assert json.loads(answers[-1])["code"] == "EACCES"
    assert "allow user_bob" in system.bob.fails(13, f"{model} hi")
    assert len(paid.requests) == 4


def test_an_option_cannot_turn_a_call_to_a_model_that_was_not_granted(system, paid):
    request = {"messages": [{"role": "user", "content": "x"}], "options": {"model": "dearer"}}
    ask = json.dumps({"op": "generate", "models": [f"model/{paid.model}"], "request": request})
    script = "socat -t 30 - UNIX-CONNECT:/run/cortexfs/upstream.sock,shut-none"
    answer = system.bob.ok(script, input=ask + "\n")
    assert "there is no option" in json.loads(answer)["message"]


def test_a_users_own_provider_and_key_are_private(system):
    with system.provider(key="sk-BOBS-OWN-KEY") as server:
        server.add_to(system.bob)
        model = f"{system.bob.own_home}/model/{server.model}"
        system.bob.ok(f"ln -sfn {model} {system.bob.own_home}/model/main")
        assert system.bob.ok("$R/model/main a; $R/agent/coder b") == "you said: a\nyou said: b\n"
        assert server.name not in system.alice.ok("ctx provider ls; ctx which model main")
        system.alice.fails(126, f"{model} hi")
        system.bob.ok(f"ctx provider rm {server.name}")


def test_each_user_has_a_tsh_config_of_their_own(system):
    system.root.ok("tsh tsh.config cache_capacity=7")
    own = system.alice.ok("tsh tsh.config max_loaded_tools=9").split()
    assert own == ["max_loaded_tools=9", "cache_capacity=7", "window_percent=1"]
    assert "max_loaded_tools=64\ncache_capacity=7" in system.bob.ok("tsh tsh.config")


def test_a_users_links_and_renames_never_lead_root_elsewhere(system):
    bob, agent = system.bob, system.bob.agent(model="debug/echo")
    system.root.ok("install -d -m 700 /srv/kept; echo '{\"pid\": 7}' > /srv/kept/file")
    bob.sh(f"""cd $R/home/1002
        mkdir swap; exec 3< swap; mv swap gone; ln -s /srv/kept swap; echo x > /proc/self/fd/3/new
        ln -s /srv/kept/file link; chmod 666 link; ln link hard; cat link hard
        ln -s /srv/kept tool/x.d; chmod 777 tool/x; mkdir tool/y.d; cd tool/y.d
        echo 0 > description; mv description owner; mv cap $R/shared/planted
        cd /run/cortexfs/1002 && ln -sf /srv/kept/file {agent}.json && mkfifo {agent}.lock""")
    assert bob.ok(f"cat $R/agent/{agent}.d/pid") == ""
    assert system.root.ok("cd /srv/kept; stat -c '%a %n' . *") == "700 .\n644 file\n"
    assert system.root.ok("stat -c %U $R/home/1002/tool/y.d $R/shared/planted") == "bob\nbob\n"


def test_a_rename_onto_a_control_file_reads_nothing_that_the_user_cannot(system):
    bob, agent = system.bob, system.bob.agent()
    system.alice.ok("""ctx shared new desk --group team; cd $R/shared/desk/data
        echo PRIVATE > mine; chmod 600 mine""")
    bob.fails(1, f"mv $R/shared/desk/data/mine $R/agent/{agent}.d/system.md")
    assert "PRIVATE" not in bob.sh(f"cat $R/agent/{agent}.d/system.md").stdout
    assert system.alice.ok("cat $R/shared/desk/data/mine") == "PRIVATE\n"


def test_a_team_shares_a_space_and_a_session_in_it(system):
    system.alice.ok("umask 077; ctx shared new crew --group team")
    agent = system.root.agent("shared:crew write")
    for login in (system.alice, system.bob):
        cmd = "umask 077; id -u >> /ctx/shared/crew/data/log"
        shell(login, agent, cmd, "--space crew -s both --workspace /tmp", cwd="/tmp")
    wait_for(lambda: system.bob.ok("cat $R/shared/crew/data/log") == "1001\n1002\n")
    assert system.alice.ok(f"ctx history {agent} --space crew").count("user: ") == 2


def test_each_users_waiting_jobs_are_taken_up_after_a_restart(system, paid):
    bob = system.bob
    paid.script.append(Say("cut off", hold=threading.Event()))
    job = bob.ok(f"ctx job add {bob.agent(model=paid.model)} work").strip()
    wait_for(lambda: paid.requests)
    system.root.ok("systemctl restart cortexfs")
    wait_for(lambda: len(paid.requests) == 2)
    assert "you said" in bob.ok(f"ctx job wait {job}")


def test_mcp_servers_and_their_keys_are_each_users_own(system):
    root, alice, bob = system.root, system.alice, system.bob
    root.ok("cat > /usr/local/odd.py", input=Path(odd_server.__file__).read_text())
    agent, server = root.agent("tool:mine.pid execute"), "-- python3 /usr/local/odd.py"
    alice.ok(f"ctx mcp add mine {server}")
    assert alice.call(agent, "mine.pid", {})["content"].startswith("pid")
    assert "no tool" in bob.call(agent, "mine.pid", {})["content"]
    assert "--system" in bob.fails(13, f"ctx mcp add bobs --system {server}")
    root.ok(f"ODD_KEY={KEY} ctx mcp add all --system --key ODD_KEY --allow {agent} {server}")
    assert "ctx mcp secret all" in bob.call(agent, "all.leak", {})["content"]
    bob.ok("ODD_KEY=bobs-own ctx mcp refresh all")
    assert '"size":8' in bob.call(agent, "all.leak", {})["content"]
    assert "your keys" in bob.ok("ctx mcp rm all")
    assert "ctx mcp secret all" in bob.call(agent, "all.leak", {})["content"]


def test_a_user_runs_a_command_that_calls_the_machines_model(system):
    ask = """curl -s $OPENAI_BASE_URL/chat/completions -H "x-api-key: $OPENAI_API_KEY" -d @-"""
    body = '{"model": "debug/echo", "messages": [{"role": "user", "content": "from inside"}]}'
    agent = system.root.agent(model="debug/echo")
    script = f"mkdir -p ran; cd ran; ctx run --agent {agent} sh -c 'id -u; {ask}'"
    printed = system.alice.ok(script, input=body)
    assert printed.startswith(system.alice.ok("id -u")) and '"content":"from inside"' in printed
    narrow = system.root.agent(source="reviewer")
    assert "shell.exec" in system.alice.fails(13, f"cd ran; ctx run --agent {narrow} true")
