"""Show the tokens and cost of your model calls.

A figure that the provider did not report, or a cost without a price, is shown as ? and never as
zero. A + marks a sum that lacks such figures. SAVED estimates the tokens that outlines saved in
agents' whole-file reads, minus what the agents then fetched anyway.
"""

import argparse
import datetime
from collections import defaultdict
from typing import Any

from cortexfs.host.console import say
from cortexfs.models.usage_log import CallRecord, OutlineRecord, R, UsageLog
from cortexfs.service.instance import require
from ctxtool.common import number_args
from ctxtool.common.printing import add_json, show_json, show_table

_FIGURES = {"input": "input_tokens", "cached": "cached_tokens", "output": "output_tokens"}
_FIGURES |= {"cost": "cost"}
_BAR_WIDTH = 20
_CHART_DAYS = 14


def define(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    summary = "group by this (default: day)"
    add(
        "--by",
        choices=("day", "model", "agent", "session", "run", "project"),
        default="day",
        help=summary,
    )
    summary = "the last N days (default: 30; 0: all)"
    add("--days", type=number_args.count, default=30, metavar="N", help=summary)
    add_json(parser)


def _sums(calls: list[CallRecord]) -> dict[str, Any]:
    sums: dict[str, Any] = {"calls": len(calls)}
    for field in _FIGURES.values():
        known = [value for call in calls if (value := getattr(call, field)) is not None]
        sums[field] = round(sum(known), 10) if known else None
    unknown = (None in (call.input_tokens, call.output_tokens) for call in calls)
    return sums | {
        "calls_without_tokens": sum(unknown),
        "calls_without_cost": sum(call.cost is None for call in calls),
    }


def _tokens(sums: dict[str, Any]) -> int:
    return int((sums["input_tokens"] or 0) + (sums["output_tokens"] or 0))


def _cells(sums: dict[str, Any]) -> dict[str, str]:
    cells = {"calls": f"{sums['calls']:,}"}
    for title, field in _FIGURES.items():
        value, is_cost = sums[field], field == "cost"
        partial = sums["calls_without_cost" if is_cost else "calls_without_tokens"]
        form = "," if not is_cost else ".6f" if value and value < 0.001 else ",.4f"
        cells[title] = "?" if value is None else f"{value:{form}}{'+' if partial else ''}"
    return cells


def _bar(tokens: int, peak: int) -> str:
    whole, part = divmod(-(-tokens * _BAR_WIDTH * 8 // max(peak, 1)), 8)
    return "█" * whole + " ▏▎▍▌▋▊▉"[part]


def _chart(days: dict[str, list[CallRecord]], last: list[str]) -> str:
    counts = [_tokens(_sums(days.get(day, []))) for day in last]
    peak = max(*counts, 1)
    marks = (
        "?" if days.get(day) and not count else "·▁▂▃▄▅▆▇█"[-(-count * 8 // peak)]
        for day, count in zip(last, counts, strict=True)
    )
    return f"tokens a day since {last[0]}: {''.join(marks)}"


def _days_ago(count: int) -> str:
    return str(datetime.date.today() - datetime.timedelta(min(count, 36500)))


def _grouped(days: dict[str, list[R]], by: str) -> dict[str, list[R]]:
    groups: dict[str, list[R]] = defaultdict(list)
    for day, records in days.items():
        for record in records:
            key = day if by == "day" else getattr(record, by, "")
            groups[
                f"{getattr(record, 'agent', '') or 'chat'}/{key}"
                if by == "session" and key
                else key
            ].append(record)
    return groups


def _savings(reads: list[OutlineRecord]) -> str:
    files = sum(bool(read.withheld_tokens) for read in reads)
    return (
        f"outlines saved about {sum(read.saved for read in reads):,} tokens:"
        f" {sum(read.withheld_tokens for read in reads):,} in {files:,} whole-file"
        f" {'read' if files == 1 else 'reads'}, less {sum(r.outline_tokens for r in reads):,} in"
        f" outlines and {sum(read.fetched_tokens for read in reads):,} fetched after them"
    )


def _show(
    args: argparse.Namespace,
    days: dict[str, list[CallRecord]],
    outlined: dict[str, list[OutlineRecord]],
) -> None:
    calls = _grouped(days, args.by)
    reads = _grouped(outlined, args.by) if args.by in ("day", "model", "agent") else {}
    rows: list[dict[str, Any]] = [
        {args.by: key or None}
        | _sums(calls.get(key, []))
        | {"saved_tokens": sum(read.saved for read in reads.get(key, []))}
        for key in sorted({*calls, *reads})
    ]
    if args.by != "day":
        rows.sort(key=_tokens, reverse=True)
    if args.json:
        show_json(rows)
    elif not rows:
        say(f"no model calls in the last {args.days} days" if args.days else "no model calls yet")
    else:
        peak = max(map(_tokens, rows))

        def line(title: str, sums: dict[str, Any], bar: str) -> dict[str, str]:
            saved = {"saved": f"{sums['saved_tokens']:,}"} if reads else {}
            return {args.by: title} | _cells(sums) | saved | {"": bar}

        table = [
            line(row[args.by] or f"(no {args.by})", row, _bar(_tokens(row), peak)) for row in rows
        ]
        total = _sums([call for records in days.values() for call in records])
        total["saved_tokens"] = sum(row["saved_tokens"] for row in rows)
        show_table(args, table + [line("total", total, " ")] * (len(rows) > 1))
        span = min(args.days or _CHART_DAYS, _CHART_DAYS)
        say(f"\n{_chart(days, [_days_ago(count) for count in reversed(range(span))])}")
        if reads:
            say(_savings([read for records in reads.values() for read in records]))


def run(args: argparse.Namespace) -> None:
    usage_log = UsageLog(require())
    first = _days_ago(args.days - 1) if args.days else ""
    days = [day for day in usage_log.days() if day >= first]
    calls = {day: list(usage_log.read(day, CallRecord)) for day in days}
    _show(args, calls, {day: list(usage_log.read(day, OutlineRecord)) for day in days})
