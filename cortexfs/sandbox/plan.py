"""A view as bwrap's arguments. Pure: it looks at no file."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator

from cortexfs.abi.errors import invalid
from cortexfs.abi.mounts import within
from cortexfs.sandbox.spec import Bind, Protection, SandboxSpec, Step, Symlink, Tmpfs

# bwrap takes 9000 arguments, and its start slows with the square of the mounts.
_MAX_STEPS = 1500


def _depth(path: str) -> int:
    return path.rstrip("/").count("/")


def covering(steps: list[Step], place: str) -> Step | None:
    """The step that decides what is seen at `place`: the deepest, and of those the last."""
    over = [step for step in steps if within(place, step.target)]
    return max(reversed(over), key=lambda step: _depth(step.target), default=None)


def _guarded(guard: Protection, cover: Bind, place: str, blank_file: str) -> Iterator[Step]:
    if guard.how == "hide-folder":
        yield Tmpfs(place, writable=False)
    elif guard.how == "hide-file":
        yield Bind(blank_file, place, own=True)
    elif cover.writable:
        yield cover._replace(source=guard.path, target=place, writable=False)


def _between(cover: Bind, place: str) -> Iterator[str]:
    while _depth(place := place.rpartition("/")[0]) > _depth(cover.target):
        yield place


def _pinned(step: Step, places: list[str]) -> list[Step]:
    """Keep the folders above a guard from being renamed, which would free it for the next sandbox.

    A mount point cannot be renamed, through any bind. So the mounts go on a first copy of the
    bind, which the second covers, and files still move and link across those folders.
    """
    pins = [Tmpfs(place) for place in sorted(places, key=_depth, reverse=True)]
    return [step, *pins, step] if pins else [step]


def _admitted(step: Step, guards: list[Protection]) -> Step | None:
    """A bind of something inside a guarded folder must not go round the guard."""
    if isinstance(step, Bind) and not step.own:
        around = {guard.how for guard in guards if within(step.source, guard.path)}
        if around - {"readonly"}:
            return None
        if around:
            return step._replace(writable=False)
    return step


def lay_out(view: SandboxSpec) -> list[Step]:
    """The view's steps with its guards applied, outermost first."""
    steps: list[Step] = []
    for wanted in dict.fromkeys(view.steps):
        step = _admitted(wanted, view.guards)
        # What an outer bind shows already needs no step, and a link could not be made there.
        cover = covering(steps, wanted.target)
        shown = isinstance(cover, Bind) and cover.source == cover.target
        same = isinstance(step, Bind) and step.source == step.target and not step.writable
        if step and not (shown and (same or isinstance(step, Symlink))):
            steps.append(step)
    binds = [step for step in steps if isinstance(step, Bind) and not step.own]
    pins: dict[Step, list[str]] = defaultdict(list)
    pinned: set[str] = set()
    for guard in sorted(set(view.guards), key=lambda guard: (_depth(guard.path), guard)):
        for place in filter(None, (bind.place_of(guard.path) for bind in binds)):
            cover = covering(steps, place)
            if isinstance(cover, Bind) and cover.place_of(guard.path) == place:
                steps += _guarded(guard, cover, place, view.blank_file)
                for above in _between(cover, place) if cover.writable else ():
                    if cover.host_path(above) not in pinned:
                        pinned.add(cover.host_path(above))
                        pins[cover].append(above)
        if len(steps) + len(pinned) > _MAX_STEPS:
            raise invalid(
                "the agent's `hide` patterns match too many files to mask",
                "hide their folder instead, or exempt it with a line that starts with !",
            )
    steps.sort(key=lambda step: _depth(step.target))
    return [one for step in steps for one in _pinned(step, pins[step])]


def arguments(view: SandboxSpec, steps: list[Step], bind: Callable[[Bind], list[str]]) -> list[str]:
    """`bind` gives the arguments for one bind, which depend on bwrap's version."""
    words = ["--unshare-all", "--unshare-user", "--cap-drop", "ALL"]
    words += ["--share-net"] if view.network else []
    words += ["--die-with-parent", "--new-session", "--hostname", "sandbox", "--clearenv"]
    words += ["--proc", "/proc", "--dev", "/dev"]
    for step in steps:
        match step:
            case Bind():
                words += bind(step)
            case Symlink():
                words += ["--symlink", step.text, step.target]
            case Tmpfs():
                words += ["--tmpfs", step.target]
    sealed = [step.target for step in steps if isinstance(step, Tmpfs) and not step.writable]
    if os.getuid() == 0:
        sealed.append("/proc")  # Root needs no capability to write the host's settings there.
    for target in (*sealed, "/"):
        words += ["--remount-ro", target]
    for name, value in view.environment.items():
        words += ["--setenv", name, value]
    return [*words, "--chdir", "/"]
