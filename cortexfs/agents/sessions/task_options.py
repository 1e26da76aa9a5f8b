"""The options with which a task goes on: those of its last run, for a reply and for its check."""

from msgspec.structs import replace

from cortexfs.abi.requests import RunOptions
from cortexfs.agents.sessions.session import Session


def stored(session: Session) -> RunOptions:
    return session.load("options", RunOptions) or RunOptions()


def remember(session: Session, given: RunOptions) -> None:
    """Store a run's options. A run that names no check or group leaves the task with its own."""
    before = stored(session)
    options = replace(
        RunOptions(**given.chosen()),
        check=given.check or before.check,
        group=given.group or before.group,
        # Where the session works is settled by now.
        isolate=None,
        mounts=[],
        from_ref="",
    )
    if options != before:
        session.save("options", options)
