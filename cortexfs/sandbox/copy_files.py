"""Making a private copy's files, without what no sandbox may show."""

from collections.abc import Callable
from functools import partial

from cortexfs.copies import lifecycle
from cortexfs.copies.store import WorkspaceCopy
from cortexfs.sandbox.masks import git_text_to_show
from cortexfs.sandbox.spec import HideLists
from cortexfs.sandbox.workspace import check_present, check_unmoved, never_scanned
from cortexfs.service.instance import Instance


def made_copy(
    instance: Instance, copy_id: str, hide: HideLists, report: Callable[[str], None]
) -> WorkspaceCopy:
    """Return a copy, and make its files first if need be. This blocks. `report` may raise."""
    if (copy := WorkspaceCopy.load(instance, copy_id)).is_made:
        return copy
    check_present(copy.workspace)
    check_unmoved(copy.workspace)
    return lifecycle.make(copy, never_scanned(instance), partial(git_text_to_show, hide), report)
