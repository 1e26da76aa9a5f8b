import os

import pytest

from cortexfs.abi.layout import PLAIN
from cortexfs.fs.change_log import ChangeLog
from cortexfs.fs.nodes import Credentials, Nodes
from cortexfs.host.files import open_folder


def test_a_member_is_not_told_the_names_in_a_folder_that_it_cannot_list(tmp_path):
    for name, mode in (("", 0o755), ("open", 0o755), ("closed", 0o700)):
        (tmp_path / "shared/team/memory" / name).mkdir(parents=True)
        (tmp_path / "shared/team/memory" / name).chmod(mode)
    with open_folder(tree := os.open(tmp_path, os.O_PATH)) as fd:
        os.close(tree)
        nodes = Nodes(fd)
        top = nodes.root
        for name in ("shared", "team", "memory"):
            top = nodes.obtain(top, name, PLAIN)
        changes, stranger = ChangeLog(nodes), Credentials(54321, 54321, 0)
        cursor = changes.read(top, "", stranger).split(b"\0")[0].decode()
        for name in ("open", "closed"):
            changes.note(nodes.obtain(top, name, PLAIN), "plan.md")
        assert changes.read(top, cursor, stranger).split(b"\0")[1:] == [
            b"open/plan.md",
            b"closed",
            b"",
        ]
        assert b"closed/plan.md" in changes.read(top, cursor, Credentials(os.getuid(), 0, 0))
        with pytest.raises(OSError, match="No data"):
            changes.read(top.link[0], cursor, stranger)
