"""`ctx job ls` can leave old finished jobs out, and never an open one."""

from harness.tasks import Desk


def test_last_limits_only_the_finished_jobs(ctx):
    desk = Desk(ctx)
    ids = [desk.ok(f"ctx job add {desk.agent} hello").strip() for _ in range(3)]
    desk.ok(f"ctx job wait {ids[-1]}")
    folder = ctx.own_home / f"memory/job/{desk.agent}"
    ctx.ok(f"mkdir -p {folder}/blocked; mv {folder}/done/{ids[0]}.md {folder}/blocked")

    def listed(flags):
        return [job["id"] for job in ctx.json(f"ctx job ls {desk.agent} --json {flags}")]

    assert listed("") == ids
    assert listed("--last 1") == [ids[0], ids[2]]
    assert listed("--last 0") == ids[:1]
