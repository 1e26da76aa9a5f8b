"""A workspace's instructions, and skills. They are text for the model, and grant nothing.

Each folder from the workspace's top to the starting directory gives its AGENTS.md, or else its
CLAUDE.md or .claude/CLAUDE.md, and its CLAUDE.local.md. The instructions of any other folder come
with the result of the first call that uses a file there. A project's instructions can import files
from the workspace, and the user's own can import files from their folder, up to 8,000 tokens in
all. A workspace's files are read as the agent sees them, so a link that leaves the workspace is not
followed.

A skill with `disable-model-invocation: true` is not offered to the model. If a task holds one of a
skill's `triggers`, the skill is sent along, up to three skills and 2,000 tokens.
"""

import os
import re
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import PurePosixPath

import msgspec

from cortexfs.abi import frontmatter, text, tokens
from cortexfs.abi.errors import CtxError
from cortexfs.abi.limits import MIB
from cortexfs.abi.paths import within
from cortexfs.abi.patterns import lazy_pattern
from cortexfs.agents.prompt.compaction import clip
from cortexfs.copies.store import WorkspaceCopy
from cortexfs.sandbox import user_skills
from cortexfs.sandbox import workspace_paths as workspaces
from cortexfs.sandbox.spec import HideLists, SandboxPolicy
from cortexfs.sandbox.workspace.search import hiding_line, is_exempt
from cortexfs.sandbox.workspace.secret_content import is_plausible, is_secret_file
from cortexfs.service.instance import Instance, user_home

INSTRUCTION_TOKENS = 8000
LISTED_TOKENS = 2000
OFFERED_SKILLS = 3
OFFERED_TOKENS = 2000
_INSTRUCTION_FILES = ("AGENTS.md", "CLAUDE.md")
_WORKSPACE_FILES = (*_INSTRUCTION_FILES, ".claude/CLAUDE.md")
_OTHER_AGENTS_FILES = (".agents/AGENTS.md", ".codex/AGENTS.md", ".claude/CLAUDE.md")
_IMPORT_DEPTH, _MAX_IMPORTS = 5, 50
_IMPORT = lazy_pattern(r"(?<!\S)@((?:\\ |\S)+)")
_ADAPTER_BLOCK = lazy_pattern(r"^<!-- cortexfs:begin -->\n.*?^<!-- cortexfs:end -->", re.M | re.S)
_CODE = lazy_pattern(r"```.*?(?:```|\Z)|`[^`\n]*`", re.DOTALL)


class ConfinedFolder(msgspec.Struct, frozen=True):
    """A folder that is read for an agent, without its hidden files and without leaving it."""

    root: str
    hide: HideLists = ()
    masked: tuple[str, ...] = ()

    def read(self, relative: str) -> str | None:
        named = os.path.normpath(relative)  # A hidden link hides its target.
        with suppress(OSError, ValueError):
            handle = os.open(f"{self.root}/{relative}", os.O_PATH)
            try:
                # Check the file that was really opened, so that swapping a link gains nothing.
                real = os.readlink(f"/proc/self/fd/{handle}")
                is_visible = self._is_visible(real) and not hiding_line(self.hide, named)
                if is_visible and self.hide and is_plausible(os.path.basename(real)):
                    is_visible = not is_secret_file(real) or is_exempt(self.hide, named)
                if is_visible and stat.S_ISREG(os.fstat(handle).st_mode):
                    with open(f"/proc/self/fd/{handle}", "rb") as file:
                        return re.sub("\r\n?", "\n", text.decode_with_note(file.read(MIB), named))
            finally:
                os.close(handle)
        return None

    def names(self, relative: str) -> list[str]:
        with suppress(OSError):
            return os.listdir(f"{self.root}/{relative}")
        return []

    def _is_visible(self, real: str) -> bool:
        if not within(real, self.root) or any(within(real, folder) for folder in self.masked):
            return False
        relative = PurePosixPath(os.path.relpath(real, self.root))
        # A sandbox masks the tokens in a git directory's files.
        in_git = ".git" in relative.parts or any(
            os.path.isfile(f"{self.root}/{above}/HEAD")
            and os.path.isdir(f"{self.root}/{above}/objects")
            for above in relative.parents
        )
        return not (in_git or hiding_line(self.hide, str(relative)))


class ConfinedCopy(msgspec.Struct, frozen=True):
    """A private copy, read like a `ConfinedFolder` and without being mounted."""

    copy: WorkspaceCopy
    hide: HideLists

    def read(self, relative: str) -> str | None:
        if hiding_line(self.hide, os.path.normpath(relative)):
            return None
        place = self.copy.resolve(relative)
        return place and ConfinedFolder(place[0], self.hide).read(place[1])

    def names(self, relative: str) -> list[str]:
        place, tops = self.copy.resolve(relative), (self.copy.tree, *self.copy.lower_layers)
        return (
            [name for top in tops for name in ConfinedFolder(top).names(place[1])] if place else []
        )


Source = ConfinedFolder | ConfinedCopy


class Skill(msgspec.Struct, frozen=True):
    """One folder with a SKILL.md."""

    name: str
    description: str
    triggers: tuple[str, ...]
    body: str
    source_folder: Source
    folder: str
    shown_at: str
    """Where the agent sees its folder."""
    is_offered: bool
    """False if only the user may start it."""

    def matches(self, task: str) -> int:
        """Return how many of the skill's triggers occur in the task."""
        words = " ".join(task[:20_000].casefold().split())
        phrases = (" ".join(trigger.casefold().split()) for trigger in self.triggers)
        # Only a Latin letter or digit extends a word: other scripts write no spaces.
        patterns = (rf"(?<![a-z0-9]){re.escape(p)}(?![a-z0-9])" for p in phrases if p)
        return sum(re.search(pattern, words) is not None for pattern in patterns)


def _load_skill(source_folder: Source, folder: str, shown_at: str) -> Skill | None:
    source = source_folder.read(f"{folder}/SKILL.md")
    if source is None:
        return None
    fields, body = frontmatter.split(source)
    # The Agent Skills specification leaves room for a field of ours only in `metadata`.
    metadata = fields["metadata"] if isinstance(fields.get("metadata"), dict) else {}
    triggers = metadata.get("triggers") or fields.get("triggers") or []
    triggers = triggers if isinstance(triggers, list) else str(triggers).split(",")
    return Skill(
        text.one_line(str(fields.get("name") or os.path.basename(shown_at)), 64),
        text.one_line(str(fields.get("description") or body.strip().partition("\n")[0]), 1024),
        tuple(map(str, triggers)),
        body.strip(),
        source_folder,
        folder,
        shown_at,
        str(fields.get("disable-model-invocation")).lower() != "true",
    )


def _imported_path(top: str, importer: str, word: str) -> str:
    """Return the path, relative to `top`, that `@word` names in the file `importer`."""
    path = re.sub("^~/", lambda _: f"{user_home()}/", word.rstrip(".,;:!?)").replace("\\ ", " "))
    if os.path.isabs(path) and "\0" not in path:
        return os.path.relpath(path if within(path, top) else os.path.realpath(path), top)
    return os.path.normpath(os.path.join(os.path.dirname(importer), path))


def _with_imports(source: Source, top: str, name: str, met: set[str], depth: int = 0) -> str:
    """Return a file's text, followed by that of each file in `top` that it names as `@path`."""
    parts = [content := source.read(name) or ""]
    if depth < _IMPORT_DEPTH:
        for named in _IMPORT.findall(_CODE.sub("", content)):
            path = _imported_path(top, name, named)
            if path not in met and len(met) < _MAX_IMPORTS:
                met.add(path)
                if imported := _with_imports(source, top, path, met, depth + 1).strip():
                    parts.append(f'<file name="{path}">\n{imported}\n</file>')
    return "\n\n".join(part.strip() for part in parts)


class WorkspaceInstructions:
    """Reads AGENTS.md and skills, as far as the agent could see them. It is made for one use."""

    def __init__(
        self, instance: Instance, policy: SandboxPolicy, workspace: str, copy: str = ""
    ) -> None:
        self._instance, self._hide = instance, policy.hide
        self._workspace: Source | None = None
        self._top = workspace
        if workspace and policy.access("mount", "workspace"):
            masked = (*workspaces.instance_folders(instance), *workspaces.KERNEL_FOLDERS)
            self._workspace = ConfinedFolder(workspace, policy.hide, masked)
            if copy and (own := WorkspaceCopy.load(instance, copy)).is_made:
                self._workspace = ConfinedCopy(own, policy.hide)

    def _first_of(self, source: Source, folder: str, files: Iterable[str]) -> dict[str, str]:
        """Return the first of these instruction files: its name, and its part of a prompt."""
        for name in (os.path.join(folder, file) for file in files):
            whole = _with_imports(source, self._top, name, {name})
            # The block of `ctx adapt` is for other agents, and must not hide the next file.
            if content := _ADAPTER_BLOCK.sub("", whole).strip():
                content = clip(content, INSTRUCTION_TOKENS, f"cut; read {name} for them")
                return {name: f"Instructions from the workspace's {name}:\n\n{content}"}
        return {}

    def _in_folder(self, source: Source, folder: str) -> dict[str, str]:
        """Return a folder's instructions for everyone, and then the user's private additions."""
        shared = self._first_of(source, folder, _WORKSPACE_FILES)
        return shared | self._first_of(source, folder, ["CLAUDE.local.md"])

    def below_top(self, directory: str) -> dict[str, str]:
        """Return the instructions of each folder on the way from the workspace to `directory`."""
        found: dict[str, str] = {}
        if self._workspace and within(directory, self._top) and directory != self._top:
            relative = PurePosixPath(os.path.relpath(directory, self._top))
            for folder in (*relative.parents[-2::-1], relative):
                found |= self._in_folder(self._workspace, str(folder))
        return found

    def _users_own(self) -> dict[str, str]:
        """Return the first file that the user has for all projects: ours, or another agent's."""
        ours = (f"{self._instance.home()}/{name}" for name in _INSTRUCTION_FILES)
        for path in (*ours, *(f"{user_home()}/{name}" for name in _OTHER_AGENTS_FILES)):
            folder, name = os.path.split(os.path.realpath(path))
            source = ConfinedFolder(folder, self._hide)
            if name.endswith(".md") and (content := _with_imports(source, folder, name, {name})):
                heading = f"Instructions from the user's own {os.path.basename(path)}:"
                content = clip(content, INSTRUCTION_TOKENS, "cut")
                return {f"home/{os.path.basename(path)}": f"{heading}\n\n{content}"}
        return {}

    def at_start(self, directory: str) -> dict[str, str]:
        """Return the user's instructions, and those that hold in `directory`, widest first."""
        top = self._in_folder(self._workspace, "") if self._workspace else {}
        return self._users_own() | top | self.below_top(directory)

    def skills(self) -> dict[str, Skill]:
        """Return the skills by name. A workspace's skill hides the user's of the same name."""
        found = [
            _load_skill(ConfinedFolder(folder, self._hide), ".", f"{user_skills.SHOWN_AT}/{name}")
            for name, folder in user_skills.folders(self._instance).items()
        ]
        if source := self._workspace:
            for parent in (".claude/skills", ".agents/skills"):
                names = sorted({*source.names(parent)})[: user_skills.MAX_SKILLS]
                folders = (f"{parent}/{name}" for name in names)
                found += (_load_skill(source, path, f"{self._top}/{path}") for path in folders)
        return {skill.name: skill for skill in found if skill}

    def listing(self) -> str:
        """Return a line for each skill. If they are many, the descriptions are shortened."""
        skills, lines = [skill for skill in self.skills().values() if skill.is_offered], ""
        for width in (1024, 300, 120, 40, 1):
            lines = "\n".join(f"- {s.name}: {text.one_line(s.description, width)}" for s in skills)
            if tokens.estimate(lines) <= LISTED_TOKENS:
                break
        return lines and f"Skills (skill.read gives one by name):\n{lines}"

    def _body(self, skill: Skill) -> str:
        """A skill's paths start at its folder, so one that has other files says where that is."""
        has_files = {*skill.source_folder.names(skill.folder)} - {"SKILL.md"}
        where = f"\n\n[Its paths are relative to {skill.shown_at}]" if has_files else ""
        return skill.body + where

    def offers(self, task: str, window: int) -> dict[str, str]:
        """Return the skills that the task triggers. One that would not fit is only named."""
        skills = self.skills()
        if started := skills.get(task.split(None, 1)[0][1:] if task[:1] == "/" else ""):
            return {started.name: f'<skill name="{started.name}">\n{self._body(started)}\n</skill>'}
        scored = [(skill.matches(task), skill) for skill in skills.values() if skill.is_offered]
        ranked = sorted((pair for pair in scored if pair[0]), key=lambda pair: -pair[0])
        offers, room = {}, min(OFFERED_TOKENS, window // 8)
        for _, skill in ranked[:OFFERED_SKILLS]:
            fits = (needed := tokens.estimate(skill.body)) <= room
            room -= needed if fits else 0
            body = self._body(skill) if fits else "It is long; get it with skill.read."
            offers[skill.name] = f'<skill name="{skill.name}">\n{body}\n</skill>'
        return offers

    def read(self, name: str, file: str) -> str:
        skills = self.skills()
        if name not in skills:
            known = ", ".join(skills) or "none"
            raise CtxError("ENOENT", f"there is no skill {name}", f"the skills are: {known}")
        skill = skills[name]
        content = (
            self._body(skill)
            if file == "SKILL.md"
            else skill.source_folder.read(f"{skill.folder}/{file}")
        )
        if content is None or ".." in file.split("/"):
            raise CtxError("ENOENT", f"the skill {name} has no readable file {file}")
        return content
