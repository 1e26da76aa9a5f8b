"""What a run was doing during a time in which files changed.

A coding agent with its own login counts as a plain command, since its model calls cannot be seen. A
tool call that the user has interrupted is in doubt if it was open for over 10 seconds. In a private
copy, every change during a command counts as the command's.
"""

from typing import Literal

# Between two steps of a program. call: it was in a tool call, or is a short command. idle: it is a
# coding agent, and was in no tool call. unseen: it is a long command whose steps we cannot see.
StepKind = Literal["call", "idle", "unseen"]

# call: a tool call. exact: a write whose one file is known, or an undo. delegating: a call of
# another agent, and delegated: one of that agent's calls. background: the time between two calls,
# with a process of the run's still running. crash: all that followed a run's last checkpoint.
CallKind = Literal[StepKind, "exact", "delegating", "delegated", "background", "crash"]
