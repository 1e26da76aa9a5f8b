"""Test each part of the instance, and say how to fix failures.

It exits with status 69 if any check fails.
"""

import argparse
import os
from contextlib import suppress

from cortexfs.abi.errors import CtxError, explain
from cortexfs.abi.names import ALIASES
from cortexfs.bootstrap import DEFAULT_MODEL, bootstrap
from cortexfs.client import model_catalog
from cortexfs.host.console import say, warn
from cortexfs.sandbox.restrictions import SEE_DOCTOR
from cortexfs.service import installation, units
from cortexfs.service.instance import Instance, locate
from ctxtool.common.printing import add_json, show_json
from ctxtool.common.starting import bring_up
from ctxtool.doctor.instance_checks import CHECKS, online


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--fix", action="store_true", help="make the safe repairs first")
    parser.add_argument("--online", action="store_true", help="also contact each provider")
    add_json(parser)


def _repair(instance: Instance) -> None:
    """Start what is down, and add what is missing. Files that the user edited are not changed."""
    if instance.shared and os.getuid() != 0:
        warn("only root can repair the machine's instance")
        return
    if instance.managed:
        if installation.is_stale(instance.runtime):
            bring_up(instance)
        units.systemctl(instance, "reset-failed", "cortexfs*", check=False)
        units.systemctl(instance, "start", *units.ALWAYS_ACTIVE)
        units.hold_sockets(instance)
    else:
        bring_up(instance)
    for path in bootstrap(instance, restore=True):
        warn(f"wrote {path}")
    for alias in ALIASES:
        link = f"{instance.root}/model/{alias}"
        if not os.path.exists(link) and not os.path.lexists(f"{instance.home()}/model/{alias}"):
            model_catalog.set_alias(link, model_catalog.resolve(instance, DEFAULT_MODEL))
            warn(f"model/{alias} led nowhere, and now leads to {DEFAULT_MODEL}")


def _remedy(failure: CtxError, instance: Instance) -> str:
    """Other commands send the user here, so this one must name a further step."""
    if failure.remedy != SEE_DOCTOR:
        return failure.remedy
    if "sandbox" in failure.cause:
        return "see whether bwrap works alone: bwrap --unshare-all --ro-bind / / --proc /proc true"
    return f"see the log: {instance.log}"


def run(args: argparse.Namespace) -> int:
    instance = locate()
    if args.fix:
        with suppress(CtxError):  # The checks below report whatever is still wrong.
            _repair(instance)
    rows = []
    for name, check in (CHECKS | {"providers": online} if args.online else CHECKS).items():
        try:
            row = {"check": name, "ok": True, "detail": check(instance), "remedy": ""}
        except Exception as error:
            failure = explain(error)
            row = {"check": name, "ok": False, "detail": failure.cause}
            row["remedy"] = _remedy(failure, instance)
        rows.append(row)
        if not args.json:
            remedy = f"; {row['remedy']}" if row["remedy"] else ""
            say(f"{'ok  ' if row['ok'] else 'FAIL'}  {name:<9} {row['detail']}{remedy}")
    if args.json:
        show_json(rows)
    return 0 if all(row["ok"] for row in rows) else 69
