"""Rules about the source's names and docstrings. import-linter holds those about its imports."""

import ast
from collections import Counter
from pathlib import Path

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
