"""An agent as its control files define it, and what its policy allows."""

import os
import shlex
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

import msgspec

from cortexfs.abi import approval_names, command_prefixes
from cortexfs.abi.controls import RUN_LIMITS, TABLES, AgentFile, ModelFile, ToolFile
from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.mounts import Mount, narrows, parse_folder
from cortexfs.abi.names import check_name
from cortexfs.abi.policy import (
    NETWORK,
    READ_SKILLS,
    Policy,
    Right,
    Rule,
    allows,
    granting,
    is_user_rule,
    refusal,
    rights_of,
)
from cortexfs.abi.project_file import PROJECT_FILE
from cortexfs.client import model_catalog, project_settings
from cortexfs.client.model_catalog import ModelObject
from cortexfs.client.object_folders import check_agent
from cortexfs.client.objects import Object
from cortexfs.client.project_settings import ProjectSettings
from cortexfs.host import files
from cortexfs.host.identity import Identity
from cortexfs.sandbox.limit_values import Limits
from cortexfs.sandbox.spec import SandboxPolicy, ShownSecret
from cortexfs.service.instance import Instance, user_home
from cortexfs.tools import catalog as tool_catalog
from cortexfs.tools.catalog import ToolObject

MAX_DEPTH = 4
_MAX_REFUSED = 100


class SessionGrants(msgspec.Struct):
    """Rights that the user has granted beside the policy, and those that were found missing.

    They add only to the agent's own policy, so its ancestors still limit it.
    """

    for_call: set[Right] = set()
    for_run: set[Right] = set()
    for_session: set[Right] = set()
    workspace: str = ""
    """The real tree whose project file applies."""
    mounts: tuple[Mount, ...] = ()
    """The folders of `--mount`."""
    is_read_only: bool = False
    """Whether the user has taken every right to write a mount away from this run."""
    depth: int = 0
    """How many agents stand between the user and the latest run, whose processes may outlast it."""
    refused: dict[Right, None] = {}
    """What was refused since the last run ended, in order."""
    stored: Callable[[], set[Right]] = set
    """Reads the session's file of `for_session`, which `ctx task answer` and `revoke` edit."""
    is_store_trusted: bool = False
    """Whether that file can add a right, and not only take one away."""
    on_refusal: Callable[[], None] = lambda: None

    def refresh(self) -> None:
        if self.is_store_trusted:
            self.for_session = self.stored()
        elif self.for_session:
            self.for_session &= self.stored()

    def note_refusal(self, right: Right) -> None:
        if right not in self.refused and len(self.refused) < _MAX_REFUSED:
            self.refused[right] = None
            self.on_refusal()


@dataclass(frozen=True)
class AgentDefinition(Object):
    """The control files of one agent, as a client of the mount reads them.

    It caches nothing, so anyone may hold one for any time, and an edit applies to the next read.
    Each conversation has its own, whose `grants` are that session's.
    """

    instance: Instance
    grants: SessionGrants = field(default_factory=SessionGrants, compare=False)

    @classmethod
    def named(cls, instance: Instance, name: str) -> "AgentDefinition":
        return cls("agent", f"{instance.root}/agent/{check_name(name, 'agent')}", instance)

    @classmethod
    def existing(cls, instance: Instance, name: str) -> "AgentDefinition":
        return cls.named(instance, check_agent(instance, name))

    @property
    def socket(self) -> str:
        return self.instance.socket(f"agent/{self.name}")

    @property
    def subject(self) -> str:
        """The name that the rules of its policy use for it."""
        return self.read(AgentFile.label) or f"{self.name}_t"

    @property
    def status_folder(self) -> str:
        """The folder in which its runtime for this caller publishes its status."""
        return self.instance.status_folder(self.read(AgentFile.uid))

    def lineage(self) -> Iterator["AgentDefinition"]:
        """Yield this agent and then its ancestors."""
        agent = self
        for _ in range(MAX_DEPTH + 1):
            yield agent
            if not (parent := agent.read(AgentFile.parent)):
                return
            agent = self.named(self.instance, parent)
        raise invalid(f"{self.name} has more than {MAX_DEPTH} ancestors, or is its own")

    def in_project(self, workspace: str) -> "AgentDefinition":
        """Return this agent as it is when it works in that workspace."""
        return replace(self, grants=msgspec.structs.replace(self.grants, workspace=workspace))

    def project(self) -> ProjectSettings:
        return project_settings.settings_for(self.instance, self.grants.workspace, self.folder)

    def permissions(self, also: Collection[Right] = ()) -> "Permissions":
        """Read the policies of this agent and its ancestors. `also` counts as granted to it."""
        layers = [PolicyLayer(a, a.subject, a.read(AgentFile.policy)) for a in self.lineage()]
        grants, project, eldest = self.grants, self.project(), layers[-1]
        # A project adds to the eldest alone, so a child still has only what it was given.
        if eldest.agent is not self and not os.access(eldest.agent.folder, os.W_OK):
            project = project._replace(granted=project.granted._replace(allow=(), mount=()))
        if project.granted.allow:
            rules = {Rule(eldest.subject, right) for right in project.granted.allow}
            layers[-1] = eldest._replace(rules=eldest.rules | rules)
        own, *others = layers
        if added := [*also, *grants.for_call, *grants.for_run, *grants.for_session]:
            own = own._replace(rules=own.rules | {Rule(own.subject, right) for right in added})
        if grants.is_read_only:
            writing = {("mount", "write"), ("shared", "write")}
            own = own._replace(rules=frozenset(r for r in own.rules if r.right[::2] not in writing))
        return Permissions(self, (own, *others), project)

    def refusal(self, right: Right, target: Object | None = None) -> CtxError | None:
        return self.permissions().refusal(right, target)

    def record_refusal(self, right: Right, text: str) -> None:
        """Log a refusal, and remember it for `ctx policy grant`."""
        self.log(f"refused: {text}")
        self.grants.note_refusal(right)

    def allow(self, right: Right) -> None:
        """Add a rule to the policy file, unless it is there."""
        with self._editing_policy():
            if (rule := Rule(self.subject, right)) not in self.read(AgentFile.policy):
                # The mount merges an append with those of other writers.
                with open(self.file(AgentFile.policy), "a") as file:
                    file.write(f"{rule}\n")

    def revoke(self, right: Right) -> None:
        """Remove a rule from the policy file, and keep its other lines as they are."""
        with self._editing_policy():
            rule, lines = Rule(self.subject, right), self.text(AgentFile.policy).split("\n")
            remaining = [line for line in lines if rule not in AgentFile.policy.parse(line)]
            if remaining != lines:
                self.write(AgentFile.policy, "\n".join(remaining))

    def touch_policy(self) -> None:
        """Make the runtime apply its sessions' grants again, as it does after any edit."""
        with self._editing_policy():
            self.write(AgentFile.policy, self.text(AgentFile.policy))

    def _editing_policy(self) -> AbstractContextManager[None]:
        """Take turns with this user's other edits. Any user could hold a lock in the mount."""
        if self.is_anothers():
            cause = f"you may not edit the policy of {self.name}"
            raise CtxError("EACCES", cause, f"make your own: ctx agent new NAME --from {self.name}")
        return files.locked(f"{self.instance.private()}/policy-lock")

    def is_anothers(self) -> bool:
        """Whether this user may not edit its policy, as with a shipped agent in system mode."""
        path = self.file(AgentFile.policy)
        return not os.access(path if os.path.exists(path) else self.folder, os.W_OK)

    def model(self, ref: str) -> ModelObject:
        """Return the model that `ref` names now, or raise if this agent may not use it."""
        model = model_catalog.resolve(self.instance, ref)
        self.permissions().require(Right("model", ref, "use"), model)
        return model

    def tool_path(self) -> list[str]:
        return tool_catalog.expand(self.instance, self.read(AgentFile.path))

    def tools(self) -> list[ToolObject]:
        """Return the tools that this agent may run."""
        path, permissions = self.tool_path(), self.permissions()
        granted = sorted(right for right in permissions.rights() if right.kind == "tool")
        found = ((right, tool_catalog.find(path, right.name)) for right in granted)
        return [tool for right, tool in found if tool and not permissions.refusal(right, tool)]

    def check_approval(self) -> None:
        """Raise if the `approval` file names a tool that is not on the agent's path."""
        names = [n for n in self.read(AgentFile.approval) if not n.endswith(approval_names.LATER)]
        if all(tool_catalog.find(self.tool_path(), name) for name in names):
            return
        installed = [tool.name for tool in tool_catalog.all_tools(self.tool_path())]
        try:
            approval_names.check_installed(names, installed)
        except CtxError as error:
            raise invalid(f"agent {self.name}: {error.cause}", error.remedy) from None

    def check_project_approval(self) -> None:
        """Raise if the project misspells a tool. It may well name one that this user lacks."""
        names = [name for name in self.project().approval if " " not in name and "." in name]
        if all(tool_catalog.find(self.tool_path(), name) for name in names):
            return
        installed = [tool.name for tool in tool_catalog.all_tools(self.tool_path())]
        try:
            approval_names.check_spelling(names, installed)
        except CtxError as error:
            raise invalid(f"{PROJECT_FILE}: {error.cause}", error.remedy) from None

    def check_safety_settings(self) -> None:
        """Raise if a typo leaves this agent or an ancestor with fewer limits than was meant."""
        self.check_project_approval()
        for agent in self.lineage():
            agent.check_approval()
            for name in files.known_names(agent.folder):
                if meant := _meant_safety_file(name):
                    cause = f"{agent.folder}/{name} is not a control file, so it has no effect"
                    raise invalid(cause, f"move its lines to {meant}, and remove it")

    def tools_version(self) -> str:
        """Return a string that equals an earlier one only while `tools` and their files stay."""
        found = tool_catalog.version(self.instance, self.tool_path())
        return f"{found} {self.subject} {sorted(self.permissions().rights())}"

    def limits(self) -> dict[str, float]:
        written = self.read(AgentFile.limits)
        return {key: written.get(key, default) for key, default in RUN_LIMITS.items()}

    def sandbox_policy(self) -> SandboxPolicy:
        return self.permissions().sandbox_policy()

    def require_shell(self, caller: Identity) -> None:
        """A program is a shell, so a caller who cannot edit the agent needs the rule for one."""
        if not caller.has_permission(os.stat(self.folder), os.W_OK):
            permissions = self.permissions()
            permissions.require(Right("tool", "shell.exec", "execute"))
            if permissions.needs_approval("shell.exec"):
                cause = f"the commands of {self.name} need approval, which a program cannot ask for"
                remedy = f"make your own: ctx agent new NAME --from {self.name}"
                raise CtxError("EACCES", cause, remedy)

    def check_identity(self) -> None:
        """Raise if the agent names a uid or gid other than the one this process runs as."""
        for control, own in ((AgentFile.uid, os.getuid()), (AgentFile.gid, os.getgid())):
            if self.read(control) not in (None, own):
                raise CtxError(
                    "EPERM",
                    f"{self.name} names {control.name} {self.read(control)},"
                    f" and this instance runs it as {own}",
                    f"empty {self.quoted_path(control)}, or use an instance that root shares",
                )


class PolicyLayer(NamedTuple):
    """The policy of one agent in a lineage."""

    agent: AgentDefinition
    subject: str
    rules: Policy


class Permissions(msgspec.Struct, frozen=True):
    """What an agent may do at one moment. It has a right only if every ancestor has it too.

    Whoever makes a decision reads one of these first, so that the decision does not mix files
    from before and after an edit. Read a new one after any long wait.
    """

    agent: AgentDefinition
    layers: tuple[PolicyLayer, ...]
    project: ProjectSettings = msgspec.field(default_factory=ProjectSettings)

    def rights(self) -> frozenset[Right]:
        return _common(*(rights_of(layer.rules, layer.subject) for layer in self.layers))

    def refusal(self, right: Right, target: Object | None = None) -> CtxError | None:
        """Return why `right` is denied, or None. `target` is the tool or model that it uses."""
        # A rule may name a model by its alias or by the model that the alias leads to.
        names, control = granting(right), ToolFile.policy
        if isinstance(target, ModelObject):
            names, control = [right, right._replace(name=target.ref)], ModelFile.policy
        for agent, subject, rules in self.layers:
            if not any(allows(rules, subject, name) for name in names):
                layer = "agent" if agent is self.agent else "parent agent"
                file = agent.quoted_path(AgentFile.policy)
                error = refusal(self.agent.name, Rule(subject, right), layer, file)
                if agent.is_anothers():
                    own = f"ctx agent new NAME --from {self.agent.name}"
                    allow = f"ctx policy allow NAME {shlex.quote(str(right))}"
                    remedy = f"to allow it: make your own agent, with {own} && {allow}"
                    return CtxError(error.code, error.cause, remedy)
                return error
        if target is None:
            return None
        subject, rules = self.layers[0].subject, _rules_for_agents(target.read(control))
        if rules and not any(allows(rules, subject, name) for name in names):
            rule = Rule(subject, names[-1])
            return refusal(self.agent.name, rule, target.family, target.quoted_path(control))
        return None

    def require(self, right: Right, target: Object | None = None) -> None:
        """Log and raise the refusal, if there is one."""
        if error := self.refusal(right, target):
            self.agent.record_refusal(right, f"{error.cause}; {error.remedy}")
            raise error

    def needs_approval(self, tool: str) -> bool:
        """Raise if an `approval` file names no tool, since it may have meant this one."""
        agents = [layer.agent for layer in self.layers]
        for agent in agents:
            agent.check_approval()
        lists = [self.project.approval, *(agent.read(AgentFile.approval) for agent in agents)]
        return any(approval_names.lists(names, tool) for names in lists)

    def command_needs_approval(self, command: str) -> bool:
        prefixes = (tuple(entry.split()) for entry in self.project.approval)
        return any(command_prefixes.mentions(command, prefix) for prefix in prefixes)

    def project_mounts(self) -> list[Mount]:
        """Return the project's folders, also those that this machine lacks."""
        if not self.project.granted.mount:
            return []
        may_write = Right("mount", "workspace", "write") in self.rights()
        top, home = self.agent.grants.workspace, user_home()
        mounts = (parse_folder(text, top, home) for text in self.project.granted.mount)
        return [mount._replace(writable=mount.writable and may_write) for mount in mounts]

    def _mounts(self) -> tuple[Mount, ...]:
        """As with rights, the user adds to the agent's own lines, and a project to the eldest's."""
        lines = [list(layer.agent.read(AgentFile.mount)) for layer in self.layers]
        lines[-1] += [mount for mount in self.project_mounts() if os.path.exists(mount.source)]
        own, *others = lines
        return tuple(
            mount._replace(writable=mount.writable and not self.agent.grants.is_read_only)
            for mount in dict.fromkeys((*own, *self.agent.grants.mounts))
            if all(any(narrows(mount, given) for given in other) for other in others)
        )

    def secrets(self) -> tuple[ShownSecret, ...]:
        """Return the stored secrets with which the agent may at least read."""
        own = self.layers[0]
        if not (names := _secret_names(rights_of(own.rules, own.subject))):
            return ()
        from cortexfs.network import secret_store  # Most agents have no secret.

        allowed = (name for name in names if not self.refusal(Right("secret", name, "read")))
        stored = (secret_store.settings_of(self.agent.instance, name) for name in allowed)
        return tuple(
            ShownSecret(
                secret.name, tuple(secret.destinations()), secret.variables, secret.stand_in
            )
            for secret in stored
            if secret
        )

    def sandbox_policy(self) -> SandboxPolicy:
        """Return the part of these permissions that the sandbox enforces."""
        agent, *ancestors = lineage = [layer.agent for layer in self.layers]
        root = agent.read(AgentFile.root)
        if other := next((a for a in ancestors if root not in ("", a.read(AgentFile.root))), None):
            cause = f"{agent.name} has the root {root}, which its ancestor {other.name} does not"
            raise CtxError(
                "EACCES", cause, f"copy that file to {other.quoted_path(AgentFile.root)}"
            )
        return SandboxPolicy(
            agent.name,
            _shaping(self.rights()),
            mounts=self._mounts(),
            hide=tuple(
                dict.fromkeys([*(a.read(AgentFile.hide) for a in lineage), *self.project.hide])
            ),
            env=(*agent.read(AgentFile.env), *self.project.granted.env),
            root=root or next(filter(None, (a.read(AgentFile.root) for a in ancestors)), ""),
            tools=tuple(folder for a in lineage for folder in a.tool_path()),
            limits=Limits.of(
                {a.quoted_path(AgentFile.limits): a.read(AgentFile.limits) for a in lineage}
            ),
            secrets=self.secrets(),
        )


def _meant_safety_file(name: str) -> str:
    """Return the limiting control file that `name` misspells, or "". A backup's name does not."""
    word = name.lower().removesuffix(".txt")
    if name in TABLES["agent"] or name in ("status", "pid", "log") or not word.isalpha():
        return ""
    import difflib

    limiting = ("approval", "capture", "check", "hide", "isolate", "limits", "parent", "policy")
    return next(iter(difflib.get_close_matches(word, limiting, 1, 0.8)), "")


# Each tool call asks these three, and a policy may have thousands of rules.
@lru_cache(64)
def _common(*layers: frozenset[Right]) -> frozenset[Right]:
    return frozenset.intersection(*layers)


@lru_cache(64)
def _shaping(rights: frozenset[Right]) -> frozenset[Right]:
    """Return the rights that shape a sandbox. The proxy checks those for single hosts."""
    others = (NETWORK, READ_SKILLS)
    return frozenset(r for r in rights if r.kind in ("mount", "shared", "device") or r in others)


@lru_cache(64)
def _secret_names(rights: frozenset[Right]) -> list[str]:
    return sorted({right.name for right in rights if right.kind == "secret"})


def _rules_for_agents(rules: Policy) -> Policy:
    """Drop a model's rules for users and groups, which the gateway enforces."""
    return frozenset(rule for rule in rules if not is_user_rule(rule))
