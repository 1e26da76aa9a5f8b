"""Rules about the source's names, docstrings and forms. import-linter checks its imports."""

import ast
from collections import Counter
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[1]
MODULES = {
    str(path.relative_to(CHECKOUT)): ast.parse(path.read_bytes())
    for package in ("cortexfs", "ctxtool", "tsh")
    for path in (CHECKOUT / package).rglob("*.py")
}
CLASSES = [
    (path, node)
    for path, module in MODULES.items()
    for node in module.body
    if isinstance(node, ast.ClassDef)
]


def test_no_class_name_is_defined_twice():
    counts = Counter(node.name.lstrip("_") for _, node in CLASSES)
    assert counts and [name for name, count in counts.items() if count > 1] == []


def test_every_module_and_public_class_has_a_docstring():
    bare = [path for path, module in MODULES.items() if not ast.get_docstring(module)]
    bare += [
        f"{path}: {node.name}"
        for path, node in CLASSES
        if not node.name.startswith("_") and not ast.get_docstring(node)
    ]
    assert bare == []


def test_no_package_imports_anything():
    """Importing one module must not load its neighbours, since start-up time depends on that."""
    importing = [
        path
        for path, module in MODULES.items()
        if path.endswith("__init__.py")
        and any(isinstance(node, ast.Import | ast.ImportFrom) for node in ast.walk(module))
    ]
    assert importing == []


def test_no_two_files_have_one_name_unless_it_names_a_role():
    roles = {"__init__", "main", "base", "client", "database", "dispatcher", "protocol", "registry"}
    # A command's or a tool's file has the name that users type.
    named_by_users = ("ctxtool/commands/", "cortexfs/tools/core/", "cortexfs/tools/hosted/")
    counts = Counter(Path(path).stem for path in MODULES if not path.startswith(named_by_users))
    assert {name for name, count in counts.items() if count > 1} - roles == set()


def is_boolean(node):
    """Whether an expression is a truth value, as far as its form or its name shows."""
    if isinstance(node, ast.UnaryOp):
        return isinstance(node.op, ast.Not)
    if isinstance(node, ast.BoolOp):
        return all(map(is_boolean, node.values))
    named = node.func if isinstance(node, ast.Call) else node
    name = getattr(named, "id", getattr(named, "attr", "")).lstrip("_")
    is_test = named is not node and name in ("bool", "any", "all", "startswith", "endswith")
    return isinstance(node, ast.Compare) or is_test or name.startswith(("is_", "has_"))


def is_optional(node):
    """Whether an expression is a conditional with nothing on one side."""
    empty = ("()", "[]", "{}", "''", "b''")
    return isinstance(node, ast.IfExp) and any(
        ast.unparse(side) in empty for side in (node.body, node.orelse)
    )


def hides_an_if(node):
    match node:
        case ast.BinOp(op=ast.Mult()):
            return is_boolean(node.left) or is_boolean(node.right)
        case ast.Subscript(slice=ast.Slice(lower=lower, upper=upper)):
            return is_boolean(lower) or is_boolean(upper)
        case ast.Subscript():
            return is_boolean(node.slice)
        case ast.For() | ast.AsyncFor() | ast.comprehension():
            return is_optional(node.iter)
        case ast.AugAssign():
            return is_optional(node.value)
        case ast.Expr():
            return isinstance(node.value, ast.IfExp)
    return False


@pytest.mark.parametrize(
    "code",
    [
        "text = remedy * (status == 127)",
        "words = [flag] * self.is_quiet",
        "words = words[words[:1] == ['--'] :]",
        "side = sides[old is None]",
        "for x in xs if wanted else (): pass",
        "found = [x for x in (() if done else xs)]",
        "found += [] if same else [change]",
        "show(a) if as_json else print(a)",
    ],
)
def test_each_form_that_hides_an_if_is_recognised(code):
    assert any(map(hides_an_if, ast.walk(ast.parse(code))))


def test_a_choice_is_written_as_a_plain_if():
    hiding = [
        f"{path}: {ast.unparse(node)[:80]}"
        for path, module in MODULES.items()
        for node in ast.walk(module)
        if hides_an_if(node)
    ]
    assert hiding == []
