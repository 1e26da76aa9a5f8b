"""Parse and evaluate policy. A rule allows one right, and everything else is denied."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.hosts import WEB_PORTS, Destination, parse_destination
from cortexfs.abi.lines import each_line
from cortexfs.abi.names import check_name
from cortexfs.abi.patterns import lazy_pattern

PERMISSIONS = {
    "tool": ("execute",),
    "model": ("use",),
    "shared": ("read", "write"),
    "session": ("read", "write", "resume"),
    "mount": ("read", "write"),
    "agent": ("create", "start", "stop", "read", "write"),
    "network": ("connect",),
    "memory": ("read",),
    "secret": ("read", "write"),
    "device": ("use",),
}
_FIXED_NAMES = {
    "mount": ("workspace", "git", "autorun", "toolchain"),
    "memory": ("sessions",),
    "device": ("gpu",),
}
_SUBJECT = lazy_pattern(r"[a-zA-Z0-9][a-zA-Z0-9._+-]{0,127}")


class Right(NamedTuple):
    """One permission on one object, such as `tool:fs.read execute`."""

    kind: str
    name: str
    permission: str

    def __str__(self) -> str:
        return f"{self.kind}:{self.name} {self.permission}"


class Rule(NamedTuple):
    """A line of a policy file, which grants a right to a subject."""

    subject: str
    right: Right

    def __str__(self) -> str:
        return f"allow {self.subject} {self.right}"


Policy = frozenset[Rule]

NETWORK = Right("network", "default", "connect")
GPU = Right("device", "gpu", "use")
READ_SKILLS = Right("tool", "skill.read", "execute")


def parse_subject(text: str) -> str:
    if not _SUBJECT.fullmatch(text):
        raise invalid(f"{text[:80]!r} is not a subject", "write one like coder_t")
    return text


def parse_label(text: str) -> str:
    """Return the subject of a label, which is a bare subject or user:role:type:level."""
    fields = text.split(":")
    if len(fields) == 1:
        return parse_subject(text)
    if len(fields) < 4 or not all(fields) or len(text.split()) > 1:
        raise invalid("a label is a subject such as coder_t, or user:role:type:level")
    return parse_subject(fields[2])


def parse_model_name(text: str) -> str:
    """Validate an alias or PROVIDER/NAME."""
    for part in text.split("/", 1):
        check_name(part, "model")
    return text


def parse_right(target: str, permission: str) -> Right:
    kind, colon, name = target.partition(":")
    if not colon or kind not in PERMISSIONS:
        raise invalid(
            f"{target[:80]!r} is not CLASS:NAME", f"the classes are: {', '.join(PERMISSIONS)}"
        )
    if "*" in name:
        raise invalid("policy has no patterns", "write one rule for each name")
    if kind in _FIXED_NAMES and name not in _FIXED_NAMES[kind]:
        raise invalid(f"there is no {target[:80]}", f"use one of: {', '.join(_FIXED_NAMES[kind])}")
    if kind == "model":
        parse_model_name(name)
    elif kind == "network":
        name = str(parse_destination(name))
    else:
        check_name(name, kind)
    if permission not in PERMISSIONS[kind]:
        raise invalid(
            f"{kind} has no permission {permission[:40]!r}",
            f"it has: {', '.join(PERMISSIONS[kind])}",
        )
    return Right(kind, name, permission)


def parse_right_line(line: str) -> Right:
    """Parse `CLASS:NAME PERMISSION`, or a whole rule, whose subject is ignored."""
    words = line.split()
    if len(words) not in (2, 4):
        raise invalid(f"{line[:80]!r} is not a right", 'write it like "tool:fs.read execute"')
    return parse_right(*words[-2:])


def network_right(destination: Destination) -> Right:
    return NETWORK._replace(name=str(destination))


def parse_rule(line: str) -> Rule:
    words = line.split()
    if len(words) != 4 or words[0] != "allow":
        raise invalid("expected: allow SUBJECT CLASS:NAME PERMISSION")
    return Rule(parse_subject(words[1]), parse_right(words[2], words[3]))


def parse_policy(text: str) -> Policy:
    return frozenset(each_line(text, parse_rule))


def granting(right: Right) -> list[Right]:
    """Return the rights of which any one allows `right`."""
    if right.kind == "secret" and right.permission == "read":
        return [right, right._replace(permission="write")]
    if right.kind != "network":
        return [right]
    host, _, port = right.name.rpartition(":")
    hosts = [host] if port in map(str, WEB_PORTS) else []
    return [right._replace(name=name) for name in (right.name, *hosts, NETWORK.name)]


def allows(policy: Policy, subject: str, right: Right) -> bool:
    return Rule(subject, right) in policy


def is_user_rule(rule: Rule) -> bool:
    """Whether a rule of a model's policy is about a user or a group rather than an agent."""
    named = rule.subject.startswith(("user_", "uid_", "group_", "gid_"))
    return named and rule.right.kind == "model" and not rule.subject.endswith("_t")


@lru_cache(64)  # Each tool call asks several times.
def rights_of(policy: Policy, subject: str) -> frozenset[Right]:
    return frozenset(rule.right for rule in policy if rule.subject == subject)


def refusal(agent: str, rule: Rule, layer: str, file: str) -> CtxError:
    """Return an error that says which policy refused, and the command that adds the missing rule.

    `file` must already be quoted for the shell.
    """
    kind, name, permission = rule.right
    act = f"run {name}" if kind == "tool" else f"{permission} {kind}:{name}"
    return CtxError(
        "EACCES",
        f"{agent} may not {act}: the {layer}'s policy has no such rule",
        f"to allow it: echo '{rule}' >> {file}",
    )


def excess(child: Iterable[Right], parent: frozenset[Right]) -> list[Right]:
    """Return the rights that a child has and its parent lacks. A valid child has none."""
    return [right for right in child if not any(wider in parent for wider in granting(right))]
