"""Show the list of commands, or the help of one command."""

import argparse

from cortexfs.host.console import say
from ctxtool.overview import all_commands
from ctxtool.parser import build_parser, subcommands, unknown_command


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("words", nargs="*", metavar="COMMAND", help="such as: agent diff")
    parser.add_argument("--all", action="store_true", help="list every command")


def run(args: argparse.Namespace) -> None:
    if args.all and not args.words:
        say(all_commands().rstrip())
        return
    parser: argparse.ArgumentParser = build_parser(args.words)
    for word in args.words:
        if word not in subcommands(parser):
            raise unknown_command(parser.prog, word, [])
        parser = subcommands(parser)[word]
    parser.print_help()
