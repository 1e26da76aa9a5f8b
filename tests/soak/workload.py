"""The work that the soak does. Each kind remembers what was acknowledged, and checks it later.

`step` does the work once, and returns whether it was acknowledged. It may fail at any point, but
it must not give a wrong answer. `check` runs when the faults have stopped.
"""

import itertools
import json
import random
import shlex
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

from cortexfs.host import linux
from cortexfs.host.files import open_folder
from cortexfs.memory.search import indexer_client
from cortexfs.service.instance import Instance
from harness import odd_server
from harness.instance import calls, wait_for
from harness.provider import Say, tsh

RECOVERY_SECONDS = 180
# How long the provider pauses in an answer, so that faults can fall into it.
_PAUSES = {"model call": 0.2, "proxying": 1.5}
_OLD = {f"f{n}": "mine\n" for n in range(40)}
_NEW = dict.fromkeys([*_OLD, "added"], "theirs\n")
_EXCHANGE = 2
_MAX_MISSES = 8
# A copy has an overlay, and so a keeper to kill, only if an ignored folder is large.
_PROJECT = """git init -q; git config user.name U; git config user.email u@example.org
    git config gc.auto 0; mkdir agents build; seq 9 | tee agents/first branch > notes
    echo build/ > .gitignore; git add -A; git commit -qm first; cd build; seq 1001 | xargs touch"""


class Workload:
    """An instance with a provider and two agents, and one of each kind of work."""

    def __init__(self, ctx, server):
        self.ctx, self.numbers = ctx, itertools.count()
        self.streams = {}
        """What the provider is answering now: a model call, or a request through the proxy."""
        self.full_at = 0
        """When the disk was last full. That is infinite while it is."""
        self.interrupt = lambda command, folder: self.sh(command)
        """Runs a command that writes to a folder. The soak replaces it with one that may kill."""
        server.add_to(ctx).respond = self._respond
        self.host = f"127.0.0.1:{urlsplit(server.url).port}"
        self.talker = ctx.agent(model=server.model)
        self.caller = ctx.agent(f"network:{self.host} connect")
        self.kinds = [kind(self) for kind in KINDS]

    def _respond(self, body):
        last, hold = body["messages"][-1], threading.Event()
        self.streams[hold] = phase = "proxying" if last["content"] == "download" else "model call"
        threading.Timer(_PAUSES[phase], lambda: (self.streams.pop(hold), hold.set())).start()
        if last["role"] == "tool" or "tools" not in body:
            return Say(f"answer to {last['content']}", hold=hold)
        return Say(calls=[tsh("shell.exec", cmd=f"echo {next(self.numbers)} >> ran; sleep .2")])

    def sh(self, script):
        done = self.ctx.sh(script, timeout=RECOVERY_SECONDS)
        assert done.returncode != 70, done.stderr
        return done


class Work:
    def __init__(self, workload):
        self.workload, self.ctx, self.sh = workload, workload.ctx, workload.sh
        self.folder, self.acknowledged = self.ctx.folder(), []
        self.session = type(self).__name__.lower()

    def run(self):
        if is_acknowledged := self.step(number := next(self.workload.numbers)):
            self.acknowledged.append(number)
        return is_acknowledged

    def check(self):
        pass

    def events(self, agent, task, flags=""):
        script = f"$R/agent/{agent} --json -s {self.session} {flags} {shlex.quote(task)}"
        whole_lines = self.sh(f"cd {self.folder}; {script}").stdout.split("\n")[:-1]
        return list(map(json.loads, whole_lines))

    def call(self, tool, given, flags=""):
        """Have an agent call a tool. Return the result's text if both it and the run succeeded."""
        events = self.events(self.workload.caller, calls((tool, given)), flags)
        results = [e for e in events if e["type"] == "tool_result" and not e["is_error"]]
        return results[0]["content"] if results and events[-1].get("status") == "ok" else ""


class ModelCalls(Work):
    def step(self, number):
        done = self.sh(f"$R/model/main {number}")
        assert done.returncode or done.stdout == f"answer to {number}\n", done
        return not done.returncode


class AgentRuns(Work):
    def __init__(self, workload):
        super().__init__(workload)
        self.seen = []

    def step(self, number):
        events = self.events(self.workload.talker, "task")
        self.seen += [event for event in events if "seq" in event]
        return bool(events) and events[-1].get("status") == "ok"

    def check(self):
        lines = self.ctx.ok(f"ctx resume {self.workload.talker} -s {self.session} --json")
        stored = {event["seq"]: event for event in map(json.loads, lines.splitlines())}
        assert not (lost := [e for e in self.seen if stored.get(e["seq"]) != e]), lost
        ends = [e["type"] for e in stored.values() if e["type"] in ("start", "done")]
        assert ends == ["start", "done"] * (len(ends) // 2), "a run has no end, or two"
        ran = (self.folder / "ran").read_text().split()
        assert len(ran) == len(set(ran)), "a tool call ran twice"


class FilesInTheMount(Work):
    def step(self, number):
        return not self.sh(f"seq {number} {number + 2000} > $R/home/$UID/f{number}").returncode

    def check(self):
        for number in self.acknowledged:
            words = (self.ctx.own_home / f"f{number}").read_text().split()
            assert words == list(map(str, range(number, number + 2001))), number


class PolicyRules(Work):
    def __init__(self, workload):
        super().__init__(workload)
        self.agent = self.ctx.agent()

    def step(self, number):
        return not self.sh(f"ctx policy allow {self.agent} tool:t{number} execute").returncode

    def check(self):
        policy = (self.ctx.root / f"agent/{self.agent}.d/policy").read_text()
        assert not (lost := [n for n in self.acknowledged if f"tool:t{n} " not in policy]), lost


class ProxiedDownloads(Work):
    def step(self, number):
        messages = [{"role": "user", "content": "download"}]
        body = shlex.quote(json.dumps({"model": "m", "stream": True, "messages": messages}))
        url = f"{self.workload.host}/v1/chat/completions"
        cmd = f"curl -sf --noproxy '' -d {body} -o {number} {url} && echo fetched"
        return "fetched" in self.call("shell.exec", {"cmd": cmd})

    def check(self):
        for number in self.acknowledged:
            assert (self.folder / str(number)).read_text().endswith("data: [DONE]\n\n"), number


class McpCalls(Work):
    def __init__(self, workload):
        super().__init__(workload)
        program = shutil.copy(odd_server.__file__, self.ctx.base / "odd.py")
        self.ctx.ok(f"ctx mcp add odd --allow {workload.caller} -- python3 {program}")

    def step(self, number):
        (path := self.folder / str(number)).write_text(f"text {number}")
        text = self.call("odd.read", {"path": str(path)})
        assert text in ("", f"text {number}"), text
        return bool(text)


class SandboxedCommands(Work):
    def step(self, number):
        run = f"ctx run --agent {self.workload.talker} -s {self.session}"
        done = self.sh(f"cd {self.folder}; {run} sh -c 'sleep .2 && echo {number} | tee {number}'")
        assert done.returncode or done.stdout == f"{number}\n", done
        return not done.returncode

    def check(self):
        for number in self.acknowledged:
            assert (self.folder / str(number)).read_text() == f"{number}\n", number


class Jobs(Work):
    def __init__(self, workload):
        super().__init__(workload)
        self.ids = []

    def step(self, number):
        task = shlex.quote(calls(("shell.exec", {"cmd": f"echo {number} >> ran"})))
        done = self.sh(f"cd {self.folder}; ctx job add {self.workload.caller} {task}")
        if not done.returncode:
            self.ids += done.stdout.split()
        return not done.returncode

    def check(self):
        def states():
            return {job["id"]: job["state"] for job in self.ctx.json("ctx job ls --json")}

        assert not (lost := set(self.ids) - set(states())), lost
        wait_for(lambda: not {"waiting", "running"} & {*states().values()}, RECOVERY_SECONDS)
        ran = (self.folder / "ran").read_text().split()
        assert len(ran) == len(set(ran)), "a job ran twice"


class Tasks(Work):
    """A task asks, is answered, writes a file, and is taken."""

    def __init__(self, workload):
        super().__init__(workload)
        self.ctx.ok(_PROJECT, cwd=self.folder)
        self.started = []

    def task(self, words):
        return not self.sh(f"cd {self.folder}; ctx task {words}").returncode

    def step(self, number):
        name = f"task{number}"
        text = calls(("user.ask", {"question": "Well?"}), ("shell.exec", {"cmd": f"date > {name}"}))
        if not self.task(f"new {name} --with {self.workload.caller} {shlex.quote(text)}"):
            return False
        self.started.append(name)
        self.task(f"wait {name} --timeout 30")
        if not self.task(f"answer {name} go"):
            return False
        if not self.task(f"wait {name} --timeout 30 --json | grep '\"files\": 1'"):
            return False
        return self.task(f"take {name}")

    def check(self):
        def states():
            lines = self.ctx.ok("ctx task ls --all --json", cwd=self.folder).splitlines()
            return {row["session"]: row["state"] for row in map(json.loads, lines)}

        assert not (lost := set(self.started) - set(states())), lost
        wait_for(lambda: not {"queued", "working"} & {*states().values()}, RECOVERY_SECONDS)
        assert all((self.folder / f"task{number}").exists() for number in self.acknowledged)


class Notes(Work):
    def __init__(self, workload):
        super().__init__(workload)
        self.instance = Instance(*map(str, (self.ctx.root, self.ctx.state, self.ctx.runtime)))

    def step(self, number):
        done = self.sh(f"ctx memory add --common 'The soak counted to n{number}x'")
        indexer_client.request(self.instance, {"op": "update", "everywhere": True}, 0)
        return not done.returncode

    def check(self):
        found = self.ctx.ok("ctx memory search --json -k 10000 'soak counted'")
        assert not (lost := [n for n in self.acknowledged if f"n{n}x" not in found]), lost


class GuardedFiles(Work):
    def step(self, number):
        """The file must come back by itself, whichever process is killed meanwhile."""
        (path := self.folder / f"{number}.md").write_text(f"rule {number}")
        if self.sh(f"cd {self.folder}; ctx guard add {path}").returncode:
            return False
        path.unlink()
        return wait_for(path.exists, RECOVERY_SECONDS)

    def check(self):
        for number in self.acknowledged:
            assert (self.folder / f"{number}.md").read_text() == f"rule {number}", number


class Edits(Work):
    """An agent rewrites a folder of the user's files, and adds one."""

    settled_at = 0
    """The time from which a full disk can affect the present step."""

    def contents(self, number):
        return {path.name: path.read_text() for path in (self.folder / str(number)).iterdir()}

    def add_folder(self, number):
        (self.folder / str(number)).mkdir()
        for name, text in _OLD.items():
            (self.folder / str(number) / name).write_text(text)

    def edit(self, number, flags=""):
        cmd = f"cd {number} && echo theirs | tee f* added > /dev/null && echo written"
        return "written" in self.call("shell.exec", {"cmd": cmd}, flags)

    def reach(self, verb, number, wanted):
        """Run apply or undo, again if it is cut off, until the folder is as `wanted`.

        Return False if it refuses because a full disk kept it from storing the old versions.
        """
        command = f"ctx agent {verb} {self.workload.caller} -s {self.session}"
        was_cut_off = False
        for _ in range(RECOVERY_SECONDS):
            done = self.workload.interrupt(command, self.folder / str(number))
            if "has no checkpoint" in done.stderr:
                return False
            was_full = self.workload.full_at > self.settled_at
            if "the run was cut off" in done.stderr and was_full:
                command += " --force"  # The run's last checkpoint could not be stored.
                continue
            if "conflict" in done.stderr and was_full:
                self.sh(command.replace(verb, "discard", 1))
                return False
            assert "conflict" not in done.stderr and "nothing was undone" not in done.stderr, done
            if done.returncode:
                was_cut_off = True
            elif (found := self.contents(number)) == wanted:
                return True
            else:
                # An undo that was killed at its very end had finished, so the next one reverses it.
                assert was_cut_off and found in (_OLD, _NEW), (done, found)
                was_cut_off = False
        raise AssertionError(done)


class Undos(Edits):
    def step(self, number):
        self.settled_at = time.monotonic()
        self.add_folder(number)
        return self.edit(number) and self.reach("undo", number, _OLD)

    def check(self):
        assert not (lost := [n for n in self.acknowledged if self.contents(n) != _OLD]), lost


class Applies(Edits):
    def step(self, number):
        began = time.monotonic()
        self.add_folder(number)
        # The copy lacks the new folder. If this fails, so does the edit, unless it makes the copy.
        self.sh(f"ctx agent sync {self.workload.caller} -s {self.session}")
        is_edited = self.edit(number, "--isolate")
        assert self.contents(number) == _OLD, "an isolated run changed the real tree"
        if not is_edited:
            return False
        steps = [("apply", _NEW), ("undo", _OLD), ("apply", _NEW)]
        if not all(self.reach(verb, number, end) for verb, end in steps[: random.choice((1, 3))]):
            return False
        self.settled_at = began
        return True

    def check(self):
        assert not (lost := [n for n in self.acknowledged if self.contents(n) != _NEW]), lost


class ParallelEdits(Work):
    """An agent adds lines at the end of a file in its copy, and the user at the start.

    The user saves, commits and switches branch during the run, the sync and the apply.
    """

    def __init__(self, workload):
        super().__init__(workload)
        self.ctx.ok(_PROJECT, cwd=self.folder)
        self.lines = set()
        """The user's lines, and those of the agent's whose run was acknowledged."""
        self.misses = 0

    def run(self):
        """Most steps meet a save or a kill. After a few of those, let one work undisturbed."""
        is_acknowledged = super().run()
        self.misses = 0 if is_acknowledged else self.misses + 1
        return is_acknowledged

    @property
    def is_left_alone(self):
        return self.misses >= _MAX_MISSES

    def save(self):
        """Save by rename, and like an editor keep a version that came after the last reading."""
        number, path = next(self.workload.numbers), self.folder / "notes"
        (backup := self.folder / f"notes.{number}").write_text(
            f"user{number}\n{(read := path.read_text())}"
        )
        with open_folder(None, str(self.folder)) as fd:
            linux.rename(fd, backup.name, fd, path.name, _EXCHANGE)
        self.lines.add(f"user{number}")
        if backup.read_text() == read:
            backup.unlink()

    def use_git(self):
        number = next(self.workload.numbers)
        commit = "git commit -qm saved notes"
        switch = f"""git switch -qc b{number}; echo {number} > branch; git commit -qm new branch
            git switch -q -; git switch -q b{number}"""
        self.ctx.sh(random.choice((commit, switch)), cwd=self.folder)

    def work_as_user(self, has_ended):
        # An apply refuses a file that is saved meanwhile, so at the quick pace few would succeed.
        pace = random.choice((0.3, 5))
        while not self.is_left_alone:
            self.save()
            if random.random() < 0.2:
                self.use_git()
            if has_ended.wait(random.uniform(0, pace)):
                return

    def command(self, verb):
        return f"ctx agent {verb} {self.workload.caller} -s {self.session}"

    def merge(self, verb):
        """Sync or apply, and return whether that succeeded."""
        folder = self.folder / "agents"
        if verb == "sync":
            folder = Path(self.sh(self.command("path")).stdout.strip() or folder)
        command = self.command(verb)
        done = self.sh(command) if self.is_left_alone else self.workload.interrupt(command, folder)
        assert "these conflict" not in done.stderr and "left conflicts" not in done.stderr, done
        return not done.returncode

    def step(self, number):
        cmd = f"echo agent{number} | tee agents/{number} >> notes && echo written"
        has_ended = threading.Event()
        with ThreadPoolExecutor(1) as pool:
            user = pool.submit(self.work_as_user, has_ended)
            try:
                if is_edited := "written" in self.call("shell.exec", {"cmd": cmd}, "--isolate"):
                    self.lines.add(f"agent{number}")
                # Either one may have been cut off, and must then come before the other.
                is_merged = [self.merge(verb) for verb in random.sample(("sync", "apply"), 2)]
            finally:
                has_ended.set()
        user.result()
        return is_edited and all(is_merged)

    def check(self):
        self.ctx.ok(f"{self.command('sync')} || :; {self.command('apply')}")
        kept = {line for path in self.folder.glob("notes*") for line in path.read_text().split()}
        assert not (lost := self.lines - kept), lost


KINDS = (
    *(ModelCalls, AgentRuns, FilesInTheMount, PolicyRules, ProxiedDownloads, McpCalls),
    *(SandboxedCommands, Jobs, Notes, GuardedFiles, Undos, Applies, ParallelEdits, Tasks),
)
