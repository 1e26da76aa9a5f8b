"""The memory that an authority reaches: its project, `common`, and the spaces it is granted."""

import os

from cortexfs.abi.names import check_name, is_name
from cortexfs.abi.policy import Right
from cortexfs.host import files
from cortexfs.memory.scope import MemoryScope
from cortexfs.tools.hosted_context import ToolContext


def granted_spaces(context: ToolContext) -> list[str]:
    """A person has no policy to name any, and asks for a space by its name."""
    top = f"{context.instance.root}/shared"
    names = filter(is_name, files.names(top) if context.agent else ())
    granted = (name for name in names if context.allows(Right("shared", name, "read")))
    return [name for name in granted if os.access(f"{top}/{name}/memory", os.R_OK | os.X_OK)]


def scope_of(context: ToolContext, space: str = "", permission: str = "read") -> MemoryScope:
    """A view for writing holds its one store alone."""
    if space:
        context.require(Right("shared", check_name(space, "space"), permission))
    return MemoryScope(
        context.instance,
        context.workspace,
        space,
        agent=context.agent,
        source=f"session:{context.agent}/{context.session}" if context.agent else "",
        also=granted_spaces(context) if permission == "read" and not space else (),
        may_write_repo=context.allows(Right("mount", "workspace", "write")),
    )
