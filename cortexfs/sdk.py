"""The public Python API of CortexFS: `@tool`, and a client of models, agents and tasks.

from cortexfs.sdk import Agent, Delta, Model, tool

@tool
def word_count(path: str) -> int:
    '''Count the words in a file.'''
    with open(path) as file:
        return len(file.read().split())

print(Model("main").ask("hello"))
for event in Agent("coder", workspace=".").events("fix the failing test"):
    if isinstance(event, Delta):
        print(event.text, end="")
"""

from cortexfs.abi.errors import CtxError
from cortexfs.abi.events import (
    ApprovalRequest,
    Delta,
    Done,
    Error,
    Event,
    Notice,
    ReasoningDelta,
    Said,
    Start,
    ToolCall,
    ToolResult,
    Usage,
)
from cortexfs.sdk_client import Agent, Model
from cortexfs.sdk_tasks import Task
from cortexfs.tools.function import Tool, ToolError, tool

__all__ = [
    "Agent",
    "ApprovalRequest",
    "CtxError",
    "Delta",
    "Done",
    "Error",
    "Event",
    "Model",
    "Notice",
    "ReasoningDelta",
    "Said",
    "Start",
    "Task",
    "Tool",
    "ToolCall",
    "ToolError",
    "ToolResult",
    "Usage",
    "tool",
]
