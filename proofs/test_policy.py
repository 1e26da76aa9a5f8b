"""`Permissions.refusal`, which decides calls of tools and models, and `policy.excess`.

- A child can never do what one of its ancestors may not, whatever is edited later. The proof runs
  the shipped `lineage` for one to four ancestors, which is the most that `agent.create` makes. It
  covers acts without a target, and tool calls.

These are not proved:

- That every act passes through `Permissions.refusal`. Mounts and `network:default` go through
  `Permissions.rights` instead, which is not proved. Tests on a real sandbox check both.
- The parsers that turn a file into rules and a host into its one spelling. Property tests and the
  fuzzer cover them.
- The check that a child's mounts narrow its parent's.
- The filter that drops a model's rules for users and groups, which the gateway enforces.
- "Removing rules never grants" holds only for an agent's policy. Removing the last rule of a tool's
  or a model's own policy lifts that restriction.
- Python, Z3, `symbolic.py`, bubblewrap and the kernel.
"""

from itertools import islice

import pytest
import z3
from symbolic import RIGHT, RULE, Disproved, Set, Text, prove, term, truth

from cortexfs.abi import policy
from cortexfs.abi.controls import AgentFile, ModelFile, ToolFile
from cortexfs.abi.policy import Right, Rule
from cortexfs.abi.project_file import ProjectFile
from cortexfs.agents import definition as shipped
from cortexfs.client.model_catalog import ModelObject
from cortexfs.client.project_settings import ProjectSettings
from cortexfs.tools.catalog import ToolObject

ACT = Right(Text("kind"), Text("name"), Text("permission"))
SUBJECT, RULES = Text("subject"), Set.any("rules", RULE)
TARGET_RULES = Set.any("target_rules", RULE)


class Agent(shipped.AgentDefinition):
    """The shipped class with symbols in place of its files. Its `lineage` is the shipped one."""

    def __init__(self, subject, rules, parent=None):
        files = {AgentFile.label: subject, AgentFile.policy: rules, AgentFile.parent: parent}
        vars(self).update(family="agent", path="/a", instance=None, _files=files)
        vars(self).update(grants=shipped.SessionGrants())

    def read(self, control):
        return self._files[control]

    @classmethod
    def named(cls, instance, name):
        return name  # The `parent` file above holds the parent itself.

    def may(self, target=None, act=ACT):
        return truth(lambda: self.refusal(act, target) is None)


class Tool(ToolObject):
    def read(self, control):
        assert control is ToolFile.policy
        return TARGET_RULES


class Model(ModelObject):
    ref = Text("ref")

    def read(self, control):
        assert control is ModelFile.policy
        return TARGET_RULES


TOOL, MODEL = Tool("tool", "/t"), Model("model", "/m", "m")


@pytest.fixture(autouse=True)
def every_rule_of_a_target_is_for_agents(monkeypatch):
    """The claims hold for any set of rules, and so for whatever this filter leaves."""
    monkeypatch.setattr(shipped, "_rules_for_agents", lambda rules: rules)


def lists(rules, *rights):
    return z3.Or([z3.IsMember(term(Rule(SUBJECT, right)), rules.term) for right in rights])


def includes(has, right):
    """The condition under which `has` holds for `right` or for one that includes it."""
    host, _, port = right.name.rpartition(":")
    is_web = z3.Or(port.term == "80", port.term == "443")
    wider = [has(right._replace(name="default")), z3.And(is_web, has(right._replace(name=host)))]
    reads_secret = z3.And(right.kind.term == "secret", right.permission.term == "read")
    return z3.Or(
        has(right),
        z3.And(right.kind.term == "network", z3.Or(wider)),
        z3.And(reads_secret, has(right._replace(permission="write"))),
    )


def target_agrees(*rights):
    return z3.Or(TARGET_RULES.term == z3.EmptySet(RULE), lists(TARGET_RULES, *rights))


def denies_by_default():
    prove(Agent(SUBJECT, RULES).may() == includes(lambda right: lists(RULES, right), ACT))


def a_tool_needs_the_agents_rule_and_its_own_if_it_has_any():
    agreed = z3.And(lists(RULES, ACT), target_agrees(ACT))
    prove(z3.Implies(ACT.kind.term == "tool", Agent(SUBJECT, RULES).may(TOOL) == agreed))


def a_model_needs_the_same_by_its_alias_or_its_real_name():
    names = ACT, ACT._replace(name=MODEL.ref)
    prove(Agent(SUBJECT, RULES).may(MODEL) == z3.And(lists(RULES, *names), target_agrees(*names)))


def writing_with_a_secret_needs_that_very_rule():
    act = ACT._replace(kind="secret", permission="write")
    prove(Agent(SUBJECT, RULES).may(act=act) == lists(RULES, act))


def one_subjects_rule_grants_nothing_to_another():
    rule = z3.Const("rule", RULE)
    with_it = Agent(SUBJECT, Set(z3.SetAdd(RULES.term, rule))).may()
    prove(z3.Implies(RULE.subject(rule) != SUBJECT.term, with_it == Agent(SUBJECT, RULES).may()))


def removing_rules_never_grants():
    fewer = Set(z3.SetDifference(RULES.term, Set.any("removed", RULE).term))
    prove(z3.Implies(Agent(SUBJECT, fewer).may(), Agent(SUBJECT, RULES).may()))


def an_accepted_child_has_only_rights_that_its_parents_include():
    """`excess` looks at each of the child's rights alone, so one stands for all."""
    parent = Set.any("parent", RIGHT)
    accepted = truth(lambda: not policy.excess([ACT], parent))
    prove(accepted == includes(lambda right: z3.IsMember(term(right), parent.term), ACT))


def a_child_may_later_do_nothing_that_an_ancestor_may_not():
    ancestors = []
    for depth in range(shipped.MAX_DEPTH):
        ancestors.append(Agent(Text(f"s{depth}"), Set.any(f"r{depth}", RULE), *ancestors[-1:]))
        child = Agent(SUBJECT, RULES, ancestors[-1])
        # Each ancestor alone, so that the claim does not depend on the `lineage` that it is about.
        alone = [Agent(a.subject, a.read(AgentFile.policy)) for a in ancestors]
        for target, act in ((None, ACT), (TOOL, ACT._replace(kind="tool"))):
            prove(z3.Implies(child.may(target, act), z3.And([a.may(None, act) for a in alone])))


def a_project_gives_a_child_nothing_that_its_own_policy_lacks():
    class InProject(Agent):
        folder = "."

        def project(self):
            return ProjectSettings(ProjectFile(allow=(policy.GPU,)))

    parent = InProject("parent_t", Set.any("r", RULE))
    prove(z3.Implies(InProject("child_t", RULES, parent).may(), Agent("child_t", RULES).may()))


def _open_when_empty(rules, subject, right):
    return not rules or Rule(subject, right) in rules


def _with_a_wildcard(rules, subject, right):
    return Rule(subject, right) in rules or Rule("any_t", right) in rules


def _without_grandparents(agent, lineage=shipped.AgentDefinition.lineage):
    return islice(lineage(agent), 2)


_IGNORING_THE_TARGET = (shipped, "_rules_for_agents", lambda rules: frozenset())

BROKEN = {
    a_project_gives_a_child_nothing_that_its_own_policy_lacks: (
        *(shipped.AgentDefinition, "lineage", lambda agent: iter([agent])),
    ),
    a_tool_needs_the_agents_rule_and_its_own_if_it_has_any: _IGNORING_THE_TARGET,
    a_model_needs_the_same_by_its_alias_or_its_real_name: _IGNORING_THE_TARGET,
    writing_with_a_secret_needs_that_very_rule: (
        *(shipped, "granting", lambda right: [right, right._replace(permission="read")]),
    ),
    denies_by_default: (shipped, "allows", _open_when_empty),
    one_subjects_rule_grants_nothing_to_another: (shipped, "allows", _with_a_wildcard),
    removing_rules_never_grants: (shipped, "allows", _open_when_empty),
    an_accepted_child_has_only_rights_that_its_parents_include: (
        *(policy, "WEB_PORTS", (22, 80, 443)),
    ),
    a_child_may_later_do_nothing_that_an_ancestor_may_not: (
        *(shipped.AgentDefinition, "lineage", _without_grandparents),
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
