"""Make an accepted or rejected lesson a candidate again."""

import argparse

from ctxtool.commands.lesson import _reviewing

define = _reviewing.define


def run(args: argparse.Namespace) -> None:
    _reviewing.decide(args, "candidate")
