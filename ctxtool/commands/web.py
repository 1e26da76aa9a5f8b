"""Watch, compare and review tasks in a browser.

The first line is the page's address, which holds a token for this one start. The page is served on
loopback until you interrupt this command. From another machine, forward its port with ssh -L.
"""

import argparse
import json
import os
import secrets
import shutil
import subprocess

from cortexfs.host.console import say, warn
from cortexfs.service.instance import require
from ctxtool.common import number_args
from ctxtool.common.printing import add_json


def define(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--port", type=number_args.port, default=0, metavar="N", help="default: any free port")
    add("--no-open", action="store_true", help="do not open a browser")
    add_json(parser)


def _open_browser(url: str) -> None:
    """A browser for the terminal would take it over, so only a desktop's is opened."""
    has_desktop = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    opener = os.environ.get("BROWSER") or (has_desktop and "xdg-open")
    if opener and (program := shutil.which(opener)):
        null = subprocess.DEVNULL
        command = ["/bin/sh", "-c", '"$@" &', "sh", program, url]
        subprocess.run(command, stdin=null, stdout=null, stderr=null, start_new_session=True)


def run(args: argparse.Namespace) -> None:
    require()
    from cortexfs.web import page_server  # Listing the commands must not wait for it.

    listener, token = page_server.listen(args.port), secrets.token_urlsafe(32)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/#token={token}"
    say(json.dumps({"url": url}) if args.json else url)
    if not args.json:
        warn("serving the page; Ctrl-C ends it")
    if not args.no_open:
        _open_browser(url)
    page_server.serve(listener, token)
