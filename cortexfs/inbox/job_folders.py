"""Where jobs are stored. `ctx task ls` lists them by this module alone, since it loads quickly."""

import os
from itertools import islice

from cortexfs.abi.names import is_name
from cortexfs.host import files
from cortexfs.service.instance import Instance

PENDING = ("waiting", "running")
FINAL = ("done", "failed", "cancelled")
STATES = ("repeating", *PENDING, "blocked", *FINAL)
# The order in which a job passes through them, so that a reader cannot miss one that is moving.
ORDER = ("repeating", *PENDING, "blocked", "running", *FINAL)
# Not a state, but the folder that marks the finished jobs that the user has not looked at.
UNSEEN = "unseen"


def top_folder(instance: Instance) -> str:
    return f"{instance.home()}/memory/job"


def _last_names(folder: str, count: int | None) -> list[str]:
    """Return sorted names of a folder, among which are those of its last `count` records."""
    if count:
        from cortexfs.abi.layout import LAST_RECORDS, MAX_LAST_RECORDS

        if count <= MAX_LAST_RECORDS:
            with files.if_readable():
                return os.fsdecode(os.getxattr(folder, f"{LAST_RECORDS}{count}")).split("/")
    return files.visible_names(folder)


def ids_in(folder: str, last: int | None = None) -> list[str]:
    """Return the ids of the jobs in the folder of one state, or the `last` few, oldest first."""
    names = reversed(_last_names(folder, last))
    ids = (name.removesuffix(".md") for name in names if name.endswith(".md"))
    return list(islice((job_id for job_id in ids if is_name(f"job-{job_id}")), last))[::-1]


def open_jobs(instance: Instance, agent: str) -> dict[str, str]:
    """Return the state of each job that has not finished, or UNSEEN, by id and oldest first."""
    folder = f"{top_folder(instance)}/{agent}"
    found: dict[str, str] = {}
    for state in (state for state in ORDER if state in (*PENDING, "blocked")):
        found |= dict.fromkeys(ids_in(f"{folder}/{state}"), state)
    found = dict.fromkeys(files.visible_names(f"{folder}/{UNSEEN}"), UNSEEN) | found
    return dict(sorted(found.items()))
