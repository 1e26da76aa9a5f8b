"""Find definitions with Python's own parser, as the reference for outlines."""

import ast
import sysconfig
import tokenize
import warnings
from pathlib import Path

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
# Not every build ships the test suites, which also hold files that are broken on purpose.
_NOT_LIBRARY = {"site-packages", "dist-packages", "test", "tests", "idle_test"}


def standard_library(over=0):
    """Yield the path and text of each module of more than `over` bytes."""
    root = Path(sysconfig.get_path("stdlib"))
    for path in sorted(root.rglob("*.py")):
        if not _NOT_LIBRARY & set(path.relative_to(root).parts) and path.stat().st_size > over:
            with tokenize.open(path) as file:
                yield path, file.read()


def _within(node, prefix):
    for child in ast.iter_child_nodes(node):
        if isinstance(child, _DEFINITIONS):
            first = min(item.lineno for item in (child, *child.decorator_list))
            yield prefix + child.name, first, child.end_lineno
            if isinstance(child, ast.ClassDef):
                yield from _within(child, f"{prefix}{child.name}.")
        elif not isinstance(child, ast.expr):
            yield from _within(child, prefix)


def by_ast(text):
    """Return the symbol, first line and last line of each non-local class and function."""
    with warnings.catch_warnings(action="ignore"):
        return set(_within(ast.parse(text), ""))
