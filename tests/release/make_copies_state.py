"""Use the product to create the state directory with private copies that test_copies.py opens.

It was run with version 0.1.0, as root, and its archive must never be created again. From format 2
on, the archive of make_state.py holds copies too.

The archive holds state/, and in home/ the real trees of the copies. Each case has its own project,
so that a test can apply them in any order.
"""

import subprocess
from pathlib import Path

from harness.copies import work
from harness.instance import BIN, calls, running, wait_for

# Without a template, .git has no sample hooks, which would be most of the archive.
PROJECT = r"""
    git init -q -b main --template=; git config user.name U; git config user.email u@example.org
    mkdir old; seq 9 > edited; echo gone > deleted; echo same > untouched; echo o > old/inner
    echo true > script; printf '\0\1' > binary; ln -s edited link; echo build/ > .gitignore
    git add -A; git commit -qm first
    mkdir build; echo built > build/out; echo draft > draft"""
CHANGE = r"""
    sed -i s/2/agent/ edited; echo new > added; rm deleted; rm -r old; mkdir old; echo n > old/fresh
    chmod +x script; ln -sfn untouched link; printf '\0\2' > binary; echo ignored > build/new"""
COMMITS = """
    sed -i s/2/agent/ edited; git commit -qam 'Edit a line'
    echo new > added; git add added; git commit -qm 'Add a file'; echo uncommitted >> added"""
USER_EDIT = "sed -i s/8/user/ edited"
AGENTS = """
    ctx set model/main debug/echo; ctx set model/helper debug/echo
    for name in scribe cloner committer asker; do
        ctx agent new $name --from coder --model debug/tool
    done
    echo full > $R/agent/cloner.d/isolate; ctx policy allow committer mount:git write
    echo shell.exec > $R/agent/asker.d/approval"""


def project(ctx, name):
    (folder := ctx.home / name).mkdir()
    ctx.ok(PROJECT, cwd=folder)
    return folder


def make_copies(ctx):
    for name, agent, cmd in (
        ("overlay", "scribe", CHANGE),
        ("full", "cloner", CHANGE),
        ("commits", "committer", COMMITS),
        ("partial", "scribe", CHANGE),
        ("discarded", "scribe", CHANGE),
    ):
        folder = project(ctx, name)
        flags = "" if name == "full" else "--isolate"
        seen = work(ctx, agent, folder, name, f"(set -e; {cmd}) && stat -fc %T .", flags)
        assert ("overlay" in seen) == (name != "full") and "exit" not in seen, seen
        ctx.ok(USER_EDIT, cwd=folder)
    ctx.ok("ctx agent apply scribe -s partial edited added", cwd=ctx.home / "partial")
    ctx.ok("ctx agent discard scribe -s discarded", cwd=ctx.home / "discarded")


def make_jobs(ctx):
    folder = project(ctx, "jobs")
    for flags, cmd in (("", "echo a job ran"), ("--isolate", "sed -i s/2/agent/ edited")):
        task = calls(("shell.exec", {"cmd": cmd}))
        ctx.ok(f"ctx job wait $(ctx job add {flags} scribe -)", input=task, cwd=folder)
    ctx.ok(USER_EDIT, cwd=folder)
    task = calls(("shell.exec", {"cmd": "echo it was approved"}))
    ctx.ok("ctx job add asker -", input=task, cwd=folder)
    wait_for(lambda: ctx.json("ctx job ls --state blocked --json"))


def make_effects_and_memory(ctx):
    folder = project(ctx, "direct")
    # The agent has no right to this tool, so the call is refused.
    task = calls(("fs.write", {"path": "added", "content": "new\n"}), ("job.add", {}))
    ctx.ok("$R/agent/scribe -s direct", input=task, cwd=folder)
    ctx.ok("$R/agent/coder -s talk 'The zeppelin leaves on Thursdays.'", cwd=folder)
    wait_for(lambda: "zeppelin" in ctx.sh("ctx memory search zeppelin", cwd=folder).stdout)


with running() as ctx:
    # Sessions and jobs note their caller's PATH, which should not name this checkout.
    ctx.env["PATH"] = f"/usr/bin:/bin:{ctx.root}/bin"
    ctx.ok(AGENTS)
    make_copies(ctx)
    make_jobs(ctx)
    make_effects_and_memory(ctx)
    ctx.env["PATH"] += f":{BIN}"
    # These are derived, and describe this machine.
    ctx.ok("ctx down; cd $CTX_STATE/user/0; rm -rf box cache etc separated memory")
    version = (ctx.state / "format").read_text().strip()
    archive = Path(__file__).with_name(f"state-{version}-copies.tar.gz")
    options = ["--numeric-owner", "--xattrs", "--xattrs-include=user.*", "--exclude=home/work"]
    subprocess.run(["tar", "czf", archive, *options, "-C", ctx.base, "state", "home"], check=True)
