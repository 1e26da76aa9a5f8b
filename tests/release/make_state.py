"""Use the product to create the state directory that test_state.py opens.

Run it once for each new format, as root: PYTHONPATH=tests python tests/release/make_state.py
An archive that has been released must never be created again.

The archive holds the state directory, and in it `project`, the real tree of its private copies.
"""

import subprocess
from pathlib import Path

from harness import odd_server
from harness.copies import work
from harness.instance import BIN, calls, running

SCRIPT = r"""
    ctx provider add lab --base-url http://127.0.0.1:9/v1 --model org/small:1b
    echo not-a-real-key | ctx provider secret set lab
    printf 'input=1\noutput=2\n' > $R/model/debug/echo.d/price; ctx set model/main debug/echo
    ctx set model/helper debug/echo
    ctx agent new scribe --from coder --model debug/tool; echo steps=7 >> $R/agent/scribe.d/limits
    ! echo two words > $R/agent/scribe.d/model
    $R/model/main -s talk 'a remembered line'
    printf '#!/bin/sh\necho hello from a tool\n' > greet; chmod +x greet
    ctx install greet --description Greets.; ctx policy allow scribe tool:greet execute
    ctx memory add --common 'The release train leaves on Thursdays.'
    ctx lesson teach --common 'Always tag before a release.'
    ctx handoff write --done 'the parser' --next 'the printer'; ctx msg send user 'a short letter'
    ctx job wait $(ctx job add scribe 'shell.exec {"cmd":"echo a job ran"}')
    echo 'Run the tests first.' > AGENTS.md; ctx guard add AGENTS.md
    ctx mcp add odd --key ODD_KEY --allow scribe -- python3 -c "$SERVER"
    ctx shared new team; echo shared text > $R/shared/team/data/file
    cd $R/home/0; printf 'caf\xe9\r\n' > $'odd \n name'; ln -s nowhere link; chmod 640 odd*"""
# A folder of over 1,000 files is shared. With one time and no content, they take little room.
PROJECT = r"""
    git init -q -b main --template=; git config user.name U; git config user.email u@example.org
    seq 9 > edited; echo vendor/ > .gitignore; git add -A; git commit -qm first
    mkdir -p vendor/many vendor/remade; cd vendor; echo old | tee gone changed remade/old
    cd many; touch -d 2026-01-01 $(seq 1001)"""
COPIES = {
    "shared": """sed -i s/2/agent/ edited; cd vendor; rm gone; echo agent >> changed
        rm -r remade; mkdir remade; echo new > remade/new""",
    "commits": """echo new > added; git add added; git commit -qm 'Add a file'
        echo uncommitted >> added""",
    "synced": "sed -i s/8/agent/ edited",
}
# A copy knows an ignored file by its exact time, and marks a remade folder with an attribute.
TAR_OPTIONS = (
    "--numeric-owner",
    "--format=pax",
    "--pax-option=delete=atime,delete=ctime",
    "--xattrs",
    "--xattrs-include=user.overlay.opaque",
    "--sort=name",
)


def make_copies(ctx):
    (project := ctx.home / "project").mkdir()
    ctx.ok(PROJECT, cwd=project)
    ctx.ok("ctx agent new copier --from coder --model debug/tool")
    ctx.ok("ctx policy allow copier mount:git write")
    for session, cmd in COPIES.items():
        seen = work(ctx, "copier", project, session, f"set -e; {cmd}; stat -fc %T .", "--isolate")
        assert seen.strip() == "overlayfs", seen
    ctx.ok("sed -i s/8/user/ edited", cwd=project)
    synced = ctx.sh("ctx agent sync copier -s synced", cwd=project)
    assert "conflict" in synced.stdout + synced.stderr, synced


with running() as ctx:
    # Sessions and servers note their caller's PATH, which should not name this checkout.
    ctx.env["PATH"] = f"/usr/bin:/bin:{ctx.root}/bin"
    server = Path(odd_server.__file__).read_text()
    ctx.ok(SCRIPT, env={"ODD_KEY": "not-a-real-key", "SERVER": server})
    edit = calls(("fs.write", {"path": "notes", "content": "an agent wrote this\n"}))
    ctx.ok("echo earlier > notes; $R/agent/scribe -s edit", input=edit)
    with ctx.talk("scribe") as talk:
        talk.run(calls(("shell.exec", {"cmd": "echo lasting > ~/file; echo ran"})), id="first")
    make_copies(ctx)
    ctx.env["PATH"] += f":{BIN}"
    # These are derived, and describe this machine.
    ctx.ok("ctx down; cd $CTX_STATE/user/0; rm -rf box cache etc separated")
    archive = Path(__file__).with_name(f"state-{(ctx.state / 'format').read_text().strip()}.tar.gz")
    parts = ["-C", ctx.state, ".", "-C", ctx.home, "project"]
    subprocess.run(["tar", "czf", archive, *TAR_OPTIONS, *parts], check=True)
