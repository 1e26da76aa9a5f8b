"""Accept a lesson, so that it is added to prompts."""

import argparse

from ctxtool.commands.lesson import _reviewing

define = _reviewing.define


def run(args: argparse.Namespace) -> None:
    _reviewing.decide(args, "accepted")
