"""Notes that tell the model why git failed, and which masked files a command has met.

A command's output cannot be relied on for this, since `| tail` or `2>/dev/null` may have cut it.
So git reports its errors to a pipe of ours, through trace2, and inotify reports which stand-ins
were read.
"""

import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

import trio

from cortexfs.abi.paths import within
from cortexfs.abi.patterns import lazy_pattern
from cortexfs.abi.policy import Right
from cortexfs.host.inotify import INotify, close_later, flags
from cortexfs.sandbox.monitor import Monitor, Note
from cortexfs.sandbox.spec import WORKSPACE, SandboxSpec
from cortexfs.sandbox.workspace.credentials import is_settings_file
from cortexfs.sandbox.workspace.masks import Masks
from cortexfs.tools.protocol import Result

_MAX_ERROR_BYTES = 16384
_MAX_MASK_NOTES = 3
_READ_ONLY = "Read-only file system"
_GIT_PATH_IS_READ_ONLY = lazy_pattern(
    rf"\.git\b.*{_READ_ONLY}|{_READ_ONLY}.*\.git\b", re.IGNORECASE
)
_KEPT_LINES = lazy_pattern(
    rb"^(?:error .*|start .* stash\b.*|start git cat-file blob .*|exit .* code:1)\n", re.MULTILINE
)
# The masks' clean filter runs once each time that git reads a stand-in only to compare it.
_COMPARED = lazy_pattern(r"^start git cat-file blob '?:0:(?:.*/)?(.*?)'?\n", re.MULTILINE)
# `git stash` gives no reason when it cannot lock the index.
_FAILED_STASH = lazy_pattern(r"^start .* stash(?: (?:push|save|create|-).*)?\nexit ", re.MULTILINE)
_CANNOT_CHANGE = lazy_pattern(rf"resource busy|{_READ_ONLY}", re.IGNORECASE)
_FULL_PATH = lazy_pattern(r"""[\s'"‘`]/""")
_BUSY = lazy_pattern("resource busy", re.IGNORECASE)
_MISSING = lazy_pattern("^.*no such file or directory.*", re.IGNORECASE | re.MULTILINE)
_CANNOT_SIGN = lazy_pattern("failed to sign|unable to sign|signingkey|load public key|run gpg")


class Explanations(Monitor):
    """Explains the failures that the protections of one sandbox cause."""

    def __init__(self, spec: SandboxSpec, masks: Masks, trace: str) -> None:
        """`trace` is where to make the pipe that git writes to."""
        self._spec = spec
        self._masks = masks
        self._trace = trace
        self._pipe: int | None = None
        self._reads: INotify | None = None
        self._errors = b""
        self._explained: set[str] = set()
        os.mkfifo(trace, 0o600)

    async def start(self, pid: int, nursery: trio.Nursery) -> None:
        # As we hold it open for writing too, it never reaches its end.
        self._pipe = os.open(self._trace, os.O_RDWR | os.O_NONBLOCK)
        nursery.start_soon(self._follow, self._pipe)
        self._masks.on_mask = self._watch_reads  # The first mask may come during a call.

    async def _follow(self, pipe: int) -> None:
        while True:
            await trio.lowlevel.wait_readable(pipe)
            self._drain()

    def _drain(self) -> None:
        if self._pipe is not None:
            with suppress(BlockingIOError):
                data = os.read(self._pipe, 1 << 20)
                # The agent can write here too, and an unfinished line would take quadratic time.
                errors = _KEPT_LINES.findall(data, 0, data.rfind(b"\n") + 1)
                self._errors = (self._errors + b"".join(errors))[-_MAX_ERROR_BYTES:]

    def _stand_ins_read(self) -> Counter[str]:
        """Return how often each stand-in that has been read was opened."""
        events = self._reads.read(timeout=0) if self._reads else []
        opened = Counter(event.name for event in events if event.mask & flags.OPEN)
        read = {event.name for event in events if event.mask & flags.ACCESS}
        return Counter({name: max(opened[name], 1) for name in read})

    def _watch_reads(self) -> None:
        if self._masks.by_path and not self._reads:
            with suppress(OSError):
                self._reads = INotify(nonblocking=True)
                self._reads.add_watch(self._masks.folder, flags.ACCESS | flags.OPEN)

    async def before_call(self) -> None:
        self._watch_reads()
        self._stand_ins_read()

    def after_call(self, result: Result) -> Iterator[Note]:
        self._drain()
        trace, self._errors = self._errors.decode(errors="replace"), b""
        compared = Counter(_COMPARED.findall(trace))
        trace = _COMPARED.sub("", trace)
        git_errors = "\n".join(re.findall("(?m)^error .*", trace))
        output = result.content[-_MAX_ERROR_BYTES:]
        is_refused = _READ_ONLY in git_errors or _FAILED_STASH.search(trace)
        if is_refused or (result.error and _GIT_PATH_IS_READ_ONLY.search(output)):
            yield from self._refusals()
        elif self._is_workspace_write(output):
            yield Note("the workspace is read-only", Right("mount", "workspace", "write"))
        yield from self._git_notes(git_errors)
        yield from self._pin_notes("\n".join(filter(_BUSY.search, output.splitlines())))
        if not result.error:
            output = "\n".join(filter(_CANNOT_CHANGE.search, output.splitlines()))
        # A masked file exists, so a missing one is another file of the same name.
        yield from self._mask_notes(
            _MISSING.sub("", f"{git_errors}\n{output}"), bool(result.error), compared
        )

    def _is_workspace_write(self, output: str) -> bool:
        """Whether a refused write names a path in a read-only workspace, or only relative ones."""
        top = self._spec.workspace
        if not top or self._spec.policy.access("mount", "workspace") != "read":
            return False
        refused = (line for line in output.splitlines() if _READ_ONLY.lower() in line.lower())
        # A line may start with the full path of the program that prints it.
        return any(
            top in line or WORKSPACE in line or not _FULL_PATH.search(line) for line in refused
        )

    def _refusals(self) -> Iterator[Note]:
        for name, what in (("git", "the git directory"), ("workspace", "the workspace")):
            if name == "git" and self._spec.copy:  # A copy's git needs no rule.
                continue
            if self._spec.workspace and self._spec.policy.access("mount", name) != "write":
                yield Note(f"{what} is read-only", Right("mount", name, "write"))

    def _git_notes(self, git_errors: str) -> Iterator[Note]:
        top = self._spec.workspace
        if _CANNOT_SIGN.search(git_errors):
            yield Note("the sandbox has no signing key; use --no-gpg-sign, and the user can sign")
        if top and "not a git repository" in git_errors and (above := _repository_above(top)):
            yield Note(
                f"the repository is {above}, of which only this subfolder is the workspace;"
                " git works in a session that the user starts without --workspace"
            )

    def _as_seen(self, text: str) -> str:
        """Name the files of a private copy by the paths that the agent knows."""
        for copy in self._spec.copies:
            text = text.replace(copy.tree, copy.workspace)
        return text

    def _pin_notes(self, failure: str) -> Iterator[Note]:
        """Explain a folder that could not be renamed, because of what is protected below it."""
        top = self._spec.workspace
        if failure and top:
            for protection in self._spec.protections:
                folder = path = self._as_seen(protection.path)
                while within(folder := os.path.dirname(folder), top) and folder not in (top, "/"):
                    name = re.escape(os.path.basename(folder))
                    if re.search(rf"""[\s/'"‘]{name}/?['"’:]""", failure):
                        yield Note(
                            f"{folder} cannot be renamed or removed here, since {path} in it is"
                            " hidden or read-only; move its other files, or ask the user to"
                            " rename it"
                        )
                        return

    def _mask_notes(self, failure: str, has_failed: bool, compared: Counter[str]) -> Iterator[Note]:
        """Explain the masks that a failure names, and those that the call has read.

        A command that succeeds may do so only because of a mask, as a test that skips itself does.
        """
        read = self._stand_ins_read()
        if not read and not failure.strip():
            return
        spec = self._spec
        notes: list[Note] = []
        unnamed = 0
        hide_file = f"{spec.instance.root}/agent/{spec.policy.agent}.d/hide"
        if len(spec.policy.hide) > 1:
            hide_file += ", and to that of its ancestors"
        # Of many, those that have not been explained yet come first.
        for path in sorted(self._masks.by_path, key=self._explained.__contains__):
            mask = self._masks.by_path[path]
            name = os.path.basename(path)
            if mask.match.kind == "git-file":
                named = name == "config" and re.search("could not (write config|set)", failure)
                is_cause = bool(named) and _READ_ONLY not in failure
            else:
                is_cause = bool(re.search(rf"(?<![\w.]){re.escape(name)}(?!\.?\w)", failure))
                # A package manager reads its settings on every run, and git lists every folder.
                is_routine = mask.match.kind == "folder" or is_settings_file(mask.match.relative)
                is_new = path not in self._explained and (has_failed or mask.match.kind == "file")
                is_read = read[os.path.basename(mask.stand_in)] > compared[name]
                if is_read and (is_new or not is_routine):
                    is_cause = True
            is_there = is_cause and os.path.lexists(
                mask.match.stored_at or path
            )  # It may have moved.
            if is_there and len(notes) < _MAX_MASK_NOTES:
                self._explained.add(path)
                notes.append(Note(self._as_seen(self._masks.explain(mask, hide_file))))
            elif is_there:
                unnamed += 1
        yield from notes
        if unnamed:
            yield Note(f"this call met {unnamed} more of the hidden files")

    def close(self) -> None:
        if self._pipe is not None:
            os.close(self._pipe)
        if self._reads:
            close_later(self._reads)
        self._pipe = self._reads = None


def _repository_above(top: str) -> str:
    folder = top
    while folder != "/" and not os.path.exists(f"{folder}/.git"):
        folder = os.path.dirname(folder)
    return "" if folder in ("/", top) else folder
