"""`ctx run`: a command in the sandbox behaves as it would outside, and is a run like any other."""

import json
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from cortexfs.terminal.sequences import InteractiveFilter
from harness.copies import project_in
from harness.instance import SLEEP, calls, sandboxes, sleeping, wait_for
from harness.open_vendor import OpenVendor
from harness.terminal import Terminal

KEY = "sk-the-real-key-of-the-provider"
SHELL = "PS1='$ ' exec bash --norc -i"
ASK = """ask() {
  curl -s "$OPENAI_BASE_URL/chat/completions" -H "authorization: Bearer $OPENAI_API_KEY" \\
    -d '{"model":"'$1'","messages":[{"role":"user","content":"hi"}],
         "tools":[{"type":"web_search"}]}'
  echo
}
"""
# A shell's trap would race with its `read`, so a thread of its own waits for the signal.
ECHO_LINES_AND_SIZES = """
import os, signal, sys, threading
def print_sizes():
    while signal.sigwait([signal.SIGWINCH]):
        print(*os.get_terminal_size())
signal.signal(signal.SIGINT, signal.SIG_DFL)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGWINCH])
threading.Thread(target=print_sizes).start()
print(os.ttyname(0))
for line in sys.stdin:
    print("got", line.strip())
"""


@pytest.fixture(scope="module")
def lab(ctx):
    with OpenVendor("openai-chat", KEY, ("m", "other")).add_to(ctx) as server:
        (server.controls / "price").write_text("input=1000\noutput=1000\n")
        ctx.ok(f"ctx set model/main {server.model}; ctx set model/helper debug/echo")
        yield server


def test_streams_arguments_and_status_pass_through(either):
    script = r"""head -c 3000000 /dev/urandom > in; mkdir -p sub; cd sub; umask 027
    ctx run sh -c 'cat; printf "%s|" "$@" "$PWD" $(umask) >&2; exit 7' sh $'\xff' '' --agent \
      < ../in 2> ../err | cmp - ../in; echo "${PIPESTATUS[@]}"; cat ../err"""
    project = either.folder()
    done = either.sh(f"git init -q; {script}", cwd=project)
    assert done.stdout == f"7 0\n\udcff||--agent|{project}/sub|0027|"


def test_a_command_line_may_be_larger_than_a_sockets_buffer(ctx):
    words = "w=$(printf %0100000d 0); set -- $w $w $w $w $w $w $w $w"
    run = f"ctx run --agent {ctx.agent()} sh -c 'echo $# ${{#7}}' \"$@\""
    assert ctx.ok(f"{words}; {run}", cwd=ctx.folder()) == "7 100000\n"


def test_input_that_the_command_leaves_is_still_there(ctx):
    reader = "ctx run sh -c 'read line; echo got $line'; cat"
    script = f"seq 3 | {{ {reader}; }}; seq 2 > f; {{ {reader}; }} < f"
    assert ctx.ok(script) == "got 1\n2\n3\ngot 1\n2\n"


def test_the_command_cannot_write_to_the_file_that_it_reads(ctx):
    outside = ctx.base / "outside"
    outside.write_text("mine\n")
    ctx.ok(f"ctx run sh -c 'echo theirs > /proc/self/fd/0' < {outside}")
    assert outside.read_text() == "mine\n"


def test_failures_have_a_shells_statuses(ctx):
    assert ctx.sh("ctx run yes | head -1; echo ${PIPESTATUS[0]}").stdout == "y\n141\n"
    assert "not found in the sandbox" in ctx.fails(127, "ctx run no-such-program")
    assert "no command" in ctx.fails(2, "ctx run --isolate")
    assert "no agent" in ctx.fails(2, "ctx run --agent nobody true")


def test_a_signal_reaches_the_command_and_a_killed_client_ends_it(ctx):
    with ctx.popen(f"exec ctx run sh -c 'trap \"exit 9\" TERM; {SLEEP} & wait'") as process:
        wait_for(sleeping)
        process.terminate()
        assert process.wait() == 9 and not sleeping()
    with ctx.popen(f"exec ctx run sh -c '{SLEEP}; true'") as process:
        wait_for(sleeping)
        process.send_signal(signal.SIGKILL)
        wait_for(lambda: not sleeping())


def test_the_terminal_its_size_and_job_control_pass_through(ctx):
    (ctx.work / "loop.py").write_text(ECHO_LINES_AND_SIZES)
    with Terminal(ctx, SHELL) as terminal:
        terminal.type("stty -g > before; ctx run python3 loop.py\r")
        terminal.expect("/dev/pts/0")
        terminal.type("one\r")
        terminal.expect("got one")
        terminal.resize(41, 97)
        terminal.expect("97 41")
        terminal.type("\x1a")
        terminal.expect("Stopped")
        terminal.type("fg\r")
        terminal.expect("fg\nctx run python3 loop.py")
        terminal.type("two\r")
        terminal.expect("got two")
        terminal.type("\x03")
        terminal.until(lambda: terminal.text.endswith("$"))
        terminal.type("echo status $?; stty -g | cmp - before && echo same$?\r")
        terminal.expect("status 130\nsame0")


def test_a_job_goes_on_in_the_background_and_ctrl_c_ends_a_loop(ctx):
    wait = "echo up$?; until [ -e go ]; do sleep 0.05 & wait; done; echo on$?"
    loop = f"sh -c 'for n in 1 2; do ctx run {SLEEP}; done'"
    with Terminal(ctx, SHELL, ctx.folder()) as terminal:
        terminal.type(f"ctx run sh -c '{wait}'\r")
        terminal.expect("up0")
        terminal.type("\x1a")
        terminal.expect("Stopped")
        terminal.type(f"bg; touch go; wait; {loop}\r")
        terminal.expect("on0")
        wait_for(lambda: any(Path(f"/proc/{p}/comm").read_text() == "sleep\n" for p in sleeping()))
        terminal.type("\x03")
        terminal.until(lambda: terminal.text.endswith("$"))


def test_in_a_pipeline_the_keyboard_is_taken_only_when_the_command_reads_it(ctx):
    other = "{ read -r _; echo ask$?; read -r x < /dev/tty; echo outer $x; touch go; cat; }"
    inner = "echo; until [ -e go ]; do sleep 0.05; done; read -r x; echo inner $x"
    with Terminal(ctx, f"ctx run sh -c '{inner}' | {other}", ctx.folder()) as terminal:
        terminal.expect("ask0")
        terminal.type("one\r")
        terminal.expect("outer one")
        terminal.type("two\r")
        terminal.expect("inner two")
        assert terminal.wait() == 0


def test_the_command_cannot_type_into_the_users_terminal(ctx):
    (ctx.work / "type.py").write_text(
        "import contextlib, fcntl, termios\n"
        "with contextlib.suppress(OSError):\n"
        "    for key in b'typed\\n': fcntl.ioctl(0, termios.TIOCSTI, bytes([key]))\n"
        "print('\\x1b]52;c;eA==\\a\\x1b[21t\\x1b[?1049h\\x1b[5n\\x1b[6n\\x1b[c', end='')\n"
    )
    script = f'ctx run {sys.executable} type.py; echo ready; read -r x; echo "next [$x]"'
    with Terminal(ctx, script) as terminal:
        terminal.expect("ready")
        terminal.type("mine\r")
        terminal.expect("next [mine]")
        assert b"\x1b[6n" in terminal.raw and b"\x1b[?1049l" in terminal.raw
        assert b"]52" not in terminal.raw and b"[21t" not in terminal.raw


@pytest.mark.parametrize(
    "sequence",
    ["\x05", "\x1bZ", "\x1b[21t", "\x1bP$qrm -rf\x1b\\", "\x1b]50;?\a", "\x1b]52;c;?\a", "\x9bc"],
)
def test_no_query_with_a_textual_answer_passes(sequence):
    (allowing := InteractiveFilter()).allows_input = True
    assert not re.search("[\x05\x1b\x9b]", "".join(map(allowing.feed, sequence)))


def test_no_query_passes_while_another_program_has_the_keyboard():
    assert InteractiveFilter().feed("\x1b[6n\x1b[?1004h\x1b[>1u\x1b[1mbold") == "\x1b[1mbold"


def test_it_is_a_run_that_can_be_watched_listed_and_undone(ctx):
    project, agent = ctx.folder(), ctx.agent()
    (project / ".env").write_text("SECRET=hunter2\n")
    script = "cat .env; echo new > made; curl -s http://pkg.example; echo working; read x"
    command = f"ctx run --agent {agent} -s s sh -c '{script}'"
    with ctx.popen(command, project, stdin=-1) as process:
        assert "hunter2" not in "".join(iter(process.stdout.readline, "working\n"))
        with Terminal(ctx, f"ctx agent watch {agent}", project) as terminal:
            terminal.expect("\nworking")
        told = process.communicate("\n")[1]
    assert f"echo 'allow {agent}_t network:pkg.example connect' >>" in told
    (run,) = ctx.json(f"ctx agent runs {agent} --json", cwd=project)
    assert (run["status"], run["files"]) == ("ok", 1)
    assert "+new" in ctx.ok(f"ctx agent diff {agent}; ctx agent undo {agent}", cwd=project)
    assert not (project / "made").exists()


def test_the_front_applies_policy_and_limits_and_hides_the_key(ctx, lab):
    project, agent = ctx.folder(), ctx.agent(model="main")
    asks = f"ask {lab.name}/other; ask gpt-4o; ask main; ask main; env; cat /proc/*/environ"
    (project / "ask.sh").write_text(f"{ASK}{asks}; true")
    ctx.ok(f"echo steps=2 >> $R/agent/{agent}.d/limits")
    done = ctx.sh(f"ctx run --agent {agent} --isolate sh ask.sh", cwd=project)
    refused, *answers, over = map(json.loads, done.stdout.split("\n")[:4])
    assert "to allow it" in refused["error"]["message"]
    assert [one["choices"][0]["message"]["content"] for one in answers] == [
        "openai-chat answers"
    ] * 2
    assert "steps=2" in over["error"]["message"] and "steps=2" in done.stderr
    assert [(body["model"], body.get("tools")) for body in lab.requests[-2:]] == [("m", None)] * 2
    assert KEY not in done.stdout and "ANTHROPIC_BASE_URL=http://127.0.0.1:" in done.stdout
    (run,) = ctx.json(f"ctx agent runs {agent} --json", cwd=project)
    assert (run["steps"], run["tokens"], run["cost"]) == (2, 36, pytest.approx(0.036))
    assert agent in ctx.ok("ctx usage --by agent")


def test_a_revoked_right_ends_the_command_and_a_new_one_does_not(ctx):
    agent = ctx.agent()
    script = "echo up; read x; tsh fs.list . >/dev/null; echo on; read x"
    with ctx.popen(f"ctx run --agent {agent} sh -c '{script}'", ctx.folder(), stdin=-1) as process:
        assert process.stdout.readline() == "up\n"
        ctx.ok(f"ctx policy allow {agent} mount:git write")
        print(file=process.stdin, flush=True)
        assert process.stdout.readline() == "on\n"
        ctx.ok(f"ctx policy revoke {agent} mount:workspace write")
        assert process.wait() == 69 and "rights changed" in process.stderr.read()


def test_a_known_program_gets_the_users_instructions_and_no_credentials(ctx):
    files = {"CLAUDE.md": "be kind", ".credentials.json": "{}", "skills/s/SKILL.md": "a skill"}
    files |= {"skills/s/.env": "TOKEN=x", "settings.json": "{}"}
    files["../bin/claude"] = "#!/bin/sh\ncd; find -L .claude -type f | sort; echo 1 >> .claude/n"
    for name, text in files.items():
        (path := ctx.home / ".claude" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    listed = ctx.ok("chmod +x ~/bin/claude; PATH=~/bin:$PATH; ctx run claude; ctx run claude")
    shown = [".claude/CLAUDE.md", ".claude/skills/s/SKILL.md"]
    assert listed.split() == [*shown, shown[0], ".claude/n", shown[1]]


# Runs the hook that its settings name for an event, with the JSON on its standard input.
HOOK_CALLER = """#!/usr/bin/python3
import json, os, sys
hooks = json.load(open(sys.argv[1].partition("=")[2]))["hooks"]
sys.exit(os.system(hooks[sys.argv[-1]][0]["hooks"][0]["command"]))
"""


def test_a_programs_hooks_get_only_the_memory_that_policy_allows(ctx):
    project = ctx.folder()
    ctx.ok("ctx agent new hooked --from coder --model debug/echo")
    ctx.ok("$R/agent/hooked 'Staging moved to port 6543.'", cwd=project)
    ctx.ok("ctx memory add 'Redis listens on 6380.'", cwd=project)
    (program := project / "claude").write_text(HOOK_CALLER)
    program.chmod(0o755)

    def recalled(event):
        command = f"echo '{event}' | ctx run --agent hooked ./claude 'a poem' UserPromptSubmit"
        return ctx.ok(command, cwd=project)

    staging, redis = (json.dumps({"prompt": f"connect to {name}"}) for name in ("staging", "redis"))
    assert "port 6543" in recalled(staging)
    assert recalled("[not an event") == "{}\n"
    ctx.ok("sed -i /memory:sessions/d $R/agent/hooked.d/policy")
    assert recalled(staging) == "{}\n" and "6380" in recalled(redis)
    ctx.ok("sed -i /memory.search/d $R/agent/hooked.d/policy")
    ctx.ok("sed -i /memory.read/d $R/agent/hooked.d/policy")
    assert "6380" not in recalled(redis)


def test_a_program_that_adds_another_projects_remote_does_not_get_its_memory(ctx):
    other, project = ctx.folder(), ctx.folder()
    remote = "git init -q; git remote add origin git@example.org:a/other.git"
    ctx.ok(f"{remote}; ctx memory add 'The tapir sleeps in pen 17.'", cwd=other)
    (program := project / "claude").write_text(
        HOOK_CALLER.replace("sys.exit", f"os.system({remote!r})\nsys.exit")
    )
    program.chmod(0o755)
    event = json.dumps({"prompt": "where does the tapir sleep"})
    assert ctx.ok("ctx run ./claude UserPromptSubmit", input=event, cwd=project) == "{}\n"
    assert "other.git" in ctx.ok("git remote -v", cwd=project)
    assert "pen 17" not in ctx.ok("ctx run tsh memory.search tapir", cwd=project)
    assert "pen 17" in ctx.ok("ctx run tsh memory.search tapir", cwd=other)


def test_a_program_as_an_agent_takes_tasks_from_everywhere(ctx):
    project = ctx.folder()
    ctx.ok("""ctx agent new shout --from coder --model debug/echo \\
        --program "sh -c 'echo noise >&2; tr a-z A-Z | tee -a said'" """)
    assert ctx.ok("echo piped | $R/agent/shout", cwd=project) == "PIPED\n"
    with ctx.talk("shout") as talk:
        events = talk.run("socket", workspace=str(project))
    assert [event["content"] for event in events if event["type"] == "message"] == ["SOCKET"]
    job = ctx.ok("ctx job add shout queued", cwd=project).split()[0]
    assert "QUEUED" in ctx.ok(f"ctx job wait {job}", cwd=project)
    caller = ctx.agent("agent:shout start", "tool:agent.call execute")
    task = calls(("agent.call", {"agent": "shout", "task": "called"}))
    assert ctx.ok(f"$R/agent/{caller}", input=task, cwd=project) == "CALLED\n"
    assert (project / "said").read_text() == "PIPEDSOCKETQUEUEDCALLED"
    assert "no closing quotation" in ctx.fails(2, 'ctx agent new bad --program "sh \'"')
    ctx.ok("echo fs.write > $R/agent/shout.d/approval")
    assert "would not ask" in ctx.fails(13, "$R/agent/shout task", cwd=project)
    ctx.ok("echo > $R/agent/shout.d/approval; echo no-such-program > $R/agent/shout.d/program")
    assert "shout.d/program" in ctx.fails(1, "$R/agent/shout task", cwd=project)


def test_a_descriptor_that_cannot_be_passed_is_refused_with_a_way_that_works(ctx):
    project = ctx.folder()
    for command in ("cat <(echo a)", "dd if=<(echo a)", "tee >(cat)", "cat /proc/self/fd/7 7<&0"):
        told = ctx.fails(2, f"ctx run {command}", input="", cwd=project)
        assert "only the standard streams" in told
    assert ctx.ok(told.rpartition("or: ")[2].replace("...", "echo a"), cwd=project) == "a\n"
    assert ctx.ok("echo a | ctx run cat /dev/fd/0", cwd=project) == "a\n"
    assert ctx.ok("ctx run echo /dev/fd/63", cwd=project) == "/dev/fd/63\n"


def test_another_projects_session_is_refused_and_odd_callers_are_served(ctx):
    first, second = ctx.folder(), ctx.folder()
    ctx.ok("ctx run -s mine touch kept >&-", cwd=first)
    told = ctx.fails(2, "ctx run -s mine rm kept", cwd=second)
    assert (
        ctx.ok(f"ctx run -s mine {told.rpartition(' add ')[2].strip()} ls", cwd=second) == "kept\n"
    )
    assert "no longer exists" in ctx.fails(2, "rmdir $PWD; ctx run true", cwd=second)


def test_a_command_that_is_refused_after_its_sandbox_is_launched_leaves_none(fresh):
    project = project_in(fresh)
    fresh.ok("ctx run -s s true", cwd=project)
    context = fresh.session("coder", "s") / "context"
    fresh.ok(f"rm {context}/session.json; mkdir {context}/session.json")
    assert fresh.sh("ctx run -s s touch ran", cwd=project).returncode
    wait_for(lambda: not sandboxes(fresh.base))
    fresh.ok(f"rmdir {context}/session.json; test ! -e ran; ctx run -s s touch ran", cwd=project)
    assert (project / "ran").exists()


def test_commands_and_tool_calls_take_turns_in_one_session(ctx):
    agent, project = ctx.agent(), project_in(ctx)
    call = shlex.quote(calls(("shell.exec", {"cmd": "echo call >> log"})))
    script = f"""for n in 1 2; do
        ctx run --agent {agent} -s s --check 'echo check >> log' sh -c 'echo command >> log'
        $R/agent/{agent} -s s {call}
    done >&2; cat log"""
    assert ctx.ok(script, cwd=project).split() == ["command", "check", "call"] * 2


def test_pieces_of_a_line_arrive_whole_and_before_the_line_ends(ctx):
    dots = "for n in $(seq 2000); do printf .; done; read word; echo $word"
    with ctx.popen(f"ctx run sh -c '{dots}'", stdin=subprocess.PIPE) as process:
        assert process.stdout.read(2000) == "." * 2000
        assert process.communicate("end\n")[0] == "end\n"
