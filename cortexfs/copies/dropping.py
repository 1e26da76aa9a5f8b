"""A dropped copy keeps its files for a week. They go when the next copy is made or listed."""

from contextlib import suppress

from cortexfs.abi.errors import CtxError
from cortexfs.copies import making, marks
from cortexfs.copies.store import WorkspaceCopy, copies_folder
from cortexfs.host import files
from cortexfs.memory import waiting as waiting_memory
from cortexfs.service.instance import Instance


def remove_expired(instance: Instance) -> None:
    for entry in files.entries(copies_folder(instance)):
        with suppress(CtxError, OSError):
            if marks.is_expired(entry.path):
                waiting_memory.drop(instance, entry.name)
                making.discard(WorkspaceCopy.at(entry.path))
