"""Search, the first index and reflection, as whole commands."""

import itertools
import json
import random
import sys

from bench import PYTHON, Row, command, medians, ratio
from harness.instance import BIN, running

BARE = """
import os, sqlite3, sys
if os.path.exists(sys.argv[2]): os.unlink(sys.argv[2])
db = sqlite3.connect(sys.argv[2])
db.execute("CREATE VIRTUAL TABLE t USING fts5(path, body, tokenize='porter unicode61')")
for entry in os.scandir(sys.argv[1]):
    with open(entry.path) as file:
        db.execute("INSERT INTO t VALUES (?, ?)", (entry.name, file.read()))
db.commit()
"""
_SYLLABLES = [c + v for c in "bdfgklmnprtvz" for v in "aiou"]
# Word frequencies follow Zipf's law, as in real text: the first are in nearly every file.
WORDS = ["".join(parts) for parts in itertools.product(_SYLLABLES, repeat=3)][::7]
WEIGHTS = list(itertools.accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))


def _fill(ctx, count):
    """Records of about a kilobyte, written through the mount."""
    chance, folder = random.Random(1), ctx.own_home / "memory/common/note"
    folder.mkdir(parents=True)
    for number in range(count):
        lines = (" ".join(chance.choices(WORDS, cum_weights=WEIGHTS, k=20)) for _ in range(7))
        head = (
            f"---\nid: r{number}\nkind: note\ntime: 2026-01-01T00:00:00Z\n---\n# Note {number}\n\n"
        )
        (folder / f"r{number}.md").write_text(head + ".\n".join(lines))
    return folder


def _ctx(ctx, *words):
    return command(BIN / "ctx", *words, env=ctx.env, cwd=ctx.work)


def _sessions(ctx, events):
    """Sessions of a hundred events, in which every fifth call fails in one of twenty ways."""
    for session in range(events // 100):
        folder = ctx.session("coder", f"s{session}")
        folder.mkdir(parents=True, exist_ok=True)
        lines = []
        for call in range(50):
            same = {"run": "r", "id": str(call), "name": "shell.exec"}
            result = {
                "content": f"error: no {WORDS[(session + call) % 20]}",
                "is_error": call % 5 == 0,
            }
            lines += [same | {"type": "tool_call", "arguments": {"cmd": "make"}}]
            lines += [same | {"type": "tool_result"} | result]
        (folder / "events.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))


def measure():
    with running() as small, running() as large:
        folder = _fill(small, 2000)
        _fill(large, 20_000)
        bare = command(sys.executable, "-c", BARE, folder, small.base / "bare.db")
        index = small.state / f"user/{small.uid}/memory/index.db"

        def first_search():
            index.unlink(missing_ok=True)
            _ctx(small, "memory", "search", WORDS[500])()

        yield ratio("first index of 2,000 files", first_search, "x bare FTS5", bare, 5, at_most=2)
        for kind, ranks in (("mixed", (3, 40, 900, 5000)), ("common", (0, 1, 2))):
            query = " ".join(WORDS[rank] for rank in ranks)
            few, many = (_ctx(ctx, "memory", "search", query) for ctx in (small, large))
            yield ratio(
                f"search of 2,000 files, {kind} words",
                few,
                "x python -c pass",
                PYTHON,
                20,
                at_most=10,
            )
            yield ratio(
                f"search of 20,000 files, {kind} words", many, "x that of 2,000", few, 20, at_most=2
            )
        _sessions(small, 10_000)
        _sessions(large, 40_000)
        few, many = medians(
            *(_ctx(c, "lesson", "reflect") for c in (small, large)), rounds=3, warm=1
        )
        detail = f"{many * 1e3:.0f} / {few * 1e3:.0f} ms"
        yield Row("reflection on 40,000 events", many / few, "x 10,000", at_most=4.4, detail=detail)
