"""What differs between API formats is in their drivers. Other code asks for `DriverFeatures`."""

import ast
from pathlib import Path

import pytest

from cortexfs.abi.controls import DRIVERS
from cortexfs.models.drivers.base import DriverFeatures
from cortexfs.models.drivers.registry import HTTP_DRIVERS, driver_named

CHECKOUT = Path(__file__).parents[2]
MAY_BRANCH = "cortexfs/models/drivers/"


def _names_a_driver(node):
    if isinstance(node, ast.Tuple | ast.List | ast.Set):
        return any(map(_names_a_driver, node.elts))
    return isinstance(node, ast.Constant) and node.value in DRIVERS


def branches(source):
    """Return the lines that compare something with a driver's name."""
    lines = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.MatchValue) and _names_a_driver(node.value):
            lines.append(node.lineno)
        elif isinstance(node, ast.Compare):
            is_provider = ast.unparse(node.left).endswith("provider.name")
            if not is_provider and any(map(_names_a_driver, [node.left, *node.comparators])):
                lines.append(node.lineno)
    return lines


@pytest.mark.parametrize(
    "source", ['name == "gemini"', 'x.driver in ("debug", y)', 'match x:\n case "anthropic": pass']
)
def test_a_branch_is_recognised(source):
    assert branches(source)


def test_no_code_outside_the_drivers_branches_on_a_drivers_name():
    found = [
        f"{path.relative_to(CHECKOUT)}:{line}"
        for package in ("cortexfs", "ctxtool", "tsh")
        for path in (CHECKOUT / package).rglob("*.py")
        if not str(path.relative_to(CHECKOUT)).startswith(MAY_BRANCH)
        for line in branches(path.read_bytes())
    ]
    assert found == []


@pytest.mark.parametrize("name", HTTP_DRIVERS)
def test_every_driver_states_its_features(name):
    assert isinstance(driver_named(name).FEATURES, DriverFeatures)
