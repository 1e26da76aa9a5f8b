"""A checkpoint of an unchanged tree against git status, and the first token beside it."""

import time

from bench import command, ratio
from cortexfs.checkpoints import database
from cortexfs.checkpoints.scan import scan
from cortexfs.service.instance import Instance
from harness.instance import running


def measure():
    with running() as ctx:
        for number in range(20_000):
            file = ctx.work / f"package{number // 500}/module{number // 25}/file{number}.py"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(f"value = {number}\n" * 20)
        (ctx.work / ".gitignore").write_text("*.pyc\nbuild/\n.venv/\n")
        time.sleep(1)  # Both tools distrust a file as young as their own record of it.
        ctx.ok(
            "git init -q; git add .; git -c user.name=a -c user.email=a@b -c gc.auto=0 commit -qm a"
        )
        instance = Instance(str(ctx.root), str(ctx.state), str(ctx.runtime))

        def checkpoint():
            with database.open_database(instance, str(ctx.work)) as kept:
                scan(kept, None, ())

        status = command("git", "status", cwd=ctx.work, env=ctx.env)
        yield ratio(
            "checkpoint, 20,000 unchanged files", checkpoint, "x git status", status, 30, at_most=2
        )

        def first_token(workspace):
            def ask():
                with ctx.talk("coder") as talk:
                    talk.run("hello", session=workspace.name, workspace=str(workspace))

            return ask

        large, empty = first_token(ctx.work), first_token(ctx.folder())
        yield ratio("an answer in that tree", large, "x in an empty one", empty, 30, at_most=1.3)
