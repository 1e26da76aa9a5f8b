"""Give an interval to each run of format 1 that has only the trees before and after it.

The interval holds the difference between the two. Each database changes in one transaction.
"""

import glob
import sys

from cortexfs.abi.errors import CtxError
from cortexfs.checkpoints.database import CheckpointDatabase, Interval, open_file
from cortexfs.checkpoints.differences import between
from cortexfs.service.instance import Instance


def _convert(db: CheckpointDatabase) -> None:
    for span in reversed(db.spans()):
        if span.after and span.after != span.before:
            changes = list(between(db, span.before, span.after))
            # As `exact`, and with no duration, it puts no other run's change in doubt.
            db.add_interval(Interval(span.number, "exact", span.time, span.time, changes))
            db.finish(span.number, span.before)


def migrate(instance: Instance) -> None:
    for path in glob.glob(f"{glob.escape(instance.private())}/checkpoints/*.db"):
        try:
            with open_file(path, "") as db:
                _convert(db)
        except CtxError as error:
            if error.code == "ENOSPC":
                raise
            print(f"{path} is damaged, and stays as it is: {error.cause}", file=sys.stderr)
