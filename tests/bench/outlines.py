"""The characters that outlines save on real files over 10 KiB, and the definitions they lose.

An outline is measured whole, as fs.outline prints it. The judges of what is lost are the parsers of
Python and TypeScript. For Go and Rust it is a search for lines that start a function, which also
finds those in strings, comments and the bodies of macro_rules!, so their counts are upper bounds.
"""

import json
import re
import statistics
import subprocess
from collections import defaultdict
from pathlib import Path

from bench import Row
from bench._corpus import debian, large_files, npm
from cortexfs.abi.tokens import estimate
from cortexfs.outlines.outline import render
from cortexfs.outlines.parse import parse
from harness.definitions import by_ast, standard_library

# They ship their TypeScript source.
PACKAGES = (
    "@reduxjs/toolkit@2.3.0",
    "@tanstack/query-core@5.59.0",
    "@trpc/server@10.45.2",
    "@xterm/xterm@5.5.0",
    "effect@3.10.0",
    "mobx@6.13.5",
    "prosemirror-view@1.34.3",
    "rxjs@7.8.1",
    "zod@3.25.76",
)
CRATES = ("regex", "serde", "syn", "tokio")
GO_PACKAGES = ("crypto", "database", "encoding", "go", "net", "os", "text")


def typescript():
    return {name: list(large_files(npm(name), "src/**/*.ts")) for name in PACKAGES}


def go():
    root = debian("golang-src")
    return {n: list(large_files(root, f"usr/share/go*/src/{n}/**/*.go")) for n in GO_PACKAGES}


def rust():
    return {name: list(large_files(debian(f"librust-{name}-dev"), "**/*.rs")) for name in CRATES}


def _by_ast(files):
    return {p: [(s.rpartition(".")[2], first) for s, first, _ in by_ast(text)] for p, text in files}


def _by_compiler(files):
    command = ["node", Path(__file__).with_name("_definitions.js"), npm("typescript@5.6.3")]
    paths = "\n".join(str(path) for path, _ in files)
    found = json.loads(subprocess.check_output(command, input=paths, text=True))
    return {path: found[str(path)] for path, _ in files}


def _by_line(pattern):
    def judge(files):
        return {
            path: [
                (match[1], number)
                for number, line in enumerate(text.split("\n"), 1)
                if (match := re.match(pattern, line))
            ]
            for path, text in files
        }

    return judge


def _saved(pairs, size=len):
    return 100 - 100 * sum(size(b) for _, b in pairs) / sum(size(a) for a, _ in pairs)


def _rows(language, groups, judge, at_least=None, most_lost=None):
    files = [file for group in groups.values() for file in group]
    expected, pairs, lost, doubted = judge(files), {}, 0, 0
    for path, text in files:
        source, spans = parse(text, language), defaultdict(list)
        for definition in source.definitions:
            spans[definition.name].append(range(definition.first, definition.last + 1))
        lost += sum(not any(line in span for span in spans[name]) for name, line in expected[path])
        doubted += bool(source.errors)
        pairs[path] = text, render(source, 1 << 24)
    each = {name: _saved([pairs[path] for path, _ in group]) for name, group in groups.items()}
    median = statistics.median(_saved([pair]) for pair in pairs.values())
    detail = f"{len(files)} files; median file {median:.1f}"
    detail += f"; estimated tokens {_saved(pairs.values(), estimate):.1f}"
    detail += "".join(f"; {name} {saved:.0f}" for name, saved in each.items() if name)
    saved = _saved(pairs.values())
    yield Row(f"outline, {language}: saved", saved, "% of characters", None, at_least, detail)
    against = f"of {sum(map(len, expected.values()))} definitions"
    detail = f"{doubted} files reported as not wholly parsed"
    yield Row(f"outline, {language}: lost", lost, against, most_lost, detail=detail)


def measure():
    yield from _rows("python", {"": list(standard_library(10240))}, _by_ast, 88, 0)
    yield from _rows("typescript", typescript(), _by_compiler, 70, 0)
    yield from _rows("go", go(), _by_line(r"func (?:\(.*?\) )?(\w+)"))
    yield from _rows("rust", rust(), _by_line(r"(?: *pub(?:\(\w+\))? )?(?:\w+ )*?fn (\w+)"))
