"""A session's files: small values, the lock, and updating a large derived file."""

import pytest
import trio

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


def test_a_value_that_another_writer_has_changed_is_read_again(tmp_path):
    ours, theirs = DiskFiles(str(tmp_path)), DiskFiles(str(tmp_path))
    ours.put("context/grants.json", b"one")
    assert ours.value("context/grants.json") == b"one"
    theirs.put("context/grants.json", b"two")
    assert ours.value("context/grants.json") == b"two"
    (tmp_path / "context/grants.json").unlink()
    assert ours.value("context/grants.json") == b""


@pytest.mark.parametrize("write", [DiskFiles.put, DiskFiles.append])
async def test_a_folder_that_nobody_knows_is_made_and_locked_by_its_first_write(tmp_path, write):
    ours, theirs = (DiskFiles(f"{tmp_path}/new") for _ in range(2))
    async with ours.locked(is_unknown=True):
        assert not ours.size("state") and not (tmp_path / "new").exists()
        write(ours, "state", b"active\n")
        with trio.move_on_after(0.05) as waiting:
            async with theirs.locked():
                pass
        assert waiting.cancelled_caught
    async with theirs.locked():
        assert theirs.value("state") == b"active\n"
