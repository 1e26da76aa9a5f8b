"""Show whether the instance is up, and where its parts are. Exits 69 if it is not."""

import argparse
import os
from typing import Any

from cortexfs.host.console import warn
from cortexfs.service import status_files
from cortexfs.service.instance import locate
from ctxtool.common.output import add_json, show_facts

define = add_json


def run(args: argparse.Namespace) -> int:
    instance = locate()
    health = instance.health()
    facts: dict[str, Any] = {"status": health, "root": instance.root, "state": instance.state}
    facts |= {"runtime": instance.runtime, "log": instance.log}
    if health == "ready":
        main = os.path.realpath(f"{instance.root}/model/main")
        awake = status_files.read_all(instance.live()).values()
        facts["main"] = "/".join(main.split("/")[-2:])
        facts["awake"] = [state["object"] for state in awake if "object" in state]
    show_facts(args, facts)
    if health != "ready":
        warn("start it with: ctx up")
    return 0 if health == "ready" else 69
