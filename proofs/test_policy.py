"""Agent.refusal, which decides every act, and policy.excess, which admits a child."""

import pytest
import z3
from symbolic import RIGHT, RULE, Disproved, Set, Text, prove, term, truth

from cortexfs.abi import policy
from cortexfs.abi.controls import AgentFile
from cortexfs.abi.policy import Right, Rule
from cortexfs.agents import definition as shipped

ACT = Right(Text("kind"), Text("name"), Text("permission"))
SUBJECT, RULES = Text("subject"), Set.any("rules", RULE)


class Agent(shipped.AgentDefinition):
    """The shipped class, with symbols in place of its files."""

    def __init__(self, subject, rules, *ancestors):
        vars(self).update(family="agent", path="/a", _own=(subject, rules), _ancestors=ancestors)

    def read(self, control):
        return self._own[(AgentFile.label, AgentFile.policy).index(control)]

    def lineage(self):
        return iter((self, *self._ancestors))

    def may(self):
        return truth(lambda: self.refusal(ACT) is None)


def denies_by_default():
    listed = z3.IsMember(term(Rule(SUBJECT, ACT)), RULES.term)
    prove(Agent(SUBJECT, RULES).may() == listed)


def one_subjects_rule_grants_nothing_to_another():
    rule = z3.Const("rule", RULE)
    with_it = Agent(SUBJECT, Set(z3.SetAdd(RULES.term, rule))).may()
    prove(z3.Implies(RULE.subject(rule) != SUBJECT.term, with_it == Agent(SUBJECT, RULES).may()))


def removing_rules_never_grants():
    fewer = RULES - Set.any("removed", RULE)
    prove(z3.Implies(Agent(SUBJECT, fewer).may(), Agent(SUBJECT, RULES).may()))


def an_accepted_child_has_a_subset_of_its_parents_rights():
    child, parent = Set.any("child", RIGHT), Set.any("parent", RIGHT)
    accepted = truth(lambda: not policy.excess(child, parent))
    prove(z3.Implies(accepted, z3.IsSubset(child.term, parent.term)))


def a_child_may_later_do_nothing_that_an_ancestor_may_not():
    for depth in range(1, shipped.MAX_DEPTH + 1):
        ancestors = [Agent(Text(f"s{n}"), Set.any(f"r{n}", RULE)) for n in range(depth)]
        child = Agent(SUBJECT, RULES, *ancestors)
        prove(z3.Implies(child.may(), z3.And([ancestor.may() for ancestor in ancestors])))


def _open_when_empty(rules, subject, right):
    return not rules or Rule(subject, right) in rules


def _with_a_wildcard(rules, subject, right):
    return Rule(subject, right) in rules or Rule("any_t", right) in rules


BROKEN = {
    denies_by_default: (shipped, "allows", _open_when_empty),
    one_subjects_rule_grants_nothing_to_another: (shipped, "allows", _with_a_wildcard),
    removing_rules_never_grants: (shipped, "allows", _open_when_empty),
    an_accepted_child_has_a_subset_of_its_parents_rights: (
        *(policy, "excess", lambda child, parent: sorted(parent - child)),
    ),
    a_child_may_later_do_nothing_that_an_ancestor_may_not: (
        *(Agent, "lineage", lambda self: iter((self, *self._ancestors[:1]))),
    ),
}


@pytest.mark.parametrize("claim", BROKEN)
def test_the_claim_is_proved(claim):
    claim()


@pytest.mark.parametrize("claim", BROKEN)
def test_a_broken_version_is_disproved(claim, monkeypatch):
    monkeypatch.setattr(*BROKEN[claim])
    with pytest.raises(Disproved):
        claim()
