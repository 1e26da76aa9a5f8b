"""Show, check or change what an agent may do.

`show AGENT` lists its rights. `check`, `allow` and `revoke` take one right, such as
`network:example.org connect`. `grant AGENT` shows what its present or last run was refused, and
offers each rule.
"""

import argparse
import os
import sys

from cortexfs.abi.errors import invalid
from cortexfs.abi.policy import parse_right, parse_right_line
from cortexfs.host.console import say, warn
from cortexfs.operations import rights
from ctxtool.common.printing import add_json, show_json


def define(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    actions = ("show", "check", "allow", "revoke", "grant")
    add("action", choices=actions, help="check exits with 0 if the right is allowed, and 13 if not")
    add("agent", metavar="AGENT", help="the agent's name")
    add("target", nargs="?", metavar="CLASS:NAME", help="such as tool:fs.read or network:HOST")
    add("permission", nargs="?", metavar="PERMISSION", help="such as execute, connect or read")
    add("-s", "--session", help="for grant: the session (default: the newest here)")
    add("-y", "--yes", action="store_true", help="for grant: do not ask")
    add_json(parser)


def _show(args: argparse.Namespace) -> int:
    found = rights.list_rights(args.agent, os.getcwd())
    if args.json:
        show_json([listed._asdict() for listed in found.rights])
    else:
        for right, is_allowed, note in found.rights:
            mark = "" if is_allowed else "refused: "
            say(f"{right}    ({mark}{note})" if note else right)
    if found.other_subjects:
        others = ", ".join(found.other_subjects)
        warn(f"warning: its subject is {found.subject}, so the rules for {others} do nothing")
    return 0


def _grant(args: argparse.Namespace) -> int:
    session, refused = rights.last_refused(args.agent, args.session or "")
    rules = [verdict.rule for verdict in refused]
    if args.json:
        show_json({"session": session, "rules": rules})
    else:
        needs = "needs these rules:" if rules else "needs no further rule"
        say("\n  ".join([f"the last run of the session {session} {needs}", *rules]))
    if rules and not (args.yes or sys.stdin.isatty()):
        raise invalid("nothing was granted, as there is no terminal to ask on", "add --yes")
    status = 0
    for verdict in refused:
        if not args.yes:
            say(f"Add `{verdict.rule}` to the policy? [y/N] ", end="", file=sys.stderr)
            if sys.stdin.readline().strip().lower() not in ("y", "yes"):
                status = status or 1
                continue
        if refusal := rights.allow(args.agent, verdict.right).refusal:
            warn(str(refusal))
            status = refusal.status
    return status


def _change_or_check(args: argparse.Namespace, right: str) -> int:
    operation = {"check": rights.check, "allow": rights.allow, "revoke": rights.revoke}[args.action]
    _, rule, refusal, missing = operation(args.agent, right)
    if missing and args.action == "allow":
        warn(f"warning: {missing}, so this rule has no effect yet")
    if args.json:
        reasons = {"reason": refusal and refusal.cause, "remedy": refusal and refusal.remedy}
        show_json({"allowed": not refusal, "rule": rule, **reasons})
    elif not refusal:
        say(f"{args.agent} may{' still' if args.action == 'revoke' else ''}: {right}")
    elif args.action == "revoke":
        say(f"{args.agent} may not: {right}")
    else:
        warn(str(refusal))
    return refusal.status if refusal and args.action != "revoke" else 0


def run(args: argparse.Namespace) -> int:
    if args.action in ("show", "grant"):
        if args.target:
            raise invalid(f"{args.action} takes only the agent", "see: ctx policy --help")
        return _grant(args) if args.action == "grant" else _show(args)
    if not args.target:
        raise invalid(f"{args.action} needs CLASS:NAME and PERMISSION", "see: ctx policy --help")
    words = (args.target, args.permission)
    right = parse_right(*words) if args.permission else parse_right_line(args.target)
    return _change_or_check(args, str(right))
