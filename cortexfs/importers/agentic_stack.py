"""A project's `.agent` folder, as agentic-stack keeps it."""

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
    for folder in (f"{directory}/.agent", directory):
        if os.path.isdir(f"{folder}/memory") or os.path.isdir(f"{folder}/skills"):
            return os.path.realpath(folder)
    raise invalid(f"{directory} holds no agentic-stack memory", "name a project's .agent folder")


class _Lessons:
    def __init__(self, intake: Importer, project: str) -> None:
        self._intake = intake
        self._project = project
        self._taken: set[str] = set()
        """The ids, and the claims' derived ids."""

    def _add(self, item: str, entry: dict[str, Any], status: str, fields: Fields) -> None:
        if not (claim := line_of(entry, "claim")):
            self._intake.skip(item, "it has no claim")
            return
        theirs = line_of(entry, "id")
        identity = theirs if is_name(theirs) else derived_id(claim)
        self._taken |= {identity, derived_id(claim)}
        head = {"id": identity, "status": status, "conditions": list_of(entry, "conditions")}
        head |= {"evidence": list_of(entry, "evidence_ids")} | fields
        self._intake.record(item, self._project, "lesson", claim, head)

    def take_log(self) -> None:
        # A later line with the same id is a later state of that lesson.
        latest: dict[str, tuple[str, dict[str, Any]]] = {}
        for item, entry in self._intake.lines("memory/semantic/lessons.jsonl"):
            if (key := line_of(entry, "id") or item) in latest:
                self._intake.skip(latest[key][0], f"{item} is a later state of that lesson")
            latest[key] = item, entry
        for item, entry in latest.values():
            theirs, time = line_of(entry, "status"), utc(entry.get("accepted_at"))
            known = {"accepted": "accepted", "retracted": "rejected", "rejected": "rejected"}
            step = {"time": time, "action": "accept" if theirs == "accepted" else theirs}
            step |= {"by": line_of(entry, "reviewer"), "reason": line_of(entry, "rationale")}
            fields = {"time": time, "author": step["by"], "history": [step]}
            fields["supersedes"] = line_of(entry, "supersedes")
            self._add(item, entry, known.get(theirs, "candidate"), fields)

    def take_bullets(self) -> None:
        """Those that the user typed are nowhere else."""
        text = self._intake.text(_LESSONS)
        for line in re.finditer(r"^.*(?:\n[ \t]+\S.*)*", text, re.MULTILINE):
            if not (bullet := _BULLET.match(line[0].lstrip())):
                continue
            number = text.count("\n", 0, line.start()) + 1
            said, _, comment = bullet[1].partition("<!--")
            marks = dict(re.findall(r"(\w+)=(\S+?)(?=\s|-->)", comment))
            claim = re.sub(r"~~|\[PROVISIONAL\]", "", said).strip()
            if marks.get("id") in self._taken or derived_id(claim) in self._taken:
                continue
            doubted = "[PROVISIONAL]" in said or marks.get("status", "accepted") != "accepted"
            status = "rejected" if "~~" in said else "candidate" if doubted else "accepted"
            self._add(f"{_LESSONS}:{number}", {"claim": claim, "id": marks.get("id")}, status, {})

    def take_candidate(self, path: str) -> None:
        if (
            not (text := self._intake.text(path))
            or (entry := self._intake.object(path, text)) is None
        ):
            return
        if derived_id(line_of(entry, "claim")) in self._taken:
            self._intake.skip(path, "its claim is already among the lessons")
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
        theirs = line_of(entry, "status")
        status = "accepted" if "/graduated/" in path and theirs != "provisional" else "candidate"
        status = "rejected" if "/rejected/" in path or theirs == "rejected" else status
        # Under our own id, a rejection also holds against an agent that proposes it again.
        self._add(path, entry | {"id": ""}, status, {"history": history})


def _take_episodes(intake: Importer, project: str) -> None:
    """A note for each day, in the archive: searchable, but no news."""
    days: dict[str, list[str]] = {}
    for item, entry in intake.lines(_EPISODES):
        words = (
            line_of(entry, key) for key in ("skill", "action", "result", "detail", "reflection")
        )
        if not (said := "; ".join(filter(None, words))):
            intake.skip(item, "it says nothing")
            continue
        time = utc(entry.get("timestamp"))
        days.setdefault(time[:10] or "undated", []).append(f"- {time[11:16]} {said}")
    for day, lines in days.items():
        body = "\n".join([f"# Episodes of {day}", "", *lines])
        intake.document(f"{_EPISODES}:{day}", project, "note", body, {"time": utc(day)}, True)


def take(intake: Importer) -> None:
    inside = os.path.basename(intake.folder) == ".agent"
    project = intake.project(os.path.dirname(intake.folder) if inside else os.getcwd())
    if text := intake.text(_PREFERENCES):
        intake.preferences(_PREFERENCES, text)
    lessons = _Lessons(intake, project)
    lessons.take_log()
    lessons.take_bullets()
    _take_episodes(intake, project)
    skills = {os.path.dirname(path) for path in intake.files if path.endswith("/SKILL.md")}
    for path in intake.files:
        if re.fullmatch(r"memory/candidates/(graduated/|rejected/)?[^/]+\.json", path):
            lessons.take_candidate(path)
        elif path == "memory/working/WORKSPACE.md" and (text := intake.text(path)):
            intake.document(path, project, "handoff", text, {"status": "open"})
        elif re.fullmatch(r"memory/(semantic|personal)/.*\.md", path) and (
            text := intake.text(path)
        ):
            intake.document(path, project, "knowledge", text, {})
        elif path.startswith("skills/") and "/".join(path.split("/")[:2]) in skills:
            intake.skill_file(path, path.removeprefix("skills/"))
