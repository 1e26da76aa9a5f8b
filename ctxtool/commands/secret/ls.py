"""List the secrets, with their hosts and the agents that may use them. No value is shown."""

import argparse

from cortexfs.operations.proxy_secrets import list_secrets
from ctxtool.common.printing import add_json, show_table

define = add_json


def run(args: argparse.Namespace) -> None:
    show_table(args, [secret._asdict() for secret in list_secrets()])
