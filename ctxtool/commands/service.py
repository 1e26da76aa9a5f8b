"""Install or remove the systemd units that run the instance.

The units serve the whole machine, or with --user, only you.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from cortexfs.abi.errors import CtxError
from cortexfs.bootstrap import bootstrap
from cortexfs.host.console import say
from cortexfs.service import lifecycle, units
from cortexfs.service.instance import SYSTEM, Instance, locate, own_instance
from ctxtool.common.starting import resume_work_of_all_users


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "action",
        choices=("install", "uninstall", "prepare", "sockets"),
        help="only the units themselves run prepare and sockets",
    )
    parser.add_argument("--user", action="store_true", help="use your own instance, without root")
    summary = "keep it up while you are logged out, for cron jobs (default: ask)"
    parser.add_argument("--linger", action=argparse.BooleanOptionalAction, help=summary)


def _target(args: argparse.Namespace) -> tuple[Instance, Path]:
    if args.user:
        return own_instance()._replace(managed=True), Path(units.user_folder())
    if os.getuid() != 0:
        raise CtxError("EPERM", "only root can do that for the machine", "add --user, or use sudo")
    return SYSTEM, Path(units.SYSTEM_FOLDER)


def _offer_lingering(wanted: bool | None) -> None:
    if units.is_lingering():
        return
    if wanted is None and sys.stdin.isatty():
        answer = input("Keep it up while you are logged out, so that cron jobs work? [y/N] ")
        wanted = answer.strip().lower() in ("y", "yes")
    try:
        lingers = wanted and subprocess.run(["loginctl", "enable-linger"]).returncode == 0
    except FileNotFoundError:
        lingers = False
    if not lingers:
        say("CortexFS stops at your last logout. To keep it up for cron: loginctl enable-linger")


def _install(args: argparse.Namespace) -> None:
    instance, folder = _target(args)
    texts = units.render_units(instance)
    units.systemctl(instance, "daemon-reload")  # Fail here, with nothing changed, if none runs.
    if lifecycle.supervisor_pid(instance):
        with lifecycle.lifecycle_lock(instance):
            lifecycle.stop(instance)
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        (folder / name).write_text(text)
    for words in (["daemon-reload"], ["enable", units.MOUNT], ["restart", units.MOUNT]):
        units.systemctl(instance, *words)
    say(f"systemd now runs CortexFS at {instance.root}, from the units in {folder}")
    if args.user:
        _offer_lingering(args.linger)


def _uninstall(args: argparse.Namespace) -> None:
    instance, folder = _target(args)
    units.systemctl(instance, "disable", "--now", units.MOUNT, check=False)
    for name in units.render_units(instance):
        (folder / name).unlink(missing_ok=True)
    units.systemctl(instance, "daemon-reload")
    say(f"removed the units; the state in {instance.state} is kept")


def run(args: argparse.Namespace) -> None:
    if args.action in ("install", "uninstall"):
        (_install if args.action == "install" else _uninstall)(args)
        return
    instance = locate()
    units.hold_sockets(instance)
    if args.action == "prepare":
        bootstrap(instance, restore=False)
        units.hold_sockets(instance)
        resume_work_of_all_users(instance)
