"""abi.names.is_name, for every string.

Z3's characters end at U+2FFFF. The name pattern treats all above U+007F alike.
"""

import re

import pytest
import z3
from symbolic import Disproved, Pattern, Text, prove, truth

from cortexfs.abi import names

ANYTHING = z3.Full(z3.ReSort(z3.StringSort()))


@pytest.fixture(autouse=True)
def symbolic_pattern(monkeypatch):
    monkeypatch.setattr(names, "NAME", Pattern(names.NAME))


def one_of(words):
    return z3.Union([z3.Re(word) for word in words])


def accepted(text):
    return truth(lambda: names.is_name(text))


def accepts_exactly_the_stated_language():
    name, plain = Text("name"), z3.Union(z3.Range("a", "z"), z3.Range("A", "Z"), z3.Range("0", "9"))
    stated = z3.And(
        z3.InRe(name.term, z3.Concat(plain, z3.Star(z3.Union(plain, one_of("._+-"))))),
        z3.InRe(name.term, z3.Loop(z3.AllChar(ANYTHING.sort()), 1, 64)),
        z3.Not(z3.InRe(name.term, z3.Concat(ANYTHING, one_of([".sock", ".d"])))),
    )
    prove(z3.Implies(accepted(name), stated))
    prove(z3.Implies(stated, accepted(name)))


def is_one_harmless_path_component():
    name = Text("name")
    for character in "/\0\n":
        prove(z3.Implies(accepted(name), z3.Not(z3.Contains(name.term, character))))
    for word in ("", ".", ".."):
        prove(z3.Implies(accepted(name), name.term != word))


def collides_with_no_other_objects_entry():
    one, other = Text("one"), Text("other")
    for suffix in (".d", ".sock"):
        prove(z3.Not(accepted(other + suffix)))
    prove((one + ".d").term != (other + ".sock").term)


BROKEN = {
    accepts_exactly_the_stated_language: ("NAME", "[a-zA-Z0-9][a-zA-Z0-9._+-]{0,64}"),
    # The hyphen in the middle makes a range, which holds the slash.
    is_one_harmless_path_component: ("NAME", "[a-zA-Z0-9][a-zA-Z0-9+-_.]{0,63}"),
    collides_with_no_other_objects_entry: ("RESERVED_SUFFIXES", (".sock",)),
}


@pytest.mark.parametrize("claim", BROKEN)
def test_the_claim_is_proved(claim):
    claim()


@pytest.mark.parametrize("claim", BROKEN)
def test_a_broken_version_is_disproved(claim, monkeypatch):
    name, value = BROKEN[claim]
    monkeypatch.setattr(names, name, Pattern(re.compile(value)) if name == "NAME" else value)
    with pytest.raises(Disproved):
        claim()
