"""A job that is too large to be read whole never runs in part."""

from cortexfs.abi.limits import MIB
from harness.tasks import Desk


def test_a_task_that_leaves_no_room_for_its_fields_is_refused(ctx):
    desk = Desk(ctx)
    done = ctx.sh(f"ctx job add {desk.agent} -", input="a" * (16 * MIB - 1), cwd=desk.project)
    assert done.returncode and "job's file is larger than the limit of 16 MiB" in done.stderr


def test_a_file_that_was_written_by_hand_fails_with_the_limit(ctx):
    folder = ctx.own_home / f"memory/job/{Desk(ctx).agent}/waiting"
    ctx.ok(f"mkdir -p {folder}; cat > {folder}/big.md", input="a few words\n" * (17 * MIB // 12))
    done = ctx.sh("ctx job wait big")
    assert done.returncode and "limit of 16 MiB" in done.stdout + done.stderr
