"""Import the `.agent` folder that agentic-stack keeps in a project.

The format is that of version 0.13.0. All but the skills go to the project that has the folder:

- Lessons and candidates: lessons, with all of their decisions; provisional and legacy ones become
  candidates, and the shipped examples are left out.
- `PREFERENCES.md`, and the rules that the user added to `permissions.md`: the project's
  preferences.
- `WORKSPACE.md`: an open handoff; the archived ones are closed.
- Decisions and domain knowledge: knowledge, without the template's examples.
- episodes, with the archived ones: an archived note for each day.
- skills: `home/UID/skill/NAME/`; one that runs a script in `.agent/`, or requires a file there, is
  skipped and stays there.
"""

import os
import re
from typing import Any

from cortexfs.abi.errors import invalid
from cortexfs.abi.names import is_name
from cortexfs.host import files
from cortexfs.importers import agentic_stack_defaults as defaults
from cortexfs.importers.importer import Importer
from cortexfs.memory.records import Fields, derived_id, line_of, list_of, utc

_LESSONS = "memory/semantic/LESSONS.md"
_EPISODES = "memory/episodic/AGENT_LEARNINGS.jsonl"
_PREFERENCES = "memory/personal/PREFERENCES.md"
_PERMISSIONS = "protocols/permissions.md"
_BULLET = re.compile(r"[-*+] +(.*(?:\n[ \t]+\S.*)*)")
_ACTIONS = {"staged": "stage", "graduated": "accept", "rejected": "reject", "reopened": "reopen"}
_CANDIDATE = re.compile(r"memory/candidates/(graduated/|rejected/)?[^/]+\.json")
# A skill needs its folder if it runs a script there, requires a file there, or edits its list of
# skills. Any other mention of a file does not keep it from working elsewhere.
_NEEDS_FOLDER = re.compile(
    r"\.agent/[\w./-]+\.(?:py|sh|js)\b|\b_manifest\.jsonl"
    r"|^preconditions:.*(?:\.agent/|\b(?:memory|protocols)/)",
    re.MULTILINE,
)
_NO_MEMORY = {
    r"^(harness|tools|protocols/tool_schemas)/|\.pyc?$|^protocols/hook_patterns\.json$": (
        "it is part of agentic-stack itself"
    ),
    r"^(AGENTS\.md|install\.json|skills/_[^/]+|memory/working/REVIEW_QUEUE\.md)$|/\.index/": (
        "agentic-stack generates it"
    ),
    r"(^|/)\.[^/]+$|\.(lock|log)$": "it holds no memory",
}


def locate(directory: str) -> str:
    """Return the agentic-stack folder that `directory` is or contains."""
    for folder in (f"{directory}/.agent", directory):
        if os.path.isdir(f"{folder}/memory") or os.path.isdir(f"{folder}/skills"):
            return os.path.realpath(folder)
    raise invalid(f"{directory} holds no agentic-stack memory", "name a project's .agent folder")


def _history(candidate: dict[str, Any]) -> list[dict[str, str]]:
    return [
        {
            "time": utc(step.get("ts")),
            "action": _ACTIONS.get(line_of(step, "action"), line_of(step, "action")),
            "by": line_of(step, "reviewer"),
            "reason": line_of(step, "notes"),
        }
        for step in list_of(candidate, "decisions")
        if isinstance(step, dict)
    ]


class _Lessons:
    """Imports lessons from the three places where agentic-stack stores them, each only once."""

    def __init__(self, importer: Importer, project: str) -> None:
        self._importer = importer
        self._project = project
        self._imported: set[str] = set()
        """The ids of the lessons imported so far, and the ids derived from their claims."""
        texts = (
            (path, importer.text(path)) for path in filter(_CANDIDATE.fullmatch, importer.files)
        )
        parsed = ((path, importer.object(path, text)) for path, text in texts if text)
        self._candidates = {path: entry for path, entry in parsed if entry is not None}
        self._histories = {
            derived_id(line_of(entry, "claim")): _history(entry)
            for entry in self._candidates.values()
        }

    def _add(self, item: str, entry: dict[str, Any], status: str, fields: Fields) -> None:
        if not (claim := line_of(entry, "claim")):
            self._importer.skip(item, "it has no claim")
            return
        foreign_id = line_of(entry, "id")
        lesson_id = foreign_id if is_name(foreign_id) else derived_id(claim)
        self._imported |= {lesson_id, derived_id(claim)}
        if status == "accepted" and defaults.is_default(claim):
            self._importer.ignore(item, "it is an example that agentic-stack ships")
            return
        head = {"id": lesson_id, "status": status, "conditions": list_of(entry, "conditions")}
        head |= {"evidence": list_of(entry, "evidence_ids")} | fields
        self._importer.record(item, self._project, "lesson", claim, head)

    def import_log(self) -> None:
        # A later line with the same id is a later state of that lesson.
        latest: dict[str, tuple[str, dict[str, Any]]] = {}
        steps: dict[str, list[dict[str, str]]] = {}
        for item, entry in self._importer.lines("memory/semantic/lessons.jsonl"):
            latest[key := line_of(entry, "id") or item] = item, entry
            given, time = line_of(entry, "status"), utc(entry.get("accepted_at"))
            step = {"time": time, "action": "accept" if given == "accepted" else given}
            step |= {"by": line_of(entry, "reviewer"), "reason": line_of(entry, "rationale")}
            steps.setdefault(key, []).append(step)
        known = {"accepted": "accepted", "retracted": "rejected", "rejected": "rejected"}
        for key, (item, entry) in latest.items():
            # A candidate's own file has its decisions up to the first state in the log.
            earlier = self._histories.get(derived_id(line_of(entry, "claim"))) or steps[key][:1]
            given, last = line_of(entry, "status"), steps[key][-1]
            fields: Fields = {"time": last["time"], "author": last["by"]}
            fields["history"] = [*earlier, *steps[key][1:]]
            fields["supersedes"] = line_of(entry, "supersedes")
            self._add(item, entry, known.get(given, "candidate"), fields)

    def import_bullets(self) -> None:
        """Import the bullets of LESSONS.md. Lessons that the user typed are stored only there."""
        text, number, counted = self._importer.text(_LESSONS), 1, 0
        for line in re.finditer(r"^.*(?:\n[ \t]+\S.*)*", text, re.MULTILINE):
            if not (bullet := _BULLET.match(line[0].lstrip())):
                continue
            number, counted = number + text.count("\n", counted, line.start()), line.start()
            content, _, comment = bullet[1].partition("<!--")
            marks = dict(re.findall(r"(\w+)=(\S+?)(?=\s|-->)", comment))
            claim = re.sub(r"~~|\[PROVISIONAL\]", "", content).strip()
            if marks.get("id") in self._imported or derived_id(claim) in self._imported:
                continue
            doubted = "[PROVISIONAL]" in content or marks.get("status", "accepted") != "accepted"
            status = "rejected" if "~~" in content else "candidate" if doubted else "accepted"
            self._add(f"{_LESSONS}:{number}", {"claim": claim, "id": marks.get("id")}, status, {})

    def import_candidates(self) -> None:
        for path, entry in self._candidates.items():
            if derived_id(line_of(entry, "claim")) in self._imported:
                self._importer.ignore(path, "it is the history of a lesson")
            else:
                self._import_candidate(path, entry)

    def _import_candidate(self, path: str, entry: dict[str, Any]) -> None:
        given = line_of(entry, "status")
        status = "accepted" if "/graduated/" in path and given != "provisional" else "candidate"
        status = "rejected" if "/rejected/" in path or given == "rejected" else status
        # With the id derived from the claim, a rejection holds if an agent proposes it again.
        self._add(path, entry | {"id": ""}, status, {"history": _history(entry)})


def _import_episodes(importer: Importer, project: str) -> None:
    """Import each day's episodes as an archived note, which is searchable but not current."""
    days: dict[str, dict[str, None]] = {}
    sources: dict[str, str] = {}
    for path in importer.files:
        if not re.fullmatch(r"memory/episodic/.*\.jsonl", path):
            continue
        for item, entry in importer.lines(path):
            keys = ("skill", "action", "result", "detail", "reflection")
            content = "; ".join(filter(None, (line_of(entry, key) for key in keys)))
            if not content or content.endswith("; post-tool; success; ok"):
                importer.ignore(item, "it says nothing")
                continue
            day = (time := utc(entry.get("timestamp")))[:10] or "undated"
            days.setdefault(day, {})[f"- {time[11:16]} {content}"] = None
            sources[day] = path
    for day, lines in days.items():
        body = "\n".join([f"# Episodes of {day}", "", *sorted(lines, key=lambda line: line[:7])])
        fields = {"time": utc(day) or importer.modified(sources[day])}
        # The name stays the same when the day's episodes move to a snapshot.
        importer.document(f"{_EPISODES}:{day}", project, "note", body, fields, archived=True)


def _own_text(importer: Importer, project: str, path: str) -> str:
    """Return what the user wrote in a file that agentic-stack makes from a template."""
    text = importer.text(path)
    if text and not (text := defaults.without_defaults(text)):
        importer.ignore(path, "it is an untouched template")
        importer.withdraw(path, project, "it is an untouched template")
    return text


def _import_skill(importer: Importer, paths: list[str]) -> None:
    """Copy a skill to the user's own, unless it works only beside its project's `.agent`."""
    contents = {path: data for path in paths if (data := importer.data(path)) is not None}
    is_bound = any(_NEEDS_FOLDER.search(files.as_text(data)) for data in contents.values())
    for path, data in contents.items():
        if is_bound:
            copy = f"{importer.instance.home()}/{path.replace('skills/', 'skill/', 1)}"
            remedy = f"; remove the earlier import, {copy}" if files.read(copy) == data else ""
            importer.skip(path, f"its skill needs .agent/, so it stays in that folder{remedy}")
        else:
            importer.skill_file(path, path.removeprefix("skills/"), data)


def import_items(importer: Importer) -> None:
    """Import the folder's preferences, rules, lessons, episodes, documents and skills."""
    inside = os.path.basename(importer.folder) == ".agent"
    project = importer.project(os.path.dirname(importer.folder) if inside else os.getcwd())
    if text := _own_text(importer, project, _PREFERENCES):
        importer.preferences(_PREFERENCES, project, text)
    if text := _own_text(importer, project, _PERMISSIONS):
        # The user's own rules must be in every brief. The whole list is there to be searched.
        importer.preferences(_PERMISSIONS, project, text)
        whole = files.read_text(f"{importer.folder}/{_PERMISSIONS}")
        importer.document(_PERMISSIONS, project, "knowledge", whole, {}, archived=True)
    lessons = _Lessons(importer, project)
    lessons.import_log()
    lessons.import_bullets()
    lessons.import_candidates()
    _import_episodes(importer, project)
    for skill in (
        os.path.dirname(p) for p in importer.files if re.fullmatch(r"skills/[^/]+/SKILL\.md", p)
    ):
        _import_skill(importer, [p for p in importer.files if p.startswith(f"{skill}/")])
    importer.ignore_matching(_NO_MEMORY)
    for path in importer.files:
        if re.fullmatch(r"(memory|protocols)/.*\.(md|txt)", path) and (
            text := _own_text(importer, project, path)
        ):
            if path == "memory/working/WORKSPACE.md":
                importer.document(path, project, "handoff", text, {"status": "open"})
            elif path.startswith("memory/episodic/"):  # A workspace that was put aside.
                importer.document(
                    path, project, "handoff", text, {"status": "closed"}, archived=True
                )
            else:
                kind = "scratch" if path.startswith("memory/working/") else "knowledge"
                importer.document(path, project, kind, text, {})
