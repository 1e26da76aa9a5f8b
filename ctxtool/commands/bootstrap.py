"""Restore missing shipped models, tools and agents.

Files that you have edited are never overwritten.
"""

import argparse

from cortexfs.bootstrap import bootstrap
from cortexfs.service import lifecycle
from cortexfs.service.instance import locate
from ctxtool.common.printing import add_json, show_result

define = add_json


def run(args: argparse.Namespace) -> None:
    instance = locate()
    if instance.health() == "ready":
        changed = bootstrap(instance, restore=True)
    else:
        # Only the mount may write the state directory, so start it for the duration.
        with lifecycle.lifecycle_lock(instance):
            lifecycle.start(instance)
            try:
                changed = bootstrap(instance, restore=True)
            finally:
                lifecycle.stop(instance)
    text = "\n".join(f"wrote {path}" for path in changed) or "nothing is missing"
    show_result(args, changed, text)
