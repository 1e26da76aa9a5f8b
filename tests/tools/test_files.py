"""The file tools on files as people really have them."""

import os

import pytest

from cortexfs.sdk import ToolError
from cortexfs.tools.core.find import list_directory, search
from cortexfs.tools.core.read import read
from cortexfs.tools.core.write import replace, write

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "latin-1"]


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "f"


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_file_keeps_its_encoding_and_line_endings(file, encoding, newline):
    def stored(text):
        return text.replace("\n", newline).encode(encoding)

    file.write_bytes(stored("café\none\ntwo\nend"))
    assert read("f", lines="1") == f"café{newline}"
    replace("f", "é\none\n", "è\n1\n1b\n")
    assert file.read_bytes() == stored("cafè\n1\n1b\ntwo\nend")
    write("f", "née\nnew\n")
    assert file.read_bytes() == stored("née\nnew\n")


def test_mixed_endings_and_stray_bytes_survive_an_edit(file):
    file.write_bytes(b"\xc3\xa9\xc3\xa9\r\nold\nx\r\n\xff\x81\n")
    replace("f", "old\nx", "new\ny")
    assert file.read_bytes() == b"\xc3\xa9\xc3\xa9\r\nnew\ny\r\n\xff\x81\n"


def test_an_edit_keeps_the_mode_and_every_link(file):
    file.write_text("a")
    file.chmod(0o751)
    os.symlink("f", "soft")
    replace("soft", "a", "b")
    os.link("f", "hard")
    write("hard", "")
    assert (
        os.path.islink("soft") and file.read_text() == "" and file.stat().st_mode & 0o777 == 0o751
    )
    assert sorted(os.listdir()) == ["f", "hard", "soft"]


@pytest.mark.parametrize(
    "content,old,new,cause",
    [
        (b"aXa", "a", "b", "2 times"),
        (b"aaa", "aa", "b", "2 times"),
        (b"if  x:", "if x:", "", "differs only in spacing"),
        (b"a", "", "b", "old is empty"),
        (b"a\0\0\1b", "a", "b", "binary"),
        (b"caf\xe9 x", "x", "日", "cp1252"),
    ],
)
def test_a_doubtful_edit_is_refused_and_changes_nothing(file, content, old, new, cause):
    file.write_bytes(content)
    with pytest.raises(ToolError, match=cause):
        replace("f", old, new)
    assert file.read_bytes() == content


def test_all_replaces_every_occurrence_as_plain_text(file):
    file.write_text("a.b a.b axb")
    replace("f", "a.b", r"\1", all=True)
    assert file.read_text() == r"\1 \1 axb"


def test_a_huge_file_is_read_in_parts_with_a_way_on(file, monkeypatch):
    monkeypatch.setattr("cortexfs.tools.core._textfile.in_sandbox", lambda: True)
    file.write_text("".join(f"{number:09}\n" for number in range(1, 100_001)) + "x" * 150_000)
    start = read("f")
    assert (
        len(start) <= 65536 and '000006528\n[cut after line 6528; go on with lines "6529-"' in start
    )
    assert read("f", lines="99999-100000") == "000099999\n000100000\n"
    assert len(long := read("f", lines="100001")) <= 65536 and "line 100001 is cut" in long


@pytest.mark.parametrize(
    "path,lines,cause",
    [
        ("pipe", "", "not a regular"),
        (".", "", "directory"),
        ("f", "5-2", "look like"),
        ("f", "9", "only 1"),
    ],
)
def test_what_cannot_be_read_says_why_and_never_hangs(file, path, lines, cause):
    os.mkfifo("pipe")
    file.write_text("one\n")
    with pytest.raises(ToolError, match=cause):
        read(path, lines)


@pytest.mark.parametrize("name", [b"-rf", b"new\nline", b"caf\xe9", b"a b\\x41", "日本".encode()])
def test_any_name_that_is_listed_can_be_read_and_searched(file, name):
    with open(name, "w") as odd:
        odd.write("found\n")
    (listed,) = list_directory().splitlines()
    assert read(listed) == "found\n"
    assert search("fo+und", listed).endswith(":1:found\n")


def test_search_takes_a_glob_and_a_pattern_that_looks_like_a_flag(file):
    write("src/a.py", "--help\r\n")
    write("src/b.txt", "--help\n")
    assert search("--help$", glob="*.py") == "src/a.py:1:--help\n"
    assert search("absent") == search("help", glob="*.rs") == "no matches"
    with pytest.raises(ToolError, match="regex"):
        search("(")
