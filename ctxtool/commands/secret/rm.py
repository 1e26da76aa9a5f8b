"""Remove a secret. The rules that name it then allow nothing."""

import argparse

from cortexfs.operations.proxy_secrets import remove_secret


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the secret")


def run(args: argparse.Namespace) -> None:
    remove_secret(args.name)
