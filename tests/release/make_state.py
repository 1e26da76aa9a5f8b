"""Use the product to create the state directory that test_state.py opens.

Run it once for each new format, as root: PYTHONPATH=tests python tests/release/make_state.py
An archive that has been released must never be created again.
"""

import subprocess
from pathlib import Path

from harness import odd_server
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

with running() as ctx:
    # Sessions and servers note their caller's PATH, which should not name this checkout.
    ctx.env["PATH"] = f"/usr/bin:/bin:{ctx.root}/bin"
    server = Path(odd_server.__file__).read_text()
    ctx.ok(SCRIPT, env={"ODD_KEY": "not-a-real-key", "SERVER": server})
    edit = calls(("fs.write", {"path": "notes", "content": "an agent wrote this\n"}))
    ctx.ok("echo earlier > notes; $R/agent/scribe -s edit", input=edit)
    with ctx.talk("scribe") as talk:
        talk.run(calls(("shell.exec", {"cmd": "echo lasting > ~/file; echo ran"})), id="first")
    ctx.env["PATH"] += f":{BIN}"
    ctx.ok("ctx down; rm -rf $CTX_STATE/user/0/box")
    archive = Path(__file__).with_name(f"state-{(ctx.state / 'format').read_text().strip()}.tar.gz")
    subprocess.run(["tar", "czf", archive, "--numeric-owner", "-C", ctx.state, "."], check=True)
