"""A scan that skips unchanged folders finds what a scan without a cache does."""

import random
import shutil
import subprocess
import sys
import time

import pytest

from cortexfs.checkpoints.database import FILE_CLOCK, open_file
from cortexfs.checkpoints.differences import between
from cortexfs.checkpoints.scan import scan
from harness.instance import wait_for


def settle():
    """Wait until a scan trusts the stamps of what has been written."""
    written = time.time()
    wait_for(lambda: time.clock_gettime(FILE_CLOCK) > written + 0.06)


def change_something(top, chance):
    folder = chance.choice([top, *sorted(path for path in top.rglob("*") if path.is_dir())])
    name = chance.choice("abc")
    match chance.randrange(7):
        case 0 | 1:
            (folder / f"{name}.txt").write_text(str(chance.randrange(10)))
        case 2:
            (folder / name / "deep").mkdir(parents=True, exist_ok=True)
        case 3:
            (folder / ".gitignore").write_text(chance.choice(["a.txt", "deep/", "!a.txt", ""]))
        case 4:
            (folder / ".gitignore").unlink(missing_ok=True)
        case 5:
            folder.chmod(chance.choice([0o700, 0o755]))
        case 6 if folder != top and not folder.with_name(name).exists():
            folder.rename(folder.with_name(name))
        case _:
            shutil.rmtree(folder / name, ignore_errors=True)


@pytest.mark.parametrize("seed", range(3))
def test_a_cached_scan_equals_a_fresh_one_with_new_rules_and_with_old(tmp_path, seed):
    top, chance = tmp_path / "work", random.Random(seed)
    (top / "a/b/c").mkdir(parents=True)
    with open_file(str(tmp_path / "db"), str(top)) as db:
        earlier_rules = [None]
        for _ in range(25):
            for _ in range(chance.randrange(4)):
                change_something(top, chance)
            settle()
            rules = chance.choice([None, chance.choice(earlier_rules)])
            cached = scan(db, rules, ())
            db.db.execute("savepoint cached")
            db.db.execute("delete from folders")
            assert list(between(db, cached[0], scan(db, rules, ())[0])) == []
            db.db.execute("rollback to cached")
            earlier_rules.append(cached[1])


def test_a_command_that_checks_folders_in_several_processes_misses_no_change(tmp_path):
    top = tmp_path / "work"
    for number in range(900):
        (folder := top / f"{number // 30}/{number}").mkdir(parents=True)
        (folder / "f").write_text("old")
    settle()
    with open_file(str(tmp_path / "db"), str(top)) as db:
        before = scan(db, None, ())[0]
    changed = [f"{number // 30}/{number}/f" for number in range(0, 900, 97)]
    for name in changed:
        (top / name).write_text("new")
    code = f"""if True:
        from cortexfs.checkpoints import differences
        from cortexfs.checkpoints import database
        from cortexfs.checkpoints import scan
        with database.open_file({str(tmp_path / "db")!r}, {str(top)!r}) as db:
            for change in differences.between(db, {before!r}, scan.scan(db, None, ())[0]):
                print(change.name)"""
    found = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert sorted(found.split()) == sorted(changed)
