"""Turning a `SandboxSpec` into bwrap's arguments. Nothing here looks at a file."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator

from cortexfs.abi.errors import invalid
from cortexfs.abi.paths import within
from cortexfs.sandbox.spec import Bind, File, Protection, SandboxSpec, Step, Symlink, Tmpfs

# bwrap takes 9000 arguments, and its start slows with the square of the mounts.
_MAX_STEPS = 1500
_OWN_FOLDER = "/run/cortexfs"


def _depth(path: str) -> int:
    return path.rstrip("/").count("/")


def covering(steps: list[Step], target: str) -> Step | None:
    """Return the step that decides what is seen at `target`: the deepest, and of those the last."""
    over = [step for step in steps if within(target, step.target)]
    return max(reversed(over), key=lambda step: _depth(step.target), default=None)


def _protecting_steps(
    protection: Protection, cover: Bind, target: str, blank_file: str
) -> Iterator[Step]:
    if protection.stand_in:
        yield Bind(protection.stand_in, target, protection.writable and cover.writable, own=True)
    elif protection.how == "hide-folder":
        yield Tmpfs(target, writable=False)
    elif protection.how == "hide-file":
        yield Bind(blank_file, target, own=True)
    elif cover.writable:
        yield cover._replace(source=protection.path, target=target, writable=False)


def _between(cover: Bind, target: str) -> Iterator[str]:
    while _depth(target := target.rpartition("/")[0]) > _depth(cover.target):
        yield target


def _pinned(step: Step, targets: list[str]) -> list[Step]:
    """Keep the folders above a protected path from being renamed, which would unprotect it later.

    A mount point cannot be renamed, through any bind. So the mounts go on a first copy of the
    bind, which the second covers, and files still move and link across those folders.
    """
    pins = [Tmpfs(target) for target in sorted(targets, key=_depth, reverse=True)]
    return [step, *pins, step] if pins else [step]


def _admitted(step: Step, spec: SandboxSpec) -> Step | None:
    """Drop or restrict a bind of something inside a protected folder."""
    if isinstance(step, Bind) and not step.own:
        protections = spec.protections
        # Spaces lie in the mount, and a copy in the state directory. Both are hidden as a whole.
        for own in (f"{spec.instance.root}/shared", *(copy.folder for copy in spec.copies)):
            if own and within(step.source, own):
                protections = [inner for inner in protections if within(inner.path, own)]
        around = {
            protection.how for protection in protections if within(step.source, protection.path)
        }
        if around - {"readonly"}:
            return None
        if around:
            return step._replace(writable=False)
    return step


def lay_out(spec: SandboxSpec) -> list[Step]:
    """Return the steps of `spec` with its protections applied, outermost first."""
    steps: list[Step] = []
    for wanted in dict.fromkeys(spec.steps):
        step = _admitted(wanted, spec)
        # What an outer bind shows already needs no step.
        cover = covering(steps, wanted.target)
        shown = isinstance(cover, Bind) and cover == Bind(cover.target, cover.target)
        if step and not (shown and step == Bind(step.target, step.target)):
            steps.append(step)
    # The kernel refuses to mount on a `File`, so the last step at its place is the only one.
    last = {step.target: step for step in steps}
    steps = [step for step in steps if not isinstance(step, File) or last[step.target] is step]
    # A link cannot be made inside a bind, which shows the host's own.
    mounts: list[Step] = [step for step in steps if not isinstance(step, Symlink)]
    steps = [
        step
        for step in steps
        if not (isinstance(step, Symlink) and isinstance(covering(mounts, step.target), Bind))
    ]
    binds = [step for step in steps if isinstance(step, Bind) and not step.own]
    pins: dict[Step, list[str]] = defaultdict(list)
    pinned: set[str] = set()
    for protection in sorted(
        set(spec.protections), key=lambda protection: (_depth(protection.path), protection)
    ):
        for target in filter(None, (bind.target_of(protection.path) for bind in binds)):
            cover = covering(steps, target)
            if isinstance(cover, Bind) and cover.target_of(protection.path) == target:
                steps += _protecting_steps(protection, cover, target, spec.blank_file)
                if cover.writable:
                    for above in _between(cover, target):
                        if cover.host_path(above) not in pinned:
                            pinned.add(cover.host_path(above))
                            pins[cover].append(above)
        if len(steps) + len(pinned) > _MAX_STEPS:
            raise invalid(
                "the agent's `hide` patterns match too many files to mask",
                "hide their folder instead, or exempt it with a line that starts with !",
            )
    steps.sort(key=lambda step: _depth(step.target))
    return [pinned for step in steps for pinned in _pinned(step, pins[step])]


def _file_flag(file: File, steps: list[Step]) -> str:
    """A file in our own part of the read-only root is written there. A mount is slower."""
    cover = covering([step for step in steps if step is not file], file.target)
    return "--file" if within(file.target, _OWN_FOLDER) and not cover else "--ro-bind-data"


def arguments(
    spec: SandboxSpec,
    steps: list[Step],
    bind: Callable[[Bind], list[str]],
    in_memory: Callable[[bytes], str],
) -> list[str]:
    """Return bwrap's arguments.

    `bind` gives those of one bind, which depend on its version. `in_memory` gives the number of a
    descriptor from which bwrap can read some data.
    """
    words = ["--unshare-all", "--unshare-user", "--cap-drop", "ALL"]
    if spec.policy.network:
        words.append("--share-net")
    words += ["--die-with-parent", "--new-session", "--hostname", "sandbox", "--clearenv"]
    words += ["--proc", "/proc", "--dev", "/dev"]
    for source, target in spec.devices:
        words += ["--dev-bind", source, target]
    for step in steps:
        match step:
            case Bind():
                words += bind(step)
            case File():
                data = in_memory(step.text.encode("utf-8", "surrogateescape"))
                words += ["--perms", f"{step.mode:04o}", _file_flag(step, steps), data, step.target]
            case Symlink():
                words += ["--symlink", step.text, step.target]
            case Tmpfs():
                words += ["--size", str(step.size or spec.tmpfs_bytes), "--tmpfs", step.target]
    readonly = [step.target for step in steps if isinstance(step, Tmpfs) and not step.writable]
    if os.getuid() == 0:
        readonly.append("/proc")  # Root needs no capability to write the host's settings there.
    for target in (*readonly, "/dev", "/"):
        words += ["--remount-ro", target]
    for name, value in spec.environment.items():
        words += ["--setenv", name, value]
    return [*words, "--chdir", "/"]
