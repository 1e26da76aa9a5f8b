"""Store a secret, with the hosts that it is for.

Its value is read from standard input, or you are prompted for it. `github` and `gitlab` know their
hosts, and take the token from gh or glab. An agent can use it once it has the rule
`secret:NAME read` or `secret:NAME write`. The proxy then adds it to that agent's requests to those
hosts, and it never enters the sandbox.
"""

import argparse

from cortexfs.abi.errors import invalid
from cortexfs.host.console import say
from cortexfs.operations.proxy_secrets import add_secret
from ctxtool.common import keys


def define(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("name", metavar="NAME", help="a name for it, such as github")
    text = "a host that gets it; you may name several"
    add("--host", dest="hosts", action="append", default=[], metavar="HOST[:PORT]", help=text)
    text = "a variable that holds a stand-in inside, for programs that want one"
    add("--env", dest="variables", action="append", default=[], metavar="VARIABLE", help=text)
    form = parser.add_mutually_exclusive_group().add_argument
    form("--header", metavar="FORMAT", help="such as 'X-Api-Key: {}' (Authorization: Bearer {})")
    form("--basic", metavar="USER", help="send it as this user's password")
    add("--command", default="", metavar="CMD", help="store a command that prints it, instead")
    text = "take the login that your pip, uv, npm, cargo or git has for that host"
    add("--adopt", action="store_true", help=text)
    # Accept stray arguments, or the parser's error would print a secret that was given as one.
    parser.set_defaults(rest=[])


def run(args: argparse.Namespace) -> None:
    if args.rest:
        raise invalid(
            "there are arguments left over; never give a secret as one, as other users can see it",
            "pipe it in, and give each host its own --host; see: ctx secret add --help",
        )
    is_piped = not (args.command or args.adopt or keys.at_terminal())
    added = add_secret(
        args.name,
        args.hosts,
        variables=args.variables,
        header=args.header,
        basic_user=args.basic,
        command=args.command,
        adopt=args.adopt,
        value=keys.read("") if is_piped else "",
        ask_value=lambda: keys.read(f"the secret {args.name}: "),
    )
    say(f"stored the secret {args.name}, {added.source}, for {', '.join(added.settings.hosts)}")
    say(f"to let an agent read with it: ctx policy allow AGENT secret:{args.name} read")
