"""The migrations, in order. The first converts format 1 to 2, the second 2 to 3, and so on.

To change a stored format, write a module in this package and append an entry to `MIGRATIONS`.
Never remove or reorder an entry that has been released. The mount reads this list at every start,
so an entry names its functions, and this module imports nothing of ours.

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
        "private copies",
        for_user="cortexfs.migrations.private_copies.folders:migrate",
        blocks_exec=False,
    ),
]

FORMAT = 1 + len(MIGRATIONS)


def pending(stored_format: int) -> list[Migration]:
    """Return the migrations that a state directory of this format still needs, in order."""
    return MIGRATIONS[stored_format - 1 :]
