"""The harness can fail: the manual's examples and many tests rely on `! command`."""

import shutil

import pytest

from harness.instance import Ctx


@pytest.fixture(scope="module")
def shell():
    unmounted = Ctx()
    yield unmounted
    shutil.rmtree(unmounted.base)


@pytest.mark.parametrize(
    "script",
    [
        "! {}\necho after",
        "true\n    ! {}  # it's a comment\necho after",
        "true; ! {} 'a;b' \"c;#\" $(echo; echo) >/dev/null; echo after",
        "true && ! true | {} \\\n more\necho after",
        "for x in 1; do ! {}; done; echo after",
    ],
)
def test_a_negated_command_that_succeeds_fails_the_script(shell, script):
    assert shell.ok(script.format("false")) == "after\n"
    with pytest.raises(AssertionError):
        shell.ok(script.format("true"))
