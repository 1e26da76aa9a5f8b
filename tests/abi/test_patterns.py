"""A lazy pattern is as good as a compiled one, and none hides a mistake until its first use."""

import importlib
import re
from pathlib import Path

import cortexfs
from cortexfs.abi.patterns import lazy_pattern


def test_a_lazy_pattern_keeps_its_flags():
    assert lazy_pattern("a+", re.IGNORECASE).sub("-", "bAab") == "b-b"


def test_every_lazy_pattern_compiles():
    top, lazy, found = Path(cortexfs.__file__).parent, type(lazy_pattern("")), []
    for path in top.rglob("*.py"):
        if "= lazy_pattern(" in path.read_text():
            name = ".".join(path.relative_to(top.parent).with_suffix("").parts)
            values = vars(importlib.import_module(name)).values()
            found += [value.groups for value in values if isinstance(value, lazy)]
    assert found
