"""Show the list of commands, or the help of one command."""

import argparse

from ctxtool.parser import build_parser, subcommands, unknown_command


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("words", nargs="*", metavar="COMMAND", help="such as: agent diff")


def run(args: argparse.Namespace) -> None:
    parser: argparse.ArgumentParser = build_parser(args.words)
    for word in args.words:
        if word not in subcommands(parser):
            raise unknown_command(parser.prog, word, [])
        parser = subcommands(parser)[word]
    parser.print_help()
