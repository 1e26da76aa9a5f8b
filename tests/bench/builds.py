"""Real test suites and builds in a private copy, and three attempts against three worktrees.

It downloads jest, TypeScript, ESLint and pytest, with the caller's own settings.

It runs 30 jest files, 3,000 pytest cases, and a clean build of 13 generated crates. The time in a
copy is that of the whole `ctx run --isolate`, in a copy that exists. The three worktrees install
their packages in parallel, from a warm cache. Both sides have the caller's PATH, which should not
lead into this checkout: `starts` shows what a repository on the PATH adds.
"""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from bench import Row, attempts, command, medians
from harness.instance import BIN, running, wait_for
from harness.tasks import Desk, shell

NODE = r"""
echo '{"name": "shop", "scripts": {"test": "jest --runInBand --no-cache"}}' > package.json
npm install --silent --cache ../npm-cache --no-omit-lockfile-registry-resolved --save-dev \
    jest@29 typescript@5 eslint@9 lodash@4
for n in $(seq 30); do
    echo "const _ = require('lodash'); test('sum', () => expect(_.sum([$n, 1])).toBe($n + 1));" \
        > sum$n.test.js
done
echo node_modules/ >> .gitignore
"""
PYTHON = r"""
python3 -m venv .venv; .venv/bin/pip install -q --disable-pip-version-check pytest
for n in $(seq 100); do
    printf '%s\n' 'import pytest' '@pytest.mark.parametrize("n", range(30))' \
        'def test_sum(n): assert sum(range(n)) == n * (n - 1) // 2' > test_$n.py
done
printf '.venv/\n__pycache__/\n' >> .gitignore
"""
RUST = r"""
cargo init -q --name shop; echo 'fn main() {' > src/main.rs
for n in $(seq 12); do
    cargo new -q --lib part$n; echo "part$n = { path = \"part$n\" }" >> Cargo.toml
    for m in $(seq 60); do
        echo "#[derive(Debug, Clone, Default, PartialEq)] pub struct Row$m(Vec<String>, u64);
            pub fn show$m() -> String { format!(\"{:?}\", vec![Row$m::default(); $m]) }"
    done > part$n/src/lib.rs
    echo "println!(\"{}\", part$n::show$n());" >> src/main.rs
done
echo '}' >> src/main.rs; cargo generate-lockfile -q --offline; echo /target/ >> .gitignore
"""
COMMIT = "git add .; git -c user.name=a -c user.email=a@b commit -qm project"
READY = "node_modules/.bin/jest --version"
WORKTREES = f"""
for n in 1 2 3; do git worktree add -q --detach $(mktemp -d ../tree.XXXXXX | tee ../tree$n); done
printf '%s\\n' 1 2 3 | xargs -P3 -I@ sh -c \\
    'cd $(cat ../tree@) && npm ci --silent --offline --cache ../npm-cache && {READY}'
"""


def _desk(ctx, script):
    desk = Desk(ctx)
    subprocess.run(["bash", "-ec", script + COMMIT], cwd=desk.project, check=True)
    time.sleep(1)  # git distrusts a file as young as its own record of it.
    return desk


def _timed(what, ours, against, theirs, at_most, rounds):
    mine, other = medians(ours, theirs, rounds=rounds, warm=1)
    return Row(what, mine / other, against, at_most, detail=f"{mine:.3g} / {other:.3g} s")


def _in_copy(desk, what, script):
    """The time in the copy is that of the whole `ctx run`, with its start and its checkpoints."""
    env = desk.ctx.env | {"PATH": os.environ["PATH"]}
    for name, folder in (("RUSTUP_HOME", ".rustup"), ("CARGO_HOME", ".cargo")):
        env[name] = os.environ.get(name, str(Path.home() / folder))
    words, place = ("sh", "-ec", f"exec 2>&1; {script}"), {"env": env, "cwd": desk.project}
    run = (BIN / "ctx", "run", "--agent", desk.agent, "--isolate", "-s", "copy")
    outside = command(*words, **place)
    outside()
    inside = command(*run, *words, **place)
    # A suite's own time varies by 5%, which is half of the bound, so this needs many rounds.
    return _timed(f"{what} in a copy", inside, "x outside", outside, 1.1, 21)


def _attempts(desk):
    ours = attempts(desk, shell(f"{READY} > ready"), 3, desk.ctx.env | {"PATH": os.environ["PATH"]})
    wait_for(lambda: not list(desk.ctx.state.glob("user/*/snapshots/*/*/*/linked")), 120)
    worktrees = command("bash", "-ec", WORKTREES, cwd=desk.project)
    row = _timed("three attempts ready to test", ours, "x worktrees, npm ci", worktrees, 0.2, 9)
    ready = list(desk.ctx.state.glob("user/*/copies/*/tree/ready"))
    assert ready and all(file.read_text().startswith("29.") for file in ready)
    return row


def _has(program):
    if not (found := shutil.which(program)):
        print(f"({program} is not on PATH, so it is left out)", file=sys.stderr)
    return found


def measure():
    with running() as ctx:
        if _has("npm"):
            desk = _desk(ctx, NODE)
            yield _in_copy(desk, "npm test", "npm test")
            yield _attempts(desk)
        yield _in_copy(_desk(ctx, PYTHON), "pytest", ".venv/bin/python -m pytest -q")
        if _has("cargo"):
            yield _in_copy(_desk(ctx, RUST), "cargo build", "cargo clean -q; cargo build --offline")
