"""`ctx web` on a private instance, and the system's Chromium to use it with."""

import json
import shutil
import signal
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

WAIT_MS = 60_000


class Site:
    """A running `ctx web`."""

    def __init__(self, url, process):
        self.url, self.process = url, process
        self.origin, _, self.token = url.partition("/#token=")


@contextmanager
def serving(ctx, cwd=None, flags=""):
    with ctx.popen(f"exec ctx web --json {flags}", cwd) as process:
        try:
            yield Site(json.loads(process.stdout.readline())["url"], process)
        finally:
            process.send_signal(signal.SIGTERM)
            assert not (errors := process.communicate()[1]), errors


@contextmanager
def chromium():
    expect.set_options(WAIT_MS)
    with sync_playwright() as playwright:
        # No name resolves, so the browser's own services reach nothing.
        flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def opened(browser, site, **options):
    """Yield the page. It must raise no error, break no policy, and ask no other host."""
    context, problems = browser.new_context(**options), []
    context.set_default_timeout(WAIT_MS)
    page = context.new_page()
    page.on("pageerror", lambda error: problems.append(error))
    page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda said: "Security Policy" in said.text and problems.append(said.text))
    page.on("request", lambda sent: sent.url.startswith(site.origin) or problems.append(sent.url))
    try:
        page.goto(site.url)
        yield page
    finally:
        context.close()
    assert not problems
