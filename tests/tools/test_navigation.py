"""Finding one's way in a project: used_by, symbols, the map and references."""

import re
import subprocess
from pathlib import Path

import pytest

from cortexfs.abi.tokens import estimate
from cortexfs.sdk import ToolError
from cortexfs.tools.core.code import map_tree, outline, refs
from cortexfs.tools.core.read import read
from cortexfs.tools.protocol import ORIGIN

LIBRARIES = {
    "pkg/lib.py": "def used(): ...\ndef spare(): ...\n",
    "web/lib.ts": "export function used() {}\nexport function spare() {}\n",
    "web/one.js": "export default function used() {}\nexport function spare() {}\n",
    "lib/lib.go": "package lib\nfunc used() {}\nfunc spare() {}\n",
    "src/store.rs": "pub fn used() {}\npub fn spare() {}\n",
}


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def as_model(monkeypatch):
    monkeypatch.setattr("cortexfs.tools.core._textfile.in_sandbox", lambda: True)
    token = ORIGIN.set("model")
    yield
    ORIGIN.reset(token)


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@pytest.mark.parametrize(
    "library,user,text",
    [
        ("pkg/lib.py", "app.py", "from pkg.lib import used as u\nfrom other import spare"),
        ("pkg/lib.py", "pkg/b.py", "def f():\n    from .lib import (used,)"),
        ("pkg/lib.py", "pkg/b.py", "from . import lib\nlib.used(); spare()"),
        ("pkg/lib.py", "app.py", "import pkg.lib as l\nl.used()"),
        ("pkg/lib.py", "app.py", "from pkg.lib import *\nused()"),
        ("web/lib.ts", "web/a.tsx", "import { used } from './lib.js'\nimport { spare } from 'x'"),
        ("web/lib.ts", "web/a.ts", "import * as l from '@/lib'\nl.used()"),
        ("web/lib.ts", "a.js", "const { used } = require('./web/lib')"),
        ("web/one.js", "web/a.js", "import any from './one'"),
        ("lib/lib.go", "main.go", 'package main\nimport "x.test/m/lib"\nvar _ = lib.used'),
        ("lib/lib.go", "lib/b.go", "package lib\nfunc f() { used() }"),
        ("src/store.rs", "src/main.rs", "use crate::{store::{used}, other::spare};"),
        ("src/store.rs", "src/main.rs", "mod store;\nfn main() { store::used() }"),
    ],
)
def test_used_by_keeps_only_what_that_file_imports(library, user, text):
    write({library: LIBRARIES[library], user: f"{text}\n"})
    kept = outline(library, used_by=user)
    assert "used()" in kept and "spare" not in kept and "1 of 2 definitions" in kept


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_symbol_is_read_with_its_comment_and_decorators(encoding, newline):
    wanted = "    # Café.\n    @cached\n    def go(self):\n        pass\n".replace("\n", newline)
    before = "é = '\f'\nclass A:\n".replace("\n", newline)
    Path("a.py").write_bytes(f"{before}{wanted}def go(): ...".encode(encoding))
    assert read("a.py", symbol="A.go", encoding=encoding) == wanted
    assert read("a.py", symbol="go", encoding=encoding) == "def go(): ..."


def test_a_symbol_is_found_in_each_spelling_and_namesakes_are_all_given():
    write({"a.go": "package a\nfunc (a *A) Go() {}\nfunc (b B) Go() {}\n"})
    write({"a.rs": "impl<T> A<T> {\n fn go() {}\n}\n", "a.md": "# A\n## v1.2 (old)\nx\n## B\n"})
    assert read("a.go", symbol="(*A).Go") == "func (a *A) Go() {}\n"
    assert read("a.rs", symbol="A::go()") == " fn go() {}\n"
    assert read("a.md", symbol="v1.2 (old)") == "## v1.2 (old)\nx\n"
    assert re.findall(r"^\[(.*),", read("a.go", symbol="Go"), re.MULTILINE) == ["A.Go", "B.Go"]


@pytest.mark.parametrize(
    "call,cause",
    [
        (lambda: read("a.py", symbol="Shop.prize"), "nearest are Shop.price"),
        (lambda: read("a.py", "1", "Shop"), "not both"),
        (lambda: read("a.txt", symbol="x"), "has no outline"),
        (lambda: outline("."), "use fs.map"),
        (lambda: outline("b.py"), "binary"),
        (lambda: map_tree(budget=0), "at least 50"),
        (lambda: refs(" "), "must be a name"),
        (lambda: refs("x", depth=0), "from 1 to 5"),
    ],
)
def test_bad_input_names_the_remedy(call, cause):
    write({"a.py": "class Shop:\n def price(): ...\n", "a.txt": "x", "b.py": "a\0\0\1b"})
    with pytest.raises(ToolError, match=cause):
        call()


@pytest.mark.parametrize(
    "name,start,size,outlined",
    [
        ("a.py", "def f(): ...\n", 32768, False),
        ("a.py", "def f(): ...\n", 32769, True),
        ("script", "#!/usr/bin/env python3\ndef f(): ...\n", 40000, True),
        ("a.py", "def f(): ...\n", 5 << 20, False),
        ("a.py", "print(1)\n", 40000, False),
        ("a.md", "# Title\n", 40000, False),
        ("a.txt", "def f(): ...\n", 40000, False),
    ],
)
def test_only_source_over_32_kib_is_answered_by_its_outline(as_model, name, start, size, outlined):
    write({name: start.ljust(size, "#")})
    result = read(name)
    assert getattr(result, "content", result).startswith(start) != outlined


def test_an_outline_beyond_a_result_goes_on_where_it_was_cut(as_model):
    write({"a.py": "".join(f"def function_{n}(first, second):\n    pass\n" for n in range(4000))})
    parts = [read("a.py").content]
    while rest := re.search(r'go on with fs.outline with lines "(\d+-)"', parts[-1]):
        parts.append(outline("a.py", lines=rest[1]))
    assert len(parts) == 3 and all(len(part.encode()) <= 65536 for part in parts)
    assert re.findall(r"function_(\d+)", "".join(parts)) == [str(n) for n in range(4000)]


def test_the_map_ranks_by_real_references_and_keeps_to_any_budget():
    write({"core.py": "def run(): ...\ndef rare(): ...\nclass Popular: ...\n"})
    user = "from core import Popular\n# run run core\ndef step_{}(run):\n    run(Popular())\n"
    write({f"app/部品{n}/m.py": user.format(n) for n in range(40)})
    write({"once.py": "import core\ncore.rare()\n"})
    for budget in (50, 80, 200, 700):
        text = map_tree(budget=budget)
        assert budget * 0.7 < estimate(text) <= budget and "core.py: Popular 3" in text
    assert "core.py: Popular 3, rare() 2, run() 1\n" in map_tree(budget=5000)


@pytest.mark.parametrize("repository", [False, True])
def test_the_map_and_references_honour_gitignore(repository):
    names = ("kept.py", "built/a.py", "sub/a.gen.py", "sub/keep.gen.py", "node_modules/a.js")
    write({f"p/{name}": "def f(): ...\n" for name in names})
    write({"p/.gitignore": "built/\n*.gen.py\n", "p/sub/.gitignore": "!keep.gen.py\n"})
    if repository:
        subprocess.run(["git", "init", "-q", "p"], check=True)
        write({".gitignore": "*.py\n"})  # As above a project in a home that is kept in git.
    for text in (map_tree("p"), refs("f", path="p")):
        assert set(re.findall(r"[\w.]+\.(?:py|js)", text)) == {"kept.py", "keep.gen.py"}
    assert "a.gen.py" not in map_tree("p/sub")


def test_references_follow_calls_both_ways_and_mark_namesakes():
    write(
        {
            "disk.py": "import os\ndef flush():\n    os.write(1)\ndef write():\n    flush()\n",
            "store.py": "import disk\nclass Store:\n    def save(self):\n        disk.write()\n",
            "app.py": "from store import Store\ndef main():\n    Store().save()  # save()\n"
            "    later = Store.save\nclass Own:\n    def save(self):\n        self.save()\n",
            "cli.py": "from app import main\nmain()\nprint('save()')\n",
            "other.py": "def paint(image):\n    image.save()\n",
        }
    )
    assert refs("Store.save", depth=2).splitlines() == [
        "[matched by name, not by type; ? marks what may be a namesake]",
        "definitions:",
        " store.py:3-4 Store.save: def save(self)",
        "callers:",
        " app.py:3 main -> save",
        " app.py:7 Own.save -> save ?",
        " other.py:2 paint -> save ?",
        "callers, depth 2:",
        " cli.py:2 (top level) -> main",
        "other uses:",
        " app.py:4 main",
        "callees:",
        " Store.save -> write disk.py:4-5",
        "callees, depth 2:",
        " write -> flush disk.py:2-3",
    ]
    assert " disk.py:3 flush -> write ?\n" in refs("disk.write")
    assert "definitions: none\ncallers:\n cli.py:3 (top level) -> print\n" in refs("print")


@pytest.mark.parametrize(
    "library,user,text",
    [
        ("web/lib.ts", "web/a.tsx", "import { used } from './lib'\nconst f = () => used()"),
        ("lib/lib.go", "main.go", 'package main; import l "m/lib"\nfunc f() { l.used() }'),
        ("src/store.rs", "src/main.rs", 'mod store;\nfn f() { println!("", store::used()) }'),
    ],
)
def test_references_cross_files_in_each_language(library, user, text):
    write({library: LIBRARIES[library], user: f"{text}\n"})
    assert f"callers:\n {user}:2 f -> used\n" in refs("used")
    assert re.search(rf" f -> used {library}:\d\n", refs("f"))


def test_a_search_that_stops_short_says_so(monkeypatch):
    monkeypatch.setattr("cortexfs.outlines.references._PARSED_CHARACTERS", 30)
    write({f"m{n}.py": "def f():\n    g()\n" for n in range(9)} | {"big.min.js": "g()"})
    text = refs("g")
    assert "too many files" in text and "1 source files not parsed" in text


def test_a_map_parses_the_top_files_until_it_has_enough_names(monkeypatch):
    monkeypatch.setattr("cortexfs.tools.core.code._MAP_NAMES", 30)
    many = "".join(f"def top{n}(): pass\n" for n in range(30))
    write({"z.py": many, "a/deep.py": "def deep(): pass\n"})
    text = map_tree()
    assert "top0()" in text and "deep.py" in text and "deep()" not in text
    assert "1 source files not parsed" in text
