"""Ignore rules match what `git check-ignore` matches, for everything that reads them."""

import os
import random
import re
import subprocess

import pytest

from cortexfs.abi.errors import CtxError
from cortexfs.abi.ignore import compile_rules, is_ignored, name_filter
from cortexfs.abi.text import decode
from cortexfs.sandbox.workspace.search import find_hidden, hiding_line

NAMES = [
    *("a", "b", "ab", "aab", "a1", "aB", "a b", "a ", " a", "a[", "a]", "a:", "a-", "a!", "a*"),
    *("a\\", "a\t", "a\r", "a\nb", "a\x0bb", "#a", "!a", "é", "aé", ".a", "a.csv", "dump1.csv"),
]
FOLDERS = ["", "d/", "d/d/", "d/e/", "d/d/e/", "e/", "e/a/", "line\nbreak/"]
FILES = [folder + name for folder in FOLDERS for name in NAMES if f"{folder}{name}/" not in FOLDERS]
PATHS = FOLDERS[1:] + FILES
CLASSES = [
    "alnum",
    "alpha",
    "blank",
    "cntrl",
    "digit",
    "graph",
    "lower",
    "print",
    "punct",
    "space",
    "upper",
    "xdigit",
]
RULES = [
    *(f"a[[:{name}:]]*" for name in CLASSES),
    *("dump[[:digit:]].csv", "a[![:upper:][:digit:]]", "a[:digit:]", "a[[]", "a[]]", "a[!]]"),
    *("a[^b]", "a[b-]", "a[-b]", "a[b-a]", "a[0-9A-Z]", "a[\\]]", "a[[:digit:]-b]", "d[/]a"),
    *("a[", "a[]", "a[[:odd:]]", "a\\", "a\\\\", "a\\*", "\\#a", "#a", "\\!a", "\\a"),
    *("a ", "a\\ ", "a\\  ", "a\\\\ ", " a", "a\t", "?", "??", "a?b", "é", "*é", "[é]?", "a\x0bb"),
    *("**", "**/", "/**", "**/a", "d/**", "d/**/", "d/**/a", "**/d/**/e/*", "a**b", "d/***/a"),
    *("a/", "d/", "/d", "/a", "d/a", "d/*", "*/", "*/a", "/", "//", "d//a", "!", "d\\/a"),
    *("a*\n!ab", "!ab\na*", "d/\n!d/a", "d/*\n!d/a", "d/**\n!d/d/\n!a", "*\n!*/\n!*.csv"),
    *("a\n!d/", "d\n!/d", "\ufeffa\r\nb\r\n", "a\r\r\n", "a\rb", "a \r\n"),
]
PIECES = [*"aabbde//**?![]-^\\ :1é#", "**/", "/**", "[[:digit:]]", "[a-c]", "[!a]", "d/", "e/"]
# Before 2.52, git took a `**` after a plain start for a whole segment, against its own manual.
# The manual says nothing of a `**` before an escaped slash.
UNSPECIFIED = re.compile(r"^[^*?\[\\]*[^*?\[\\/]\*\*|\*\*\\/")


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    top = tmp_path_factory.mktemp("ignore").resolve()
    subprocess.run(["git", "init", "-q", "--template=", top], check=True)
    for folder in FOLDERS[1:]:
        (top / folder).mkdir()
    for file in FILES:
        (top / file).touch()
    return top


def ignored_by_git(tree, outer, inner=""):
    (tree / ".gitignore").write_bytes(outer.encode())
    (tree / "d/.gitignore").write_bytes(inner.encode())
    git = ["git", "-C", tree, "-c", "core.excludesFile=/dev/null", "check-ignore", "-z", "--stdin"]
    asked = "\0".join(path.rstrip("/") for path in PATHS).encode()
    answer = subprocess.run(git, input=asked, capture_output=True)
    assert answer.returncode in (0, 1), answer.stderr
    found = set(answer.stdout.decode().split("\0"))
    return [path for path in PATHS if path.rstrip("/") in found]


def check_one_file(tree, text):
    expected = ignored_by_git(tree, text)
    rules = compile_rules(decoded := decode(text.encode()))
    assert list(filter(rules.ignoring_rule, PATHS)) == expected, text
    assert [path for path in PATHS if is_ignored(((b"", decoded),), path.encode())] == expected
    may_match = name_filter(rules.rules)
    for path in expected:
        assert any(map(may_match, path.rstrip("/").split("/"))), (text, path)
    return expected


@pytest.mark.parametrize("text", RULES)
def test_rules_match_and_hide_what_git_ignores(tree, text):
    expected = check_one_file(tree, text)
    lines = tuple(rule.line for rule in compile_rules(decode(text.encode())).rules)
    masks = [os.path.relpath(mask.path, tree) for mask in find_hidden(str(tree), (lines,), [])]
    hidden = [path for path in PATHS if any(f"{path}/".startswith(f"{mask}/") for mask in masks)]
    assert hidden == expected


def random_rules(chance):
    lines = ("".join(chance.choices(PIECES, k=chance.randint(1, 5))) for _ in range(6))
    usable = (line for line in lines if not UNSPECIFIED.search(line))
    return "\n".join(chance.choice(("", "", "!")) + line for line in usable)


def test_random_rules_match_as_in_git(tree):
    chance = random.Random(1)
    matched = [check_one_file(tree, random_rules(chance)) for _ in range(150)]
    assert sum(map(bool, matched)) > 50


def test_random_rules_in_nested_files_match_as_in_git(tree):
    chance = random.Random(2)
    for _ in range(150):
        outer, inner = random_rules(chance), random_rules(chance)
        top = ((b"", outer),)
        both = (*top, (b"d/", inner))
        found = [p for p in PATHS if is_ignored(both if p.startswith("d/") else top, p.encode())]
        assert found == ignored_by_git(tree, outer, inner), (outer, inner)


def test_many_stars_do_not_take_exponential_time():
    assert not compile_rules("*a" * 40 + "*b").ignoring_rule("a" * 200)
    assert not compile_rules("**/a/" * 40 + "b").ignoring_rule("a/" * 100 + "c")


@pytest.mark.parametrize("line", ["dump[0-9.csv", "dump[[:number:]].csv"])
def test_an_invalid_line_of_hide_is_an_error_that_names_it(line):
    with pytest.raises(CtxError, match=re.escape(line)):
        hiding_line(((line,),), "dump1.csv")
