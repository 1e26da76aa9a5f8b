"""The tool git.diff, with which an agent that has no shell can see a change."""

from cortexfs.tools import child_process
from cortexfs.tools.function import ToolError, tool
from cortexfs.tools.output import BoundedOutput

_SECONDS = 60


def _git(*words: str) -> str:
    output, errors = BoundedOutput(), BoundedOutput(spill=False)
    command = ["git", "--no-pager", "-c", "core.quotePath=false", *words]
    if child_process.run(command, _SECONDS, output, errors) != 0:
        raise ToolError(errors.finish().strip().partition("\nusage:")[0] or "git timed out")
    return output.finish()


@tool(
    name="git.diff",
    direct=True,
    readonly=True,
    parameters={
        "base": 'A commit to compare the files with, or a range: "main...HEAD", "HEAD~1..".',
        "path": "Show only this file or directory.",
        "stat": "List only the files, with their line counts.",
    },
)
def diff(base: str = "HEAD", path: str = "", stat: bool = False) -> str:
    """Show the uncommitted changes as a patch, or those since a commit. It names new files too."""
    _git("rev-parse", "--git-dir")
    paths = ["--", path or ":/"]
    flags = ["--no-color", "--no-ext-diff", "--no-textconv"]
    if stat:
        flags.append("--stat=200")
    text = _git("diff", *flags, "--end-of-options", base or "HEAD", *paths)
    if ".." not in base and (new := _git("ls-files", "--others", "--exclude-standard", *paths)):
        text += f"[new files that git does not track yet; read them with fs.read]\n{new}"
    return text or f"nothing differs from {base}; the latest commits are:\n{_log()}"


def _log() -> str:
    return _git("log", "--oneline", "--decorate", "--no-color", "-n", "10")
