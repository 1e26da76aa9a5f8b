"""The help of ctx, its suggestions for typos, and the structure of its commands."""

import argparse
import re
import subprocess
import sys
from pathlib import Path

import pytest

from ctxtool import commands
from ctxtool.overview import ALIASES, GROUPS, UNLISTED, all_commands, overview
from ctxtool.parser import CommandParser, actions, build_parser, subcommands
from harness.instance import BIN


def run_ctx(line):
    return subprocess.run([BIN / "ctx", *line.split()], capture_output=True, text=True)


def test_every_command_is_in_one_group_under_its_own_summary():
    parsers = subcommands(build_parser([]))
    listed = [row for summaries in GROUPS.values() for row in summaries.items()]
    assert sorted([*(name for name, _ in listed), *ALIASES, *UNLISTED]) == sorted(parsers)
    for name, summary in listed:
        assert summary == parsers[name].description.partition("\n")[0]
    assert max(map(len, (overview() + all_commands()).splitlines())) <= 80


def test_the_help_has_the_everyday_commands_and_all_has_the_rest():
    short, full = (
        re.findall(r"^  (?!ctx )(\S+)", run_ctx(line).stdout, re.MULTILINE)
        for line in ("--help", "help --all")
    )
    assert len(short) == 15 and full == [name for group in GROUPS.values() for name in group]


@pytest.mark.parametrize(
    "line",
    [
        "agent sessions coder prune --days -1",
        "agent sessions coder prune --days nan",
        "agent sessions coder prune --keep -1",
        "agent sessions coder --last 99999999999999999999",
        "agent log coder -n -3",
        "agent runs --days -1",
        "usage --days 1.5",
        "chat -n -1",
        "memory search x -k 0",
        "memory search x -k 1_0",
        "agent forward coder http",
        "agent forward coder 80 --host-port 0",
        "serve --port 65536",
    ],
)
def test_a_number_out_of_range_is_refused_with_the_range(line):
    done = run_ctx(line)
    assert done.returncode == 2
    assert re.search(rf"expected a .* from \d.*, not '{line.split()[-1]}'", done.stderr)


def test_every_argument_has_a_help_line():
    pending = list(subcommands(build_parser([])).values())
    for parser in pending:
        pending += subcommands(parser).values()
        assert subcommands(parser) or all(action.help for action in actions(parser)), parser.prog


@pytest.mark.parametrize("words", [[], ["help"], ["-h"], ["--help"]])
def test_the_overview_imports_no_command(words):
    script = """import sys; from ctxtool.main import main
try: main()
finally: print(*sys.modules, file=sys.stderr)"""
    done = subprocess.run([sys.executable, "-c", script, *words], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, overview())
    assert "ctxtool.parser" in done.stderr and "ctxtool.commands." not in done.stderr


@pytest.mark.parametrize("command", ["agent", "agent diff", "send", "help"])
def test_help_shows_the_help_of_a_command(command):
    done = run_ctx(f"help {command}")
    assert done.returncode == 0 and done.stdout.startswith(f"usage: ctx {command} ")
    assert done.stdout == run_ctx(f"{command} --help").stdout


@pytest.mark.parametrize(
    "line,remedy",
    [
        ("agnet", "did you mean: ctx agent"),
        ("agent dif", "did you mean: ctx agent diff"),
        ("help agnet", "did you mean: ctx agent"),
        ("help agent dif", "did you mean: ctx agent diff"),
        ("agent diff coder --stats", "see: ctx agent diff --help"),
        ("help up now", "see: ctx up --help"),
        ("xyzzy", "see: ctx --help"),
    ],
)
def test_a_typo_gets_a_short_suggestion(line, remedy):
    done = run_ctx(line)
    assert (done.returncode, done.stdout, done.stderr.splitlines()[1:]) == (2, "", [remedy])


@pytest.mark.parametrize(
    "line,offered",
    [("help agent di", "diff\ndiscard\n"), ("debug o", "off\non\n"), ("agnet x", "")],
)
def test_completion_covers_help_and_is_silent_after_a_typo(line, offered):
    done = run_ctx(f"complete -- {line}")
    assert (done.stdout, done.stderr) == (offered, "")


def test_the_private_names_of_argparse_still_work_as_we_use_them(monkeypatch):
    parser = CommandParser(prog="x")
    inner = parser.add_subparsers().add_parser("inner")
    word = inner.add_argument("word", nargs="?")
    assert subcommands(parser) == {"inner": inner} and word in actions(inner)
    original, calls = argparse.ArgumentParser._match_arguments_partial, []
    monkeypatch.setattr(
        argparse.ArgumentParser,
        "_match_arguments_partial",
        lambda *args: calls.append(args) or original(*args),
    )
    assert parser.parse_args(["inner", "a"]).word == "a" and calls


def test_no_command_imports_another_except_as_an_alias():
    pattern = re.compile(r"from ctxtool\.commands((\.[a-z]+)+ import (?!_)| import)")
    files = Path(commands.__path__[0]).parent.rglob("*.py")
    assert {file.stem for file in files if pattern.search(file.read_text())} == {*ALIASES, "send"}
