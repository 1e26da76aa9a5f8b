"""Print the instance's variables as shell exports.

Use it as: eval "$(ctx env)"
"""

import argparse
import os
import shlex

from cortexfs.service.instance import locate
from ctxtool.common.printing import add_json, show_json

define = add_json


def run(args: argparse.Namespace) -> None:
    instance = locate()
    variables = instance.environment() | {"CTX_HOME": instance.home()}
    variables["CTX_PATH"] = os.environ.get("CTX_PATH") or ":".join(instance.tool_folders())
    if args.json:
        show_json(variables)
        return
    for name, value in variables.items():
        print(f"export {name}={shlex.quote(value)}")
