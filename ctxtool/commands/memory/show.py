"""Print a record."""

import argparse

from cortexfs.abi.text import encoding_warning
from cortexfs.host import files
from cortexfs.host.console import say, warn
from cortexfs.memory import notes, session_journals
from ctxtool.common import memory_args
from ctxtool.common.printing import show_json


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="the record's id, file name or path")
    memory_args.add_report_flags(parser)


def run(args: argparse.Namespace) -> None:
    record = notes.find(memory_args.scope_of(args, everywhere=True), args.id)
    if warning := encoding_warning(files.read(record.file) or b"", record.file):
        warn(warning)
    read_text = session_journals.transcript if record.origin == "session" else files.read_text
    if args.json:
        fields, text = ({}, read_text(record.file)) if record.origin == "session" else record.read()
        show_json(fields | record.as_json() | {"text": text})
        return
    say(read_text(record.file).removesuffix("\n"))
    if record.marks:
        warn(f"[{', '.join(record.marks)}]")
