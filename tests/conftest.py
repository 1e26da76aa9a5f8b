import gc
import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from harness.instance import running
from harness.programs import vendors  # noqa: F401
from harness.provider import Provider
from harness.secret_setting import setting  # noqa: F401
from harness.users import unprivileged

# Tests that download or build. Each kind runs only, and alone, with its flag.
OPT_IN = (
    "real_model",
    "packages",
    "harnesses",
    "toolchains",
    "mcp_servers",
    "presets",
    "embeddings",
)

# No property may fail because the machine is busy.
settings.register_profile(
    "repeatable", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.register_profile(
    "explore", settings.get_profile("repeatable"), derandomize=False, max_examples=5000
)
settings.load_profile("repeatable")


def pytest_configure():
    # A shell starts a background job with SIGINT ignored, and every child would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # Likewise under nohup.


def pytest_addoption(parser):
    for kind in OPT_IN:
        parser.addoption(f"--{kind.replace('_', '-')}", action="store_true", help="run only those")


def pytest_collection_modifyitems(config, items):
    asked = {kind for kind in OPT_IN if config.getoption(kind)}

    def is_wanted(item):
        kinds = set(filter(item.get_closest_marker, OPT_IN))
        return kinds & asked if asked else not kinds

    items[:] = filter(is_wanted, items)


def pytest_collection_finish():
    gc.collect()
    gc.freeze()  # So that the collection after each test need not go through the imports.


@pytest.fixture(autouse=True)
def _leaks_fail_their_own_test():
    """An unclosed file or socket warns when it is collected, which could be in any later test."""
    yield
    gc.collect()


@pytest.fixture(scope="module")
def ctx():
    """An instance that a module's tests share. Each makes its own agents and folders in it."""
    with running() as instance:
        yield instance


@pytest.fixture
def fresh():
    """An instance of the test's own, for one that kills, restarts or counts things."""
    with running() as instance:
        yield instance


@pytest.fixture(scope="module", params=["root", "user"])
def either(request):
    """A shared instance, once as root and once without. Root cannot enter the latter's mount."""
    if request.param == "user":
        with unprivileged() as user, running(user) as instance:
            yield instance
    elif os.getuid() != 0:
        pytest.skip("this half needs root")
    else:
        with running() as instance:
            yield instance


@pytest.fixture
def provider(ctx):
    with Provider() as server:
        server.add_to(ctx)
        # The first provider takes over the aliases, and this one will not outlast the test.
        ctx.ok("cd $R/model; ln -sfn debug/echo main; ln -sfn debug/echo helper")
        yield server
