"""Show whether the instance is up, and where its files are.

It exits with status 69 if the instance is not up, or must be restarted after an upgrade.
"""

import argparse
import os
from typing import Any

from cortexfs.host.console import warn
from cortexfs.service import installation, state_size, status_files
from cortexfs.service.instance import locate
from ctxtool.common.printing import add_json, show_fields

define = add_json


def run(args: argparse.Namespace) -> int:
    instance = locate()
    health = instance.health()
    if health == "ready" and installation.is_stale(instance.runtime):
        health = "stale"
    fields: dict[str, Any] = {"status": health, "root": instance.root, "state": instance.state}
    fields |= {"runtime": instance.runtime, "log": instance.log}
    if health == "ready":
        main = os.path.realpath(f"{instance.root}/model/main")
        # The typed reader imports msgspec, which would make this command miss its speed target.
        awake = status_files.read_all(instance.status_folder()).values()
        fields["main"] = "/".join(main.split("/")[-2:])
        fields["awake"] = [status["object"] for status in awake if "object" in status]
        fields["size"] = state_size.describe(instance)
    show_fields(args, fields)
    if health == "stale":
        installation.require_current(instance.runtime)
    if health != "ready":
        warn("start it with: ctx up")
    return 0 if health == "ready" else 69
