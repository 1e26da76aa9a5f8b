"""Import the `.agent` folder that agentic-stack keeps in a project."""

import os
import re
from typing import Any

from cortexfs.abi.errors import invalid
from cortexfs.abi.names import is_name
from cortexfs.importers.importer import Importer, utc
from cortexfs.memory.records import Fields, derived_id, line_of, list_of

_LESSONS = "memory/semantic/LESSONS.md"
_EPISODES = "memory/episodic/AGENT_LEARNINGS.jsonl"
_PREFERENCES = "memory/personal/PREFERENCES.md"
_BULLET = re.compile(r"[-*+] +(.*(?:\n[ \t]+\S.*)*)")
_ACTIONS = {"staged": "stage", "graduated": "accept", "rejected": "reject", "reopened": "reopen"}


def locate(directory: str) -> str:
    """Return the agentic-stack folder that `directory` is or contains."""
    for folder in (f"{directory}/.agent", directory):
        if os.path.isdir(f"{folder}/memory") or os.path.isdir(f"{folder}/skills"):
            return os.path.realpath(folder)
    raise invalid(f"{directory} holds no agentic-stack memory", "name a project's .agent folder")


class _Lessons:
    """Imports lessons from the three places where agentic-stack stores them, each only once."""

    def __init__(self, importer: Importer, project: str) -> None:
        self._importer = importer
        self._project = project
        self._imported: set[str] = set()
        """The ids of the lessons imported so far, and the ids derived from their claims."""

    def _add(self, item: str, entry: dict[str, Any], status: str, fields: Fields) -> None:
        if not (claim := line_of(entry, "claim")):
            self._importer.skip(item, "it has no claim")
            return
        foreign_id = line_of(entry, "id")
        lesson_id = foreign_id if is_name(foreign_id) else derived_id(claim)
        self._imported |= {lesson_id, derived_id(claim)}
        head = {"id": lesson_id, "status": status, "conditions": list_of(entry, "conditions")}
        head |= {"evidence": list_of(entry, "evidence_ids")} | fields
        self._importer.record(item, self._project, "lesson", claim, head)

    def import_log(self) -> None:
        # A later line with the same id is a later state of that lesson.
        latest: dict[str, tuple[str, dict[str, Any]]] = {}
        for item, entry in self._importer.lines("memory/semantic/lessons.jsonl"):
            if (key := line_of(entry, "id") or item) in latest:
                self._importer.skip(latest[key][0], f"{item} is a later state of that lesson")
            latest[key] = item, entry
        for item, entry in latest.values():
            given, time = line_of(entry, "status"), utc(entry.get("accepted_at"))
            known = {"accepted": "accepted", "retracted": "rejected", "rejected": "rejected"}
            step = {"time": time, "action": "accept" if given == "accepted" else given}
            step |= {"by": line_of(entry, "reviewer"), "reason": line_of(entry, "rationale")}
            fields = {"time": time, "author": step["by"], "history": [step]}
            fields["supersedes"] = line_of(entry, "supersedes")
            self._add(item, entry, known.get(given, "candidate"), fields)

    def import_bullets(self) -> None:
        """Import the bullets of LESSONS.md. Lessons that the user typed are stored only there."""
        text = self._importer.text(_LESSONS)
        for line in re.finditer(r"^.*(?:\n[ \t]+\S.*)*", text, re.MULTILINE):
            if not (bullet := _BULLET.match(line[0].lstrip())):
                continue
            number = text.count("\n", 0, line.start()) + 1
            content, _, comment = bullet[1].partition("<!--")
            marks = dict(re.findall(r"(\w+)=(\S+?)(?=\s|-->)", comment))
            claim = re.sub(r"~~|\[PROVISIONAL\]", "", content).strip()
            if marks.get("id") in self._imported or derived_id(claim) in self._imported:
                continue
            doubted = "[PROVISIONAL]" in content or marks.get("status", "accepted") != "accepted"
            status = "rejected" if "~~" in content else "candidate" if doubted else "accepted"
            self._add(f"{_LESSONS}:{number}", {"claim": claim, "id": marks.get("id")}, status, {})

    def import_candidate(self, path: str) -> None:
        text = self._importer.text(path)
        if not text or (entry := self._importer.object(path, text)) is None:
            return
        if derived_id(line_of(entry, "claim")) in self._imported:
            self._importer.skip(path, "its claim is already among the lessons")
            return
        history = [
            {
                "time": utc(step.get("ts")),
                "action": _ACTIONS.get(line_of(step, "action"), line_of(step, "action")),
                "by": line_of(step, "reviewer"),
                "reason": line_of(step, "notes"),
            }
            for step in list_of(entry, "decisions")
            if isinstance(step, dict)
        ]
        given = line_of(entry, "status")
        status = "accepted" if "/graduated/" in path and given != "provisional" else "candidate"
        status = "rejected" if "/rejected/" in path or given == "rejected" else status
        # With the id derived from the claim, a rejection holds if an agent proposes it again.
        self._add(path, entry | {"id": ""}, status, {"history": history})


def _import_episodes(importer: Importer, project: str) -> None:
    """Import each day's episodes as an archived note, which is searchable but not current."""
    days: dict[str, list[str]] = {}
    for item, entry in importer.lines(_EPISODES):
        keys = ("skill", "action", "result", "detail", "reflection")
        if not (content := "; ".join(filter(None, (line_of(entry, key) for key in keys)))):
            importer.skip(item, "it has no text")
            continue
        time = utc(entry.get("timestamp"))
        days.setdefault(time[:10] or "undated", []).append(f"- {time[11:16]} {content}")
    for day, lines in days.items():
        body = "\n".join([f"# Episodes of {day}", "", *lines])
        item = f"{_EPISODES}:{day}"
        importer.document(item, project, "note", body, {"time": utc(day)}, archived=True)


def import_items(importer: Importer) -> None:
    """Import the folder's preferences, lessons, episodes, documents and skills."""
    inside = os.path.basename(importer.folder) == ".agent"
    project = importer.project(os.path.dirname(importer.folder) if inside else os.getcwd())
    if text := importer.text(_PREFERENCES):
        importer.preferences(_PREFERENCES, text)
    lessons = _Lessons(importer, project)
    lessons.import_log()
    lessons.import_bullets()
    _import_episodes(importer, project)
    skills = {os.path.dirname(path) for path in importer.files if path.endswith("/SKILL.md")}
    for path in importer.files:
        if re.fullmatch(r"memory/candidates/(graduated/|rejected/)?[^/]+\.json", path):
            lessons.import_candidate(path)
        elif path == "memory/working/WORKSPACE.md" and (text := importer.text(path)):
            importer.document(path, project, "handoff", text, {"status": "open"})
        elif re.fullmatch(r"memory/(semantic|personal)/.*\.md", path) and (
            text := importer.text(path)
        ):
            importer.document(path, project, "knowledge", text, {})
        elif path.startswith("skills/") and "/".join(path.split("/")[:2]) in skills:
            importer.skill_file(path, path.removeprefix("skills/"))
