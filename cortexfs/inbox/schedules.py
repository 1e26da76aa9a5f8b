"""Repeating a job, through a systemd user timer or a line for cron.

The job's file holds the task, so the timer and the cron line need to name only its id.

If a time was missed while the machine was off, the job runs once at the next start.
"""

import os
import re
import shlex
import subprocess
import sys
from contextlib import suppress
from typing import NamedTuple

from cortexfs.abi.errors import invalid
from cortexfs.host import files
from cortexfs.service import units
from cortexfs.service.instance import Instance

FORMS = "hourly, daily, weekly, monthly, 15m, 6h, 03:00, or days and a time as in 'Mon..Fri 03:00'"
_DAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_NAMED = {
    "hourly": "0 * * * *",
    "daily": "0 0 * * *",
    "weekly": "0 0 * * 1",
    "monthly": "0 0 1 * *",
}
_NOUNS = {"hour": "hourly", "day": "daily", "week": "weekly", "month": "monthly"}
_SAME = _NOUNS | {"60m": "hourly", "24h": "daily", "1d": "daily", "7d": "weekly"}
_INTERVAL = re.compile(r"([1-9]\d?) ?(m|h)(?:in(?:utes?)?|ours?)?")
_DAY = "|".join(_DAYS).lower()
_TIME = re.compile(rf"(?:((?:{_DAY})(?:(?:\.\.|-|,)(?:{_DAY}))*) )?([01]?\d|2[0-3]):([0-5]\d)")

_SERVICE = """\
[Unit]
Description=CortexFS: queue the job {id} again
After=cortexfs.service
ConditionPathExists={python}

[Service]
Type=oneshot
ExecStart={command}
SyslogIdentifier=cortexfs
"""
_TIMER = """\
[Unit]
Description=CortexFS: repeat the job {id}
ConditionPathExists={python}

[Timer]
OnCalendar={calendar}
AccuracySec=1s
Persistent=true

[Install]
WantedBy=timers.target
"""


class Schedule(NamedTuple):
    """One schedule, in the notations of systemd and of cron."""

    calendar: str
    cron: str
    """Empty if only systemd can express it."""


def _day_numbers(days: str) -> list[int]:
    """Return the days of a list such as `mon..wed,sat`, with 0 for Monday."""
    found: set[int] = set()
    for part in days.title().replace("..", "-").split(","):
        first, last = (_DAYS.index(part.split("-")[end]) for end in (0, -1))
        found |= {(first + step) % 7 for step in range((last - first) % 7 + 1)}
    return sorted(found)


def parse(text: str, *, has_systemd: bool) -> Schedule:
    words = " ".join(text.lower().split())
    if (words := _SAME.get(words, words)) in _NAMED:
        return Schedule(words, _NAMED[words])
    if interval := _INTERVAL.fullmatch(words):
        count, (whole, unit) = int(interval[1]), (60, "hour") if interval[2] == "m" else (24, "day")
        if whole % count or count == whole:
            raise invalid(f"{text} does not divide the {unit} evenly", f"use {FORMS}")
        if unit == "hour":
            return Schedule(f"*:0/{count}", f"*/{count} * * * *")
        return Schedule(f"0/{count}:00", f"0 */{count} * * *")
    if moment := _TIME.fullmatch(words):
        days, hour, minute = _day_numbers(moment[1] or "mon..sun"), int(moment[2]), int(moment[3])
        names = ",".join(_DAYS[day] for day in days)
        numbers = ",".join(str((day + 1) % 7) for day in days) if moment[1] else "*"
        return Schedule(f"{names} {hour:02}:{minute:02}", f"{minute} {hour} * * {numbers}")
    if has_systemd and text.isprintable():
        check = subprocess.run(["systemd-analyze", "calendar", "--", text], capture_output=True)
        if check.returncode == 0:
            return Schedule(text, "")
    others = "; any calendar event of systemd works too" if has_systemd else ""
    raise invalid(f"{text[:80]!r} is not a schedule", f"use {FORMS}{others}")


def _command(instance: Instance, job_id: str) -> list[str]:
    variables = (f"{name}={value}" for name, value in instance.environment().items())
    return ["env", *variables, sys.executable, "-I", "-m", "ctxtool", "job", "repeat", job_id]


def cron_line(instance: Instance, job_id: str, schedule: Schedule) -> str:
    command = shlex.join(_command(instance, job_id)).replace("%", r"\%")
    return f"{schedule.cron} {command} >/dev/null"


def _unit_file(job_id: str, kind: str) -> str:
    return f"{units.user_folder()}/cortexfs-job-{job_id}.{kind}"


def _unit_word(word: str) -> str:
    return '"{}"'.format(re.sub(r"[%$]", r"\g<0>\g<0>", re.sub(r'["\\]', r"\\\g<0>", word)))


def start_timer(instance: Instance, job_id: str, schedule: Schedule) -> None:
    command = " ".join(map(_unit_word, _command(instance, job_id)))
    python = sys.executable.replace("%", "%%")
    os.makedirs(units.user_folder(), exist_ok=True)
    for kind, template in (("service", _SERVICE), ("timer", _TIMER)):
        text = template.format(
            id=job_id, command=command, calendar=schedule.calendar, python=python
        )
        files.replace(_unit_file(job_id, kind), text.encode(), durable=True)
    units.user_systemctl("enable", "--now", os.path.basename(_unit_file(job_id, "timer")))


def remove_timer(job_id: str) -> bool:
    """Stop and remove a job's timer. Returns False if it has none."""
    if not os.path.exists(timer := _unit_file(job_id, "timer")):
        return False
    units.user_systemctl("disable", "--now", os.path.basename(timer), check=False)
    for kind in ("timer", "service"):
        with suppress(FileNotFoundError):
            os.unlink(_unit_file(job_id, kind))
    units.user_systemctl("daemon-reload", check=False)
    return True
