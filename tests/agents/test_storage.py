"""Updating a large derived file of a session."""

import pytest

from cortexfs.agents.sessions.storage import DiskFiles

OLD = b"tokens: 100\n" + bytes(range(256)) * 4096


def bytes_written():
    with open("/proc/thread-self/io") as file:
        return int(dict(line.split(": ") for line in file)["wchar"])


def test_a_new_head_and_tail_do_not_rewrite_what_is_between(tmp_path):
    files, new = DiskFiles(str(tmp_path)), OLD.replace(b"100", b"123", 1) + b"a new message"
    files.patch("context/pack.md", OLD)
    before = bytes_written()
    files.patch("context/pack.md", new)
    assert bytes_written() - before < len(new) / 50
    assert files.read("context/pack.md") == new


@pytest.mark.parametrize("new", [b"", b"short", OLD[:-1], b"shifted" + OLD], ids=len)
def test_any_new_content_comes_out_exactly(tmp_path, new):
    files = DiskFiles(str(tmp_path))
    files.patch("pack.md", OLD)
    files.patch("pack.md", new)
    assert (tmp_path / "pack.md").read_bytes() == new
