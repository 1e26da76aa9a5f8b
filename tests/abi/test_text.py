"""Decoding the text that users pipe in, attach, or keep as notes and instructions."""

import subprocess
import sys

import pytest

from cortexfs.abi.text import decode
from cortexfs.agents.prompt.instructions import ConfinedFolder
from cortexfs.host import files

FRENCH = "Le café coûte 3 € — “très” cher, n’est-ce pas ?\n"
SAMPLES = {
    "gbk": ("gbk", "这是一个测试文件，用来检查编码是否正确。\n"),
    "shift-jis": ("shift_jis", "これは日本語のテストです。文字コードを確認します。\n"),
    "cp1251": ("cp1251", "Привет, мир! Это проверка кодировки файла.\n"),
    "cp1252": ("cp1252", FRENCH),
    "latin-1": ("latin-1", "Größe der Straße: für München und Köln\n"),
    "utf-16 with a BOM": ("utf-16", FRENCH),
    "utf-16-le": ("utf-16-le", "plain ASCII, with no BOM\n"),
    "utf-16-be": ("utf-16-be", FRENCH),
    "utf-8": ("utf-8", FRENCH),
    "utf-8 with a BOM": ("utf-8-sig", FRENCH),
    "a late accent": ("cp1252", "plain line of text\n" * 20_000 + "café crème\n"),
    "like HZ": ("ascii", "printf '~{<:Ky2;S{#,NpJ)l6HK!#~}'\n"),
}


@pytest.mark.parametrize("encoding,text", SAMPLES.values(), ids=SAMPLES)
def test_notes_and_instructions_are_read_in_any_encoding(tmp_path, encoding, text):
    (path := tmp_path.resolve() / "AGENTS.md").write_bytes(text.encode(encoding))
    assert decode(path.read_bytes()) == files.read_text(str(path)) == text
    assert ConfinedFolder(str(path.parent)).read("AGENTS.md") == text


def test_standard_input_and_an_attachment_are_read_in_any_encoding(ctx):
    for encoding, text in SAMPLES.values():
        (ctx.work / "text").write_bytes(text.encode(encoding))
        assert ctx.ok("$R/model/debug/echo < text", cwd=ctx.work) == text
        assert text in ctx.ok("$R/model/debug/echo -n -a text say", cwd=ctx.work)


def test_utf8_that_is_cut_inside_a_character_loses_only_that_character():
    assert decode(f"{FRENCH}日本".encode()[:-1]) == f"{FRENCH}日\ufffd"


@pytest.mark.xfail(strict=True, reason="chardet never reports invalid UTF-8 as UTF-8")
def test_utf8_with_one_bad_byte_loses_only_that_byte():
    assert decode(FRENCH.encode() + b"\xff" + FRENCH.encode()) == f"{FRENCH}\ufffd{FRENCH}"


def test_valid_utf8_does_not_load_the_detector():
    code = "from cortexfs.abi.text import decode; decode('é'.encode()); import sys"
    subprocess.run(
        [sys.executable, "-c", f"{code}; assert 'chardet' not in sys.modules"], check=True
    )
