"""Reject a lesson.

It is proposed again only if there is new evidence.
"""

import argparse

from ctxtool.commands.lesson import _reviewing

define = _reviewing.define


def run(args: argparse.Namespace) -> None:
    _reviewing.decide(args, "rejected")
