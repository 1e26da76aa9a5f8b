"""`ctx doctor` names the steps that an upgrade leaves to the user."""

import pytest

from cortexfs.abi.errors import CtxError
from cortexfs.service import units
from cortexfs.service.instance import Instance
from ctxtool.doctor.instance_checks import CHECKS


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """An instance with unit files, and their folder. No systemd knows of them."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    instance = Instance(*(str(tmp_path / name) for name in ("root", "state", "runtime")))
    (folder := tmp_path / "systemd/user").mkdir(parents=True)
    for name, text in units.render_units(instance).items():
        (folder / name).write_text(text)
    return instance, folder


def test_the_units_of_this_version_lack_no_module(installed):
    assert units.missing_modules(installed[0]) == {}


@pytest.mark.parametrize("module", ["cortexfs.models.door", "cortexfs.gone.door"])
def test_a_unit_that_starts_a_missing_module_must_be_installed_again(installed, module):
    instance, folder = installed
    unit = folder / "cortexfs-gateway.service"
    unit.write_text(unit.read_text().replace("cortexfs.models.dispatcher", module))
    with pytest.raises(CtxError, match="ctx service install --user") as raised:
        CHECKS["units"](instance)
    assert f"{unit} starts {module}," in raised.value.cause
    assert units.missing_modules(instance._replace(state="/another")) == {}


def test_old_copies_that_were_set_aside_are_named(fresh):
    assert "copies-0.1" not in fresh.ok("ctx doctor")
    (kept := fresh.state / f"user/{fresh.uid}/copies-0.1").mkdir()
    assert f"{kept}; read the .txt note" in fresh.ok("ctx doctor")
