"""The format of the state directory, and the migrations that lead to it, in order.

To change a stored format, write a module in `cortexfs.migrations` and append an entry to
`MIGRATIONS`, with the number of the next release's format. Never remove or reorder an entry that
has been released. The mount reads this list at every start, so an entry only names its functions.

A function takes the `Instance`, and runs in a process of its own. It must keep to these rules:

- It can be killed at any moment, and then runs again from its start, also for a user whose files
  it had finished. So it skips what is converted, and removes old data only once the new is on disk.
- Nothing is mounted and no service runs. It must not use `instance.root`.
- To fail, it raises a `CtxError` with a cause and a remedy. That keeps the instance down for every
  user, so it should set aside one item that it cannot convert, and go on.
- It has the limits of the mount's systemd unit. In system mode it cannot create a namespace, so it
  cannot start bwrap or mount an overlay, and it has no network.
"""

from typing import NamedTuple


class Migration(NamedTuple):
    """One change of format. Each function is given as `MODULE:FUNCTION`, and may be left out."""

    to_format: int
    """The format is reached once all of its migrations have run."""
    name: str
    """A few words that name it in messages."""
    for_instance: str = ""
    """Converts `tree/` and `secrets/`. It runs first, as the owner of the instance."""
    for_user: str = ""
    """Converts `instance.private()`. It runs as each user who has files there, with their HOME."""
    blocks_exec: bool = True
    """Whether it changes what `ctx exec` uses without a mount: models, keys or the usage log."""


MIGRATIONS: list[Migration] = [
    Migration(
        2,
        "private copies",
        for_user="cortexfs.migrations.private_copies.folders:migrate",
        blocks_exec=False,
    ),
    Migration(
        2,
        "hidden files",
        for_instance="cortexfs.migrations.hide_defaults:migrate",
        blocks_exec=False,
    ),
    Migration(
        2,
        "order of sessions",
        for_instance="cortexfs.migrations.session_order:migrate",
        blocks_exec=False,
    ),
    Migration(
        2,
        "checkpoints",
        for_user="cortexfs.migrations.checkpoint_runs:migrate",
        blocks_exec=False,
    ),
    Migration(
        2,
        "records of runs",
        for_instance="cortexfs.migrations.run_summaries:migrate",
        blocks_exec=False,
    ),
]

FORMAT = MIGRATIONS[-1].to_format


def pending(stored_format: int) -> list[Migration]:
    """Return the migrations that a state directory of this format still needs, in order."""
    return [migration for migration in MIGRATIONS if migration.to_format > stored_format]
