"""Set up a project: its file, preferences, skills, adapters, guard.

Enter accepts a question's default, and Ctrl-D skips the remaining questions. The command starts
CortexFS if it is down, and is safe to run again.
"""

import argparse
import os
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import cortexfs
from cortexfs.abi.errors import CtxError, explain, invalid
from cortexfs.abi.project_file import PROJECT_FILE
from cortexfs.abi.text import plural
from cortexfs.adapters import installing, wanted_edits
from cortexfs.adapters.coding_agents import CODING_AGENTS
from cortexfs.guard import guard_rules
from cortexfs.host import files
from cortexfs.host.console import say, warn
from cortexfs.importers import agentic_stack
from cortexfs.importers.importer import Importer
from cortexfs.memory.records import PREFERENCES
from cortexfs.memory.scope import store_of
from cortexfs.operations import project_setup
from cortexfs.service.instance import Instance, locate
from ctxtool.common import guarding
from ctxtool.common.adapting import adapt, project_of, report_edits
from ctxtool.common.starting import keep_up

# Each key labels a line of preferences.md, and its value is the question that fills it in.
_PREFERENCES = {
    "Languages and tools": "Which languages and tools do you prefer?",
    "Answers": "How should agents answer (short, with reasons, in which language)?",
    "Tests and commits": "Any rule for tests or commits?",
    "Ask first": "What must an agent never do without asking?",
}


def define(parser: argparse.ArgumentParser) -> None:
    summary = "ask nothing: skip the preferences, and accept every offer"
    parser.add_argument("--yes", "-y", action="store_true", help=summary)


class _Setup:
    """The questions and steps of one `ctx init`. `ended` is set once the input has ended."""

    def __init__(self, instance: Instance, project: str, yes: bool) -> None:
        self._instance = instance
        self._project = project
        self._yes = yes
        self.ended = False
        self.status = 0

    def _ask(self, question: str) -> str:
        if self._yes or self.ended:
            return ""
        say(f"{question} ", end="", file=sys.stderr)
        line = files.as_text(sys.stdin.buffer.readline(1 << 16)) if sys.stdin else ""
        if not line or not sys.stdin.isatty():
            warn("")
        if not line:
            self.ended = True
            warn("the rest is skipped; to accept every offer: ctx init --yes")
        return " ".join(line.split())

    def _agrees(self, question: str) -> bool:
        while (answer := self._ask(f"{question} [Y/n]").lower()) not in ("", "y", "yes", "n", "no"):
            warn("answer y or n")
        return not self.ended and not answer.startswith("n")

    def _preferences(self) -> None:
        file = f"{store_of(self._instance)}/{PREFERENCES}"
        if os.path.islink(file):
            raise invalid(f"{file} is a link", "memory reads only regular files")
        present = files.read_to_edit(file)
        unanswered = {k: v for k, v in _PREFERENCES.items() if f"- {k}: " not in present}
        if unanswered and not self._yes:
            warn("Preferences go to every agent, in every project. Enter skips a question.")
        answers = ((label, self._ask(question)) for label, question in unanswered.items())
        if lines := "".join(f"- {label}: {answer}\n" for label, answer in answers if answer):
            files.write_edited(file, present, f"{present.rstrip()}\n{lines}".lstrip("\n"))
            say(f"wrote {file}")

    def _import(self) -> None:
        folder = f"{self._project}/.agent"
        has_content = any(os.path.isdir(f"{folder}/{name}") for name in ("memory", "skills"))
        if has_content and self._agrees("Import the memory and skills in .agent/?"):
            source = agentic_stack.locate(folder)
            importer = Importer(self._instance, "agentic-stack", source, dry_run=False)
            counts = Counter(line.outcome for line in importer.run(agentic_stack.import_items))
            say(f"imported {counts['imported']} from .agent/, and skipped {counts['skipped']}")

    def _skills(self) -> None:
        folder = f"{self._instance.home()}/skill"
        shipped = sorted(Path(cortexfs.__path__[0], "data/skills").glob("*/SKILL.md"))
        by_name = {file.parent.name: file for file in shipped}
        new = {name: f for name, f in by_name.items() if not os.path.lexists(f"{folder}/{name}")}
        if new and self._agrees(f"Add the starter skills {', '.join(new)}?"):
            for name, file in new.items():
                files.write(f"{folder}/{name}/SKILL.md", file.read_bytes())
            say(f"added {plural(len(new), 'skill')} to {folder}")

    def _adapters(self) -> None:
        backups = installing.read_backup_log()
        for name in [name for name in CODING_AGENTS if wanted_edits.signs_of(name, self._project)]:
            is_new = not backups.has(installing.adapter_key(name, self._project))
            if is_new and self._agrees(f"Give {name} this memory and these skills?"):
                self.status |= report_edits(adapt(self._instance, name, self._project))
                say(f"adapted {name}; to undo it: ctx adapt {name} --remove")
                if note := CODING_AGENTS[name].note:
                    say(note)

    def _guard(self) -> None:
        names = ", ".join(map(os.path.relpath, guard_rules.well_known_paths(self._project)))
        if names and self._agrees(f"Guard {names} against deletion and damage?"):
            guarding.guard_paths([], auto=True)

    def _project_file(self) -> None:
        if os.path.lexists(f"{self._project}/{PROJECT_FILE}"):
            if notice := project_setup.notice_for("coder", workspace=self._project):
                warn(notice)  # Even --yes must not trust a file that nobody has seen.
            return
        check = project_setup.find_test_command(self._project)
        with_check = f", with `{check}` as the check of every task" if check else ""
        if self._agrees(f"Write {PROJECT_FILE}{with_check}?"):
            path = project_setup.write_first_file(self._instance, self._project, check)
            say(f"wrote {path}{with_check}; commit it to share it")

    def steps(self) -> list[Callable[[], None]]:
        """Return the steps in order: adapters link the skills, and the guard covers their files."""
        return [
            self._preferences,
            self._import,
            self._skills,
            self._adapters,
            self._guard,
            self._project_file,
        ]


def run(args: argparse.Namespace) -> int:
    project = project_of(instance := locate())
    keep_up(instance)
    setup = _Setup(instance, project, args.yes)
    for step in setup.steps():
        try:
            step()
        except (CtxError, OSError) as error:
            warn(str(explain(error)))
            setup.status = 1
    how = "partly set up" if setup.status or setup.ended else "set up"
    say(f'{project} is {how}; try: {instance.root}/agent/coder "explain this project"')
    return setup.status
