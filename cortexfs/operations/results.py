"""What the operations on a session's changes return. Paths are relative to the workspace."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

from msgspec import Struct

from cortexfs.abi.errors import CtxError
from cortexfs.abi.text import one_line
from cortexfs.checkpoints.database import Change, RunSpan

if TYPE_CHECKING:
    from cortexfs.checkpoints.undo_plan import UndoPlan


class ChangedPath(Struct):
    """One path that was, or would be, changed."""

    path: str
    change: str
    """`added`, `changed` or `deleted`."""
    kind: str
    """`file`, `link`, `folder`, `large`, `ignored` or `unreadable`."""
    has_file: bool
    """False if there is only a folder, on both sides."""
    uncovered: str = ""
    """Why undo cannot take the change back, if it cannot."""
    ignored_root: str = ""
    """If git ignores the path, the topmost ignored path at or above it."""

    @classmethod
    def of(cls, change: Change, *, is_covered: bool = False, root: bytes = b"") -> "ChangedPath":
        entry = change.new or change.old
        reason = "" if is_covered else change.uncovered
        kind = entry.kind if entry else ""
        return cls(change.name, change.how, kind, change.has_file, reason, os.fsdecode(root))


class LeftInCopy(Struct):
    """What a user should know of a private copy, beside the changes that an apply takes."""

    ignored: list[str] = []
    """The changed files and folders that git ignores."""
    refused: dict[str, str] = {}
    """What is never applied, with the reason."""
    commits: list[str] = []
    """The branches and repositories of the copy that have commits which are nowhere else."""
    reverted: list[str] = []
    """The files in which the changes take back what the user had not committed."""


class Diff(Struct):
    """The changes of one run, or all that wait in a private copy."""

    session: str = ""
    """Empty if the agent has changed nothing here."""
    run: str = ""
    """Empty for the whole of a copy."""
    description: str = ""
    changes: list[ChangedPath] = []
    patch: bytes = b""
    unshown: list[str] = []
    """The changes that the patch lacks, because they are too large."""
    doubtful: list[tuple[ChangedPath, str]] = []
    """What someone else may have changed during the run, with the reason."""
    left: LeftInCopy | None = None
    unresolved: list[str] = []
    """The conflicts that a sync has left in the copy."""
    has_unfinished_apply: bool = False
    ignored: list[str] = []
    """The ignored files and folders in which the run has changed something, left out above."""
    lost: list[ChangedPath] = []
    """What the run has destroyed, and undo cannot bring back."""
    spared: list[str] = []
    """What changed while the run's coding agent was in no tool call."""
    autorun: list[str] = []
    """The changed files that make git, an editor or a coding agent run commands."""


class Applied(Struct):
    """What an apply has written into the real tree, or would write."""

    session: str
    changes: list[ChangedPath]
    conflicts: dict[str, str]
    """The paths that could not be merged, with the reason."""
    marked: list[str]
    """Those of the conflicts that have conflict markers now. The others go on waiting."""
    left: LeftInCopy
    was_cut_off: bool = False
    """Whether this finished an earlier apply."""
    autorun: list[str] = []
    """The changed files that make git, an editor or a coding agent run commands."""


class Branch(Struct):
    """A branch that was made from a private copy."""

    name: str
    commit: str
    new_commits: int
    repository: str = ""
    """The path from the workspace, if it is in a further repository."""


class Branched(Struct):
    """The branch that was asked for, and then one for each other line of the agent's commits."""

    session: str
    branches: list[Branch]
    left: LeftInCopy
    autorun: list[str] = []
    """The changed files that make git, an editor or a coding agent run commands."""


class Synced(Struct):
    """What a sync has changed in a private copy."""

    session: str
    changes: list[ChangedPath]
    conflicts: dict[str, str]
    marked: list[str]
    kept: list[str]
    """The ignored files and folders that stay as the agent has changed them."""


class Undone(Struct):
    """What an undo has written, or would write."""

    run: str
    description: str
    changes: list[ChangedPath]
    conflicts: list[str]
    """What stays as it is, since someone else may have changed it."""
    older: list[str]
    """What stays, since the run moved it from an ignored place and it is the only copy."""
    uncovered: list[ChangedPath]
    was_cut_off: bool
    """Whether this finished an earlier undo."""
    is_complete: bool
    """False if something is lost, or if a file changed while the undo was writing."""
    lost: list[ChangedPath] = []
    """Those of the uncovered changes that have destroyed something."""
    spared: list[str] = []
    """What stays, since it changed while the run's coding agent was in no tool call."""
    unlisted: list[str] = []
    """The ignored folders with so many files that a change in them may have gone unseen."""

    @classmethod
    def of(cls, span: RunSpan, plan: "UndoPlan", description: str, planned: int) -> "Undone":
        """`planned` is how many steps the plan had before it was carried out."""
        return cls(
            span.id,
            description,
            [
                ChangedPath.of(step, is_covered=True, root=plan.ignored.get(step.path, b""))
                for step in plan.steps
            ],
            [change.name for change in plan.conflicts],
            [change.name for change in plan.older],
            list(map(ChangedPath.of, plan.uncovered)),
            was_cut_off=span.is_unfinished_undo,
            is_complete=len(plan.steps) == planned and not plan.lost,
            lost=list(map(ChangedPath.of, plan.lost)),
            spared=list(map(os.fsdecode, plan.spared)),
            unlisted=list(map(os.fsdecode, plan.unlisted)),
        )


def refusal(plan: "UndoPlan") -> CtxError:
    reasons = by_reason({change.name: why for change, why in plan.conflicts.items()})
    explained = "; and ".join(f"these were {why}: {paths}" for why, paths in reasons.items())
    remedy = "undo the rest with --keep-mine, or these too with --force"
    return CtxError("EBUSY", f"nothing was undone, since {explained}", remedy)


def names(paths: Iterable[str | bytes], limit: int = 400) -> str:
    """Return paths as one short line."""
    return one_line(", ".join(map(os.fsdecode, paths)), limit)


def by_reason(reasons: dict[str, str]) -> dict[str, str]:
    """Return, for each reason, its paths as one short line."""
    distinct = sorted(set(reasons.values()))
    return {why: names(path for path in reasons if reasons[path] == why) for why in distinct}


def with_reasons(reasons: dict[str, str]) -> str:
    return "; ".join(f"{paths} ({why})" for why, paths in by_reason(reasons).items())


def decoded(reasons: dict[bytes, str]) -> dict[str, str]:
    return {os.fsdecode(path): why for path, why in reasons.items()}
