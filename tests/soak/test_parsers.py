"""The fuzzer's targets, on seeded input that is quick enough for every run."""

from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cortexfs.abi.errors import CtxError, invalid
from soak.targets import SEEDS, TARGETS, round_trip


@st.composite
def mutated(draw):
    data = draw(st.sampled_from(SEEDS))
    for _ in range(draw(st.integers(0, 3))):
        at = draw(st.integers(0, len(data)))
        data = data[:at] + draw(st.binary(max_size=3)) + data[at + draw(st.integers(0, 4)) :]
    return data


@pytest.mark.parametrize("name", TARGETS)
@settings(derandomize=True, max_examples=400, deadline=None)
@given(data=mutated())
def test_a_parser_round_trips_or_gives_our_own_error(name, data):
    TARGETS[name](data)


def test_a_parser_that_refuses_its_own_output_fails_the_round_trip():
    def load(data):
        if data != b"input":
            raise invalid("refused")
        return ["output"]

    round_trip(SimpleNamespace(load=load), b"other input")
    with pytest.raises(CtxError):
        round_trip(SimpleNamespace(load=load), b"input")
