"""The atomic write and the walk that follows no link."""

import errno
import os
import stat

import pytest

from cortexfs.abi.errors import CtxError
from cortexfs.client.objects import Object
from cortexfs.guard import guarded_files as guard_files
from cortexfs.guard.damage import Content
from cortexfs.host import files
from cortexfs.models import secrets
from cortexfs.service.instance import Instance


@pytest.fixture
def synced(monkeypatch):
    """The inodes that were passed to fsync."""
    inodes = []
    monkeypatch.setattr(os, "fsync", lambda fd: inodes.append(os.fstat(fd).st_ino))
    return inodes


def repair(path):
    content = Content(b"new", stat.S_IFREG | 0o644)
    return guard_files.write(str(path), content, (), guard_files.stamp(str(path)))


def test_a_key_is_synced_with_its_folder(tmp_path, synced):
    instance = Instance(*(str(tmp_path / name) for name in ("ctx", "state", "run")))
    provider = Object("provider", f"{instance.root}/model/acme")
    secrets.save(instance, provider, "not-a-real-key", "http://127.0.0.1:1/v1")
    (key,) = (path for path in tmp_path.rglob("*") if path.is_file())
    assert synced == [key.stat().st_ino, key.parent.stat().st_ino]


def test_a_repaired_setting_is_synced_with_its_folder(tmp_path, synced):
    assert repair(path := tmp_path.resolve() / "settings.json")
    assert synced == [path.stat().st_ino, tmp_path.stat().st_ino]
    assert os.listdir(tmp_path) == ["settings.json"]


@pytest.mark.parametrize("call", ["fsync", "rename"])
@pytest.mark.parametrize("write", [repair, lambda path: files.write(str(path), b"new")])
def test_a_failed_write_leaves_the_old_file_and_no_other(tmp_path, monkeypatch, call, write):
    def fail(*arguments, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    (path := tmp_path.resolve() / "settings.json").write_text("old")
    monkeypatch.setattr(os, call, fail)
    with pytest.raises(OSError, match="No space"):
        write(path)
    assert path.read_text() == "old" and os.listdir(tmp_path) == ["settings.json"]


def test_a_write_creates_folders_and_follows_no_link(tmp_path):
    files.write(f"{tmp_path.resolve()}/a/b/note", "text")
    (tmp_path / "link").symlink_to("a")
    with pytest.raises(CtxError, match="leads through link"):
        files.write(f"{tmp_path.resolve()}/link/b/note", "other")
    assert (tmp_path / "a/b/note").read_text() == "text"
