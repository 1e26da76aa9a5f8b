"""What a server saved outlasts the new download of its package."""

import os

from cortexfs.mcp.client.server_definition import ServerDefinition
from cortexfs.mcp.install.saved_data import INSTALLED, carry_over

SERVER = ServerDefinition("graph", ["npx", "graph"])


def write(path, text="", time=1):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    os.utime(path, (time, time))


def test_data_follows_its_package_and_the_rest_is_put_aside_and_named(tmp_path):
    old, new, newest = (tmp_path / name for name in ("old", "new", "newest"))
    write(old / INSTALLED, time=2)
    write(old / "home/.lock")
    for name, time in (
        ("@a/graph/data", 3),
        ("@a/graph/stale", 1),
        ("@a/graph/x.js", 3),
        ("gone/b", 3),
    ):
        write(old / "cache-of-coder/npm/1/node_modules" / name, name, time)
    for folder in (new, newest):
        write(folder / "cache/npm/2/node_modules/@a/graph/x.js", "fresh")
    kept, aside = carry_over(SERVER, str(old), SERVER, str(new), 0)
    assert "@a/graph/data" in kept and "--mount" in kept
    [saved] = tmp_path.glob("saved-*")
    assert str(saved) in aside and {p.name for p in saved.rglob("*") if p.is_file()} == {
        "x.js",
        "b",
    }
    assert len(carry_over(SERVER, str(new), SERVER, str(newest), 0)) == 1
    package = newest / "cache-of-coder/npm/2/node_modules/@a/graph"
    assert {p.name: p.read_text() for p in package.iterdir()} == {
        "data": "@a/graph/data",
        "x.js": "fresh",
    }


def test_a_home_follows_its_program_through_a_change_of_settings(tmp_path):
    before, after = (ServerDefinition("a", ["a"], keys=keys) for keys in (["A"], ["B"]))
    write(tmp_path / "old/home/notes", "mine")
    (tmp_path / "new/home").mkdir(parents=True)
    assert not carry_over(before, f"{tmp_path}/old", after, f"{tmp_path}/new", 0)
    assert (tmp_path / "new/home/notes").read_text() == "mine"
