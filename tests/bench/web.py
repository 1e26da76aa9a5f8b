"""The page in a real browser: large diffs, many tasks, live events, and rest."""

import os
import statistics
import time
from pathlib import Path

from bench import Row, medians
from harness.browser import chromium, opened, serving
from harness.instance import running, wait_for
from harness.provider import Provider, Say
from harness.tasks import Desk, shell

TASKS, GROUP, IDLE_SECONDS = 200, 10, 5


def _desk(ctx, **options):
    """Its agent sleeps as soon as it has nothing to do."""
    desk = Desk(ctx, **options)
    desk.ok(f"echo idle=0 >> $R/agent/{desk.agent}.d/limits")
    return desk


def _shown(page, url, selector):
    """Return the action that loads a page anew, until the browser has drawn that element."""

    def load():
        page.goto(url)
        # Playwright's own waiting looks again only at growing intervals.
        page.wait_for_function("s => document.querySelector(s)?.offsetHeight", arg=selector)

    return load


def _diffs(ctx, site, page):
    for lines, target, rounds in ((5_000, 1, 7), (500_000, None, 3)):
        desk = _desk(ctx)
        name = desk.new(shell(f"""seq -f 'total = add(total, %g, "text");' {lines} > big.js"""))
        desk.wait(name)
        url = f"{site.origin}/review?task={desk.agent}/{name}"
        (seconds,) = medians(_shown(page, url, ".row.add"), rounds=rounds, warm=0)
        yield Row(f"web: a diff of {lines:,} lines is readable", seconds, "s", target)
        page.goto(site.origin)
        desk.ok(f"ctx task drop {name}")


def _listing(ctx, site, page):
    desk = _desk(ctx)
    for _ in range(TASKS // GROUP):
        desk.new(shell("echo x >> a"), attempts=GROUP)
    desk.ok("ctx task wait", timeout=900)
    load = _shown(page, site.origin, f".tasks li:nth-child({TASKS})")
    return Row(f"web: {TASKS} tasks are listed", medians(load, rounds=15, warm=1)[0], "s", 0.3)


def _event(ctx, site, page, provider):
    """From the provider's reply until the task's page shows it."""
    desk, answered, delays = _desk(ctx, model=provider.model), [], []

    def respond(body):
        time.sleep(1.5)  # The page is open and at rest by then.
        answered.append(time.perf_counter())
        return Say("the last word")

    provider.respond = respond
    for _ in range(7):
        page.goto(f"{site.origin}/steps?task={desk.agent}/{desk.new('hello')}")
        page.wait_for_function("() => document.body.textContent.includes('the last word')")
        delays.append(time.perf_counter() - answered[-1])
    return Row("web: a model's answer is shown", statistics.median(delays), "s", 0.2)


def _cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def _idle(ctx, site):
    wait_for(lambda: not ctx.ok("cat $R/agent/*.d/pid").strip())
    time.sleep(2)  # The last agent's end is a change, for which the page loads once more.
    before = _cpu_seconds(site.process.pid)
    time.sleep(IDLE_SECONDS)
    used = _cpu_seconds(site.process.pid) - before
    return Row(f"web: CPU in {IDLE_SECONDS} s with the page open", used, "s", 0)


def measure():
    with (
        running() as ctx,
        Provider() as provider,
        serving(ctx) as site,
        chromium() as browser,
        opened(browser, site) as page,
    ):
        provider.add_to(ctx)
        yield from _diffs(ctx, site, page)
        yield _event(ctx, site, page, provider)
        yield _idle(ctx, site)
        yield _listing(ctx, site, page)
