"""Decoding the text that users pipe in, attach, or keep as notes and instructions."""

import pytest

from cortexfs.abi.errors import CtxError
from cortexfs.abi.text import decode
from cortexfs.agents.prompt.instructions import ConfinedFolder
from cortexfs.host import files
from cortexfs.memory import notes

FRENCH = "Le café coûte 3 € — “très” cher, n’est-ce pas ?\n"
READERS = [
    "$R/model/debug/echo < text",
    "$R/model/debug/echo -n -a text say",
    "$R/agent/coder < text",
]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_notes_and_instructions_are_read_as_utf8(tmp_path, encoding):
    (path := tmp_path.resolve() / "AGENTS.md").write_bytes(FRENCH.encode(encoding))
    assert decode(path.read_bytes()) == files.read_text(str(path)) == FRENCH
    assert ConfinedFolder(str(path.parent)).read("AGENTS.md") == FRENCH


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_model_is_told_that_instructions_are_not_utf8(tmp_path, encoding):
    (tmp_path / "AGENTS.md").write_bytes(FRENCH.encode(encoding))
    text = ConfinedFolder(str(tmp_path.resolve())).read("AGENTS.md")
    assert "AGENTS.md is not UTF-8" in text and "\0" not in text


@pytest.mark.parametrize("command", READERS)
def test_input_with_an_invalid_byte_is_read_with_a_warning(ctx, command):
    (ctx.work / "text").write_bytes(b"\xff" + FRENCH.encode())
    done = ctx.sh(command, cwd=ctx.work)
    assert done.returncode == 0 and f"\ufffd{FRENCH}" in done.stdout
    assert "is not UTF-8" in done.stderr and "iconv -f" in done.stderr


@pytest.mark.parametrize("command", [*READERS, "ctx memory add - < text"])
def test_utf16_input_is_refused_with_the_way_to_convert_it(ctx, command):
    (ctx.work / "text").write_bytes(FRENCH.encode("utf-16"))
    done = ctx.sh(command, cwd=ctx.work)
    assert done.returncode != 0 and "not UTF-8" in done.stderr and "iconv -f" in done.stderr


def test_tsh_warns_on_stderr_and_takes_an_encoding(ctx):
    (ctx.work / "text").write_bytes(b"caf\xe9\n")
    done = ctx.sh("tsh fs.read text", cwd=ctx.work)
    assert done.stdout == "caf\ufffd\n" and "not UTF-8" in done.stderr
    done = ctx.sh("tsh fs.read text encoding=cp1252", cwd=ctx.work)
    assert (done.stdout, done.stderr) == ("café\n", "")


def test_preferences_that_are_not_utf8_keep_their_bytes(tmp_path):
    home = tmp_path.resolve()
    (path := home / notes.PREFERENCES).write_bytes(b"- caf\xe9\n")
    notes.add_preferences(str(home), "- tea")
    with pytest.raises(CtxError, match="not UTF-8"):
        notes.add_preferences(str(home), "- thé")
    assert path.read_bytes() == b"- caf\xe9\n- tea\n"


def test_utf8_that_is_cut_inside_a_character_loses_only_that_character():
    assert decode(f"{FRENCH}日本".encode()[:-1]) == f"{FRENCH}日\ufffd"


def test_utf8_with_one_bad_byte_loses_only_that_byte():
    assert decode(FRENCH.encode() + b"\xff" + FRENCH.encode()) == f"{FRENCH}\ufffd{FRENCH}"


def test_a_record_that_is_not_utf8_is_read_with_a_warning(ctx):
    project = ctx.folder()
    record = ctx.ok("ctx memory add 'The heron drinks tea'", cwd=project).strip()
    ctx.ok(rf"printf 'caf\xe9' >> $(find $R/home -name {record}.md)")
    assert "not UTF-8" in ctx.ok(f"tsh memory.read {record}", cwd=project)
    assert "not UTF-8" in ctx.sh(f"ctx memory show {record}", cwd=project).stderr
