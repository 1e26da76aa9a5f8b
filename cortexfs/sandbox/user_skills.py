"""Finding the user's own skills, and showing them in a sandbox, so that their scripts can run."""

import os
from collections.abc import Iterator

from cortexfs.abi.paths import is_plain_path, within
from cortexfs.abi.policy import READ_SKILLS
from cortexfs.host.files import entries, known_names
from cortexfs.sandbox.spec import Bind, SandboxSpec, Tmpfs
from cortexfs.sandbox.workspace.search import Search, plain_masks
from cortexfs.service.instance import Instance, user_home

SHOWN_AT = "/ctx/home/skill"
MAX_SKILLS = 500
# A skill is often a clone, and its remote's URL may hold a token.
_GIT = (".git",)


def _found_in(parent: str, home: str) -> Iterator[tuple[str, str]]:
    for skill in known_names(parent)[:MAX_SKILLS]:
        # A manager of dotfiles links either the folder or its files. An agent that has worked in
        # the dotfiles may have made the link, but it can lead only to another skill.
        folder, name = os.path.split(real := os.path.realpath(f"{parent}/{skill}/SKILL.md"))
        is_skill = name == "SKILL.md" and os.path.isfile(real) and not within(home, folder)
        if is_skill and is_plain_path(f"{folder}/{skill}"):
            yield skill, folder


def folders(instance: Instance) -> dict[str, str]:
    """Return the real folder of each skill by its name. Those in the mount hide the others."""
    home = os.path.realpath(user_home())
    parents = (f"{home}/.claude/skills", f"{home}/.agents/skills", f"{instance.home()}/skill")
    found = dict(skill for parent in parents for skill in _found_in(parent, home))
    return dict(sorted(found.items()))


def add(spec: SandboxSpec) -> None:
    """Show the skills that have more than a SKILL.md, read-only and without their secrets."""
    if READ_SKILLS not in spec.policy.rights:
        return
    for name, folder in folders(spec.instance).items():
        if entries(folder)[1:]:
            os.makedirs(spec.folder + (target := f"{SHOWN_AT}/{name}"))
            spec.steps.append(Bind(folder, target, own=True))
            search = Search(folder, (*spec.policy.hide, _GIT), []).look_further(None)
            for hidden in plain_masks(search):
                place = target + hidden.path.removeprefix(folder)
                blank = Bind(spec.blank_file, place, own=True)
                spec.steps.append(blank if hidden.how == "hide-file" else Tmpfs(place, False))
