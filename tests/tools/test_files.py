"""The file tools on files as users really have them."""

import os
import random
import tracemalloc

import pytest

from cortexfs.sdk import ToolError
from cortexfs.tools.core.code import map_tree, outline
from cortexfs.tools.core.find import list_directory, search
from cortexfs.tools.core.read import read
from cortexfs.tools.core.write import replace, write
from cortexfs.tools.protocol import ORIGIN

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
    assert read("f", lines="1", encoding=encoding) == f"café{newline}"
    replace("f", "é\none\n", "è\n1\n1b\n", encoding=encoding)
    assert file.read_bytes() == stored("cafè\n1\n1b\ntwo\nend")
    write("f", "née\nnew\n", encoding)
    assert file.read_bytes() == stored("née\nnew\n")


def test_mixed_endings_and_stray_bytes_survive_an_edit(file):
    file.write_bytes(b"\xc3\xa9\xc3\xa9\r\nold\nx\r\n\xff\x81\n")
    replace("f", "old\nx", "new\ny")
    assert file.read_bytes() == b"\xc3\xa9\xc3\xa9\r\nnew\ny\r\n\xff\x81\n"


@pytest.fixture
def as_model():
    token = ORIGIN.set("model")
    yield
    ORIGIN.reset(token)


@pytest.mark.parametrize(
    "encoding,line,word",
    [
        ("gbk", "这是一个测试文件，用来检查编码是否正确。", "测试"),
        ("shift_jis", "これは日本語のテストです。文字コードを確認します。", "日本語"),
        ("cp1251", "Привет, мир! Это проверка кодировки файла.", "мир"),
        ("cp1252", "Le café coûte 3 € — “très” cher, n’est-ce pas ?", "café"),
        ("latin-1", "Größe der Straße: für München und Köln", "Köln"),
        ("utf-16", "Le café est prêt.", "café"),
        ("utf-16-le", "Le café est prêt.", "café"),
        ("utf-8", "Le café est prêt.", "café"),
        ("utf-8-sig", "Le café est prêt.", "café"),
        ("ascii", "printf '~{<:Ky2;S{#,NpJ)l6HK!#~}'", "printf"),
    ],
)
def test_every_tool_takes_an_encoding(file, as_model, encoding, line, word):
    file.write_bytes(f"{line}\n".encode(encoding))
    assert read("f", encoding=encoding) == f"{line}\n"
    assert search(word, "f", encoding=encoding) == f"f:1:{line}\n"
    assert search(word, encoding=encoding) == f"f:1:{line}\n"
    assert replace("f", word, word * 2, encoding=encoding) == "replaced 1 in f, from line 1"
    assert file.read_bytes() == f"{line.replace(word, word * 2)}\n".encode(encoding)
    write("f", line, encoding)
    write("new", line, encoding)
    assert file.read_bytes() == file.with_name("new").read_bytes() == line.encode(encoding)


def test_every_tool_says_that_a_file_is_not_utf8(file, as_model):
    file.with_name("a.py").write_bytes(b"def old(): return 'caf\xe9'\n")
    results = [read("a.py"), outline("a.py"), map_tree(), search("old"), search("é", "a.py")]
    results += [replace("a.py", "old", "new"), write("a.py", "plain")]
    assert [text for text in results if "not UTF-8" not in text or "encoding" not in text] == []


def test_a_stray_byte_spoils_no_other_character(file, capsys):
    file.write_bytes("Größe".encode() + b"\xff" + " und Maße\n".encode())
    assert read("f") == "Größe\ufffd und Maße\n"
    assert "not UTF-8" in capsys.readouterr().err


def test_an_invalid_byte_is_reported_far_into_a_huge_file(file, as_model):
    file.write_bytes(b"plain line of text\n" * 1_000_000 + b"caf\xe9\n")
    assert "not UTF-8" in read("f", lines="1000001").content


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_text_that_is_not_ascii_needs_the_encoding_of_such_a_file(file, encoding):
    file.write_bytes(before := "café tea\n".encode(encoding))
    with pytest.raises(ToolError, match="name its encoding"):
        replace("f", "tea", "thé")
    with pytest.raises(ToolError, match="name its encoding"):
        write("f", "caf\ufffd tea")
    assert file.read_bytes() == before


def test_naming_utf8_adds_text_beside_a_stray_byte(file):
    file.write_bytes(b"\xff tea")
    replace("f", "tea", "thé", encoding="utf-8")
    assert file.read_bytes() == b"\xff th\xc3\xa9"


def test_an_edit_may_quote_the_accents_that_a_file_with_a_stray_byte_has(file):
    file.write_bytes(b"\xff " + "Größe = 1".encode())
    replace("f", "Größe = 1", "Größe = 2")
    assert file.read_bytes() == b"\xff " + "Größe = 2".encode()


def test_a_byte_order_mark_is_not_shown_and_is_kept(file):
    file.write_bytes("one".encode("utf-8-sig"))
    assert read("f") == "one"
    replace("f", "one", "two")
    assert file.read_bytes() == "two".encode("utf-8-sig")
    write("f", "three")
    assert file.read_bytes() == "three".encode("utf-8-sig")


@pytest.mark.parametrize("encoding", ["klingon", "hex", "idna", "a\0"])
def test_an_unknown_encoding_is_refused(file, encoding):
    with pytest.raises(ToolError, match="not a known encoding"):
        write("f", "text", encoding)
    assert not file.exists()


def test_search_says_when_ripgrep_lacks_an_encoding(file):
    file.write_text("word")
    with pytest.raises(ToolError, match="iconv"):
        search("word", encoding="cp437")


@pytest.mark.parametrize("encoding", ["", "cp1252", "cp932"])
def test_an_edit_of_random_bytes_changes_only_the_match(file, encoding):
    chance = random.Random(1)
    pieces = [bytes([byte]) for byte in range(1, 256)]
    pieces += [b"\r\n", b"\xef\xbb\xbf", b"\xed\xa0\x80", "é日😀".encode()] * 20
    for _ in range(200):
        parts = [b"".join(chance.choices(pieces, k=chance.randrange(12))) for _ in range(3)]
        file.write_bytes(b" OLD ".join(parts))
        replace("f", "OLD", "newer", all=True, encoding=encoding)
        assert file.read_bytes() == b" newer ".join(parts)


@pytest.mark.parametrize(
    "rest",
    [
        "café 日本語\n".encode() + b"\xff\n",
        "café 日本語".encode()[:-1],
        # In cp932, these two bytes decode to a character that is encoded as two others.
        "これは日本語のテストです。文字コードを確認します。".encode("cp932") + b"\x87\x90\n",
        b"\xff\xfe odd \x81\x8d bytes \xe9\n",
    ],
    ids=["a bad byte", "cut", "two spellings", "misnamed"],
)
def test_an_edit_changes_no_byte_outside_the_replaced_text(file, rest):
    file.write_bytes(b"old " + rest + (b"old" if rest.endswith(b"\n") else b""))
    before = file.read_bytes()
    replace("f", "old", "newer", all=True)
    assert file.read_bytes() == before.replace(b"old", b"newer")


def test_big_endian_utf16_keeps_its_byte_order(file):
    file.write_bytes("\ufeffcafé\n".encode("utf-16-be"))
    replace("f", "café", "thé", encoding="utf-16")
    assert file.read_bytes() == "\ufeffthé\n".encode("utf-16-be")


@pytest.mark.parametrize("data", [b"\x89PNG\r\n\x1a\n\0\0", b"\0" * 99, b"text " * 99 + b"\0"])
def test_a_binary_file_is_not_read(file, data):
    file.write_bytes(data)
    with pytest.raises(ToolError, match="is binary"):
        read("f")


def test_a_range_of_a_huge_file_is_read_in_bounded_memory(file):
    with file.open("wb") as huge:
        huge.write(b"plain line of text\n" * 1_000_000)
        huge.truncate(1 << 32)
    tracemalloc.start()
    try:
        assert read("f", lines="2") == "plain line of text\n"
        assert tracemalloc.get_traced_memory()[1] < 64 << 20
    finally:
        tracemalloc.stop()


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
        (b"caf\xe9 cr\xe8me x", "x", "日", "name its encoding"),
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


@pytest.mark.parametrize("glob", ["*.{py,rs}", "{src,lib}/*.{c,py}", "./src/*.py", "src/**/a.py"])
@pytest.mark.parametrize("path", [".", "pkg"])
def test_listing_and_search_take_the_same_globs(file, glob, path):
    write(f"{path}/src/a.py", "word\n")
    write(f"{path}/src/b.txt", "word\n")
    assert list_directory(path, glob) == "src/a.py\n"
    assert search("word", path, glob).removeprefix("pkg/") == "src/a.py:1:word\n"


def test_a_pattern_may_span_lines_and_look_around(file):
    write("a", "one\ntwo\none more\n")
    assert search(r"one\ntwo") == "a:1:one\na:2:two\n"
    assert search("one(?= more)") == "a:3:one more\n"


def test_a_glob_with_too_many_braces_is_refused(ctx):
    assert "more than 256 globs" in ctx.sh(f"tsh fs.list 'glob={'{a,b}' * 40}'").stderr
