"""The text of `ctx --help`, and of `ctx help --all`: the commands, grouped by task.

Each summary repeats the first line of its command's docstring, so that printing the help imports
no command. A test keeps the two equal, and fails if a command is missing here.
"""

GROUPS = {
    "Tasks": {
        "task": "Start several tasks, see which need you, and take those that pass.",
        "web": "Watch, compare and review tasks in a browser.",
    },
    "Set-up": {
        "init": "Set up a project: its file, preferences, skills, adapters, guard.",
        "up": "Mount CortexFS, and return when it is ready.",
        "down": "Stop the instance and unmount it, keeping its state.",
        "status": "Show whether the instance is up, and where its files are.",
        "doctor": "Test each part of the instance, and say how to fix failures.",
        "debug": "Switch the services' debug logging on or off.",
        "service": "Install or remove the systemd units that run the instance.",
        "bootstrap": "Restore missing shipped models, tools and agents.",
        "completion": "Print the script that completes ctx's commands in a shell.",
        "help": "Show the list of commands, or the help of one command.",
    },
    "Models": {
        "provider": "Add and remove model providers, and store their keys.",
        "prompt": "Save a prompt as a model file.",
        "chat": "List, search and remove your conversations with models.",
        "usage": "Show the tokens and cost of your model calls.",
        "serve": "Serve your models in OpenAI's and Anthropic's HTTP APIs.",
    },
    "Agents": {
        "agent": "Create, run and inspect agents.",
        "send": "Send a task to an agent (short for `ctx agent send`).",
        "repl": "Talk to an agent or a model interactively.",
        "acp": "Let an editor drive an agent, over the Agent Client Protocol.",
        "top": "Show a live view of tasks, agents, their memory and refusals.",
        "policy": "Show, check or change what an agent may do.",
        "secret": "Store credentials that agents can use, but never see.",
        "shared": "Create a space that users and agents can share.",
    },
    "Tools": {
        "tool": "Run a tool outside an agent, with your own rights.",
        "install": "Install tools from a Python file or a program.",
        "uninstall": "Remove a tool that you installed.",
        "mcp": "Use MCP servers as tools, or run CortexFS as one.",
    },
    "Memory": {
        "memory": "Store and search what was learned and decided.",
        "lesson": "Find, review and teach lessons, which are added to prompts.",
        "handoff": "Record the state of the work for whoever continues it.",
        "project": "Trust a project's file, and manage the projects of memory.",
        "import": "Import another program's memory.",
    },
    "Inbox": {
        "inbox": "List the tasks, lessons and messages that wait for you.",
        "msg": "Leave messages for agents, and read your own.",
        "job": "Queue tasks for agents, and collect the results.",
    },
    "Other coding agents": {
        "run": "Run a command, or another coding agent, in an agent's sandbox.",
        "adapt": "Give another coding agent this project's memory and skills.",
        "guard": "Protect coding agents' instruction files from damage.",
    },
    "Files and scripting": {
        "ls": "List a directory of the mount.",
        "cat": "Print a file of the mount.",
        "set": "Set a control file, or point model/main or helper at a model.",
        "file": "Show a file's type or attributes, or check control files.",
        "which": "Print the path of a model, agent or tool.",
        "exec": "Run a model, agent or tool by name.",
        "env": "Print the instance's variables as shell exports.",
        "root": "Print the directory where the instance is, or would be, mounted.",
        "path": "Print the directory of a shared space.",
    },
}
ALIASES = ("history", "resume")
# Only other programs run these, so they appear in the reference page alone.
UNLISTED = ("complete", "hook")

_EVERYDAY = {
    "Set-up": ("up", "provider", "init", "doctor"),
    "Work": ("task", "web", "run", "repl", "agent"),
    "Rights": ("policy", "secret", "mcp"),
    "Looking back": ("inbox", "usage", "memory"),
}
_USAGE = "usage: ctx [-h] [--version] COMMAND ...\n"
_START = """\
CortexFS runs many agents at once, each in a sandbox and on a private copy.

Start here:
  ctx up                      Mount CortexFS.
  ctx provider add anthropic  Add models (or openai, google, ollama, ...).
  ctx task new NAME TEXT      Start a task; add --with claude or --with codex.
  ctx task ls                 See which tasks ask, pass their check and merge.
  ctx task take NAME...       Merge the work, if its check passes on the result.
"""
_ARGUMENTS = "Run `ctx help COMMAND` for a command's arguments, such as `ctx help task new`.\n"


def _section(heading: str, summaries: dict[str, str]) -> str:
    rows = "".join(f"  {name:<11}{text}\n" for name, text in summaries.items())
    return f"{heading}:\n{rows}"


def overview() -> str:
    """Return the help of ctx itself, which has the everyday commands."""
    summaries = {name: text for group in GROUPS.values() for name, text in group.items()}
    sections = [
        _section(heading, {name: summaries[name] for name in names})
        for heading, names in _EVERYDAY.items()
    ]
    ending = f"Run `ctx help --all` for the other commands.\n{_ARGUMENTS}"
    return "\n".join([_USAGE, _START, *sections, ending])


def all_commands() -> str:
    sections = [_section(heading, summaries) for heading, summaries in GROUPS.items()]
    aliases = f"Aliases: {' and '.join(ALIASES)} are short for the same commands of `ctx agent`.\n"
    return "\n".join([_USAGE, *sections, aliases + _ARGUMENTS])
