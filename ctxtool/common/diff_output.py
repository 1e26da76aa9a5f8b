"""Print a diff, with warnings about what its patch leaves out."""

import argparse
import sys

from cortexfs.host.console import warn
from cortexfs.operations.diff import PatchKind
from cortexfs.operations.results import Diff, by_reason, names
from ctxtool.common import patches
from ctxtool.common.printing import show_json


def _as_json(found: Diff) -> dict[str, object]:
    rows = list(map(patches.row_of, found.changes))
    if not found.session:
        return {"run": None, "changes": rows}
    fields: dict[str, object] = {
        "run": found.run or None,
        "session": found.session,
        "changes": rows,
        "autorun": found.autorun,
    }
    if left := found.left:
        fields |= {"ignored": left.ignored, "refused": list(left.refused), "commits": left.commits}
        return fields | {"conflicts": found.unresolved, "reverted": left.reverted}
    doubtful = [patches.row_of(change) | {"reason": why} for change, why in found.doubtful]
    fields |= {"doubtful": doubtful, "ignored": found.ignored, "spared": found.spared}
    return fields | {"lost": [change.path for change in found.lost]}


def _warn(found: Diff, is_whole: bool) -> None:
    for why, paths in by_reason({change.path: why for change, why in found.doubtful}).items():
        warn(f"these were {why}: {paths}")
    if found.ignored:
        warn(f"not shown, as git ignores them: {names(found.ignored, 200)}")
    if found.spared:
        warn(
            f"not shown, as they changed while the agent was in no tool call: {names(found.spared)}"
        )
    if unstored := [c.path for c in found.changes if c.uncovered]:
        warn(f"not shown, as checkpoints do not store them: {names(unstored)}")
    patches.warn_lost(found.lost)
    patches.warn_autorun(found.autorun)
    if found.unshown:
        warn(f"not shown, as they are too large: {names(found.unshown)}")
    if found.unresolved:
        warn(f"a sync has left conflicts in: {names(found.unresolved)}")
    if found.left and is_whole:
        patches.warn_left_out(found.left)
        patches.warn_reverted(found.left)


def patch_kind(args: argparse.Namespace) -> PatchKind:
    if args.json or args.stat:
        return "none"
    return "text" if sys.stdout.isatty() else "full"


def print_diff(found: Diff, agent: str, args: argparse.Namespace) -> None:
    if found.has_unfinished_apply:
        warn("an apply was cut off, so some of these may be in the real tree; apply to finish it")
    if args.json:
        show_json(_as_json(found))
        return
    if not found.session:
        warn(f"there is no record that {agent} changed this workspace")
    elif found.description and sys.stderr.isatty():
        warn(f"changes of {found.description}")
    if args.stat:
        patches.print_list([c for c in found.changes if c.has_file or found.run], [])
    patches.print_patch(found.patch)
    _warn(found, is_whole=not args.paths)
