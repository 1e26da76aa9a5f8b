"""Show the tokens and cost of your model calls.

A figure that the provider did not report, or a cost without a price, is shown as ? and never as
zero. A + marks a sum that may be higher. SAVED estimates the tokens that outlines saved in
agents' whole-file reads, minus what the agents then fetched anyway.
"""

import argparse

from cortexfs.host.console import say
from cortexfs.operations.usage import (
    GROUPINGS,
    OutlineSavings,
    UsageReport,
    UsageSums,
    days_ago,
    usage_report,
)
from ctxtool.common import number_args
from ctxtool.common.printing import add_json, show_json, show_table

_FIGURES = {"input": "input_tokens", "cached": "cached_tokens", "output": "output_tokens"}
_FIGURES |= {"cost": "cost"}
_BAR_WIDTH = 20
_CHART_DAYS = 14


def define(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    summary = "group by this (default: day)"
    add("--by", choices=GROUPINGS, default="day", help=summary)
    summary = "the last N days (default: 30; 0: all)"
    add("--days", type=number_args.count, default=30, metavar="N", help=summary)
    add_json(parser)


def _cells(sums: UsageSums) -> dict[str, str]:
    cells = {"calls": f"{sums.calls:,}"}
    for title, field in _FIGURES.items():
        value, is_cost = getattr(sums, field), field == "cost"
        partial = sums.calls_without_tokens
        if is_cost:
            partial = sums.calls_without_cost + sums.calls_with_lower_bound
        form = "," if not is_cost else ".6f" if value and value < 0.001 else ",.4f"
        cells[title] = "?" if value is None else f"{value:{form}}{'+' if partial else ''}"
    if sums.cache_share is not None:
        cells["cached"] += f" ({sums.cache_share:.0%})"
    return cells


def _bar(tokens: int, peak: int) -> str:
    whole, part = divmod(-(-tokens * _BAR_WIDTH * 8 // max(peak, 1)), 8)
    return "█" * whole + " ▏▎▍▌▋▊▉"[part]


def _chart(days: dict[str, UsageSums], span: int) -> str:
    dates = [days_ago(count) for count in reversed(range(span))]
    peak = max((days[day].tokens for day in dates if day in days), default=0)
    marks = ""
    for sums in map(days.get, dates):
        if not (sums and sums.calls):
            marks += "·"
        elif not sums.tokens:
            marks += "?"
        else:
            marks += "·▁▂▃▄▅▆▇█"[-(-sums.tokens * 8 // max(peak, 1))]
    return f"tokens a day since {dates[0]}: {marks}"


def _savings(saved: int, outlines: OutlineSavings) -> str:
    return (
        f"outlines saved about {saved:,} tokens:"
        f" {outlines.withheld_tokens:,} in {outlines.reads:,} whole-file"
        f" {'read' if outlines.reads == 1 else 'reads'}, less {outlines.outline_tokens:,} in"
        f" outlines and {outlines.fetched_tokens:,} fetched after them"
    )


def _show(args: argparse.Namespace, report: UsageReport) -> None:
    def line(title: str, sums: UsageSums, bar: str) -> dict[str, str]:
        saved = {"saved": f"{sums.saved_tokens:,}"} if report.outlines else {}
        return {args.by: title} | _cells(sums) | saved | {"": bar}

    peak = max(sums.tokens for sums in report.groups.values())
    table = [
        line(key or f"(no {args.by})", sums, _bar(sums.tokens, peak))
        for key, sums in report.groups.items()
    ]
    if len(table) > 1:
        table.append(line("total", report.total, " "))
    show_table(args, table)
    say(f"\n{_chart(report.days, min(args.days or _CHART_DAYS, _CHART_DAYS))}")
    if report.outlines:
        say(_savings(report.total.saved_tokens, report.outlines))


def run(args: argparse.Namespace) -> None:
    report = usage_report(args.by, args.days)
    if args.json:
        show_json([{args.by: key or None} | sums._asdict() for key, sums in report.groups.items()])
    elif report.groups:
        _show(args, report)
    else:
        say(f"no model calls in the last {args.days} days" if args.days else "no model calls yet")
