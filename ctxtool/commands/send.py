"""Send a task to an agent (short for `ctx agent send`)."""

from ctxtool.commands.agent.send import define, run

__all__ = ["define", "run"]
