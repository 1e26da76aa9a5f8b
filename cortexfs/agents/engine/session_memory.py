"""Read from a session's context what memory needs: what it holds, says and has left open.

Before a compaction, the task, the plan and the edited files are saved as a handoff of that session.
So a session that dies half way leaves its state in the next brief. The handoff is closed when a
later run ends well with no step of the plan open, and otherwise expires after a week.
"""

from itertools import takewhile

from cortexfs.abi.text import one_line
from cortexfs.agents.prompt.context import Context, is_task
from cortexfs.tools.shell_calls import unwrap

_MAX_FILES = 20

# What the user said, with each answer.
Exchanges = list[tuple[list[str], str]]


def held_text(context: Context) -> str:
    """Return the text of the next request."""
    parts = [*context.prefix.parts.values()] if context.prefix else []
    if context.summary:
        parts.append(context.summary.message().content)
    return "\n".join([*parts, *(entry.message.content for entry in context.entries)])


def exchanges(context: Context, run: str, task: str) -> Exchanges:
    """Return what the user said in a run, with each answer. The last may have no answer."""
    latest = takewhile(lambda entry: entry.message.run in (run, ""), reversed(context.entries))
    messages = [entry.message for entry in latest if entry.message.run][::-1]
    found: Exchanges = []
    # A compaction may have taken the task out of the context.
    said = [task] if all(message.content != task for message in messages) else []
    for message in messages:
        if is_task(message):
            said.append(message.content)
        elif message.role == "assistant" and not message.tool_calls:
            # After a failed check, the later answer replaces the earlier.
            found.append((said or (found.pop()[0] if found else []), message.content))
            said = []
    return [*found, (said, "")] if any(said) else found


def plan(context: Context) -> tuple[list[str], list[str]]:
    """Return the finished and the open steps of the model's latest plan."""
    for entry in reversed(context.entries):
        for call in reversed(entry.message.tool_calls):
            match unwrap(call):
                case "plan.update", {"steps": list(steps), **others}:
                    done = count if isinstance(count := others.get("done"), int) else 0
                    return [*map(str, steps[:done])], [*map(str, steps[done:])]
    return [], []


def open_state(context: Context) -> tuple[list[str], list[str]]:
    """Return the items for a handoff: what is done, and what comes next. No model is asked."""
    done, next_steps = plan(context)
    paths: dict[str, None] = {}
    remark = ""
    for entry in context.entries:
        remark = entry.message.content or remark if entry.message.role == "assistant" else remark
        for call in entry.message.tool_calls:
            match unwrap(call):
                case "fs.write" | "fs.replace", {"path": str(path)}:
                    paths[path] = None
    if paths:
        done.append(f"Edits were tried in: {', '.join([*paths][-_MAX_FILES:])}")
    if remark:
        done.append(f"The agent last said: {one_line(remark, 600)}")
    return done, [f"The task: {context.task()}", *next_steps]
