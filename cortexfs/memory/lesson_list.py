"""List the lessons. The inbox does this, so it loads nothing that searches or changes them."""

from cortexfs.memory import records
from cortexfs.memory.records import Record
from cortexfs.memory.scope import MemoryScope
from cortexfs.memory.search.index import with_index


def list_lessons(scope: MemoryScope) -> list[Record]:
    """Return the lessons, newest first. A repository's lesson is omitted if the user has a copy."""
    found = with_index(scope, lambda index: index.records("f.kind = 'lesson' AND NOT f.archived"))
    if any(record.origin == "repo" for record in found):
        where = "f.kind = 'lesson' AND t.origin = 'store'"
        own = with_index(scope, lambda index: index.records(where))
        known = {(r.project, i) for r in own for i in (r.id, records.derived_id(r.read()[1]))}
        found = [r for r in found if r.origin == "store" or (r.project, r.id) not in known]
    return found
