"""Add an MCP server, whose tools become NAME.TOOL.

Give its command last: ctx mcp add NAME -- COMMAND... The server runs once, in a sandbox, to list
its tools. Later it sees the files that the calling agent sees. With --key, --host, --network or
--url it is isolated instead, and shares no file with the agent. Adding a name again replaces the
server and keeps its tools' policies.
"""

import argparse
import os
import re

from cortexfs.abi.controls import ToolFile
from cortexfs.abi.errors import CtxError, explain, invalid
from cortexfs.abi.hosts import parse_destination
from cortexfs.abi.paths import within
from cortexfs.abi.policy import NETWORK
from cortexfs.agents.definition import AgentDefinition
from cortexfs.host.console import warn
from cortexfs.mcp.client.sandbox import user_environment
from cortexfs.mcp.client.server_definition import REFERENCE, ServerDefinition
from cortexfs.mcp.install import config_import, installer
from cortexfs.mcp.install.installer import InstallReport
from cortexfs.mcp.install.server_draft import ServerDraft, key_name
from cortexfs.service.instance import Instance, require
from ctxtool.commands.mcp import _installation

_MISSING_CODE = re.compile(r"No module named|Cannot find (module|package)|Failed to spawn")
_DOWNLOAD_FAILED = re.compile(
    r"Failed to fetch|package registry|npm (error|ERR!) (code E40|network)"
)


def define(parser: argparse.ArgumentParser) -> None:
    def many(flag: str, metavar: str, summary: str) -> None:
        add(flag, action="append", default=[], metavar=metavar, help=summary)

    add = parser.add_argument
    add("name", nargs="?", metavar="NAME", help="the server's name, which prefixes its tools")
    parser.set_defaults(after_dashes=[], rest=[])
    add("--url", help="the URL of a streamable HTTP server, instead of a command")
    add("--from", dest="list", metavar="FILE", help="add all servers of a list such as .mcp.json")
    many("--key", "VARIABLE", "store this variable, or ask for it, as a key of this server")
    many("--host", "HOST[:PORT]", "let the server reach this host, through a proxy")
    add("--network", action="store_true", help="give the server the host's whole network")
    add("--client-id", default="", metavar="ID", help="an OAuth client; --key names its secret")
    many("--scope", "SCOPE", "an OAuth scope to ask for, in place of those the server suggests")
    add("--workspace", action="store_true", help="let an isolated server see the workspace")
    many("--mount", "PATH[:rw]", "let the server also see this file or folder")
    add("--cwd", metavar="DIR", help="the folder of the server's code, where it starts")
    many("--env", "NAME=VALUE", "set an environment variable of the server")
    many("--header", "'NAME: VALUE'", "a header of each request; a key replaces ${VARIABLE}")
    add("--timeout", metavar="SECONDS", help="the time limit of its start and of a call (120)")
    add("--system", action="store_true", help="install into tool/ for all users, not home/UID/tool")
    _installation.add_allow(parser)


def _pairs(words: list[str], between: str, flag: str) -> dict[str, str]:
    if not all(between in word for word in words):
        raise invalid(f"{flag} takes NAME{between}VALUE")
    return {k.strip(): v.strip() for k, _, v in (word.partition(between) for word in words)}


def _apply_flags(args: argparse.Namespace, server: ServerDefinition) -> None:
    server.network = args.network and not server.url
    server.hosts = sorted({str(parse_destination(host)) for host in args.host})
    if NETWORK.name in server.hosts:
        raise invalid("--host takes the name of one host", "for all of them, give --network")
    server.client_id, server.scopes = args.client_id, " ".join(args.scope).split()
    server.env |= _pairs(args.env, "=", "--env")
    server.headers |= _pairs(args.header, ":", "--header")
    server.keys = [key_name(key) if key in server.headers else key for key in args.key]
    server.workspace, server.cwd = args.workspace, args.cwd or server.cwd
    server.timeout = ToolFile.timeout.parse(args.timeout or "")
    for word in args.mount:
        path = word.removesuffix(":rw").removesuffix(":ro")
        os.stat(path)
        server.mounts[os.path.realpath(path)] = word.endswith(":rw")


def _hints(server: ServerDefinition, project: str) -> list[str]:
    """Return warnings about paths the server cannot see, and about its keys and network."""
    seen = [*server.mounts, *server.code, "/usr", "/etc/ssl", "/workspace"]
    if project and (server.workspace or not server.isolated):
        seen.append(project)
    words = [*server.command[1:], *server.env.values()]
    paths = [word for word in words if word.startswith("/") and os.path.exists(word)]
    unseen = [p for p in paths if not any(within(os.path.realpath(p), path) for path in seen)]
    hints = [f"{server.name} does not see {path}; to show it: --mount {path}" for path in unseen]
    if server.keys and server.command and not (server.network or server.hosts):
        hints.append(f"{server.name} has a key and no network; to give it that: --host, --network")
    exposed = (path for path in (*server.code, *server.path) if within(path, project))
    if server.isolated and project and (code := next(exposed, None)):
        hints.append(
            f"{server.name} has a key or the network, so an agent that can change {code} is"
            f" refused it; install it outside {project}"
        )
    return hints


def _remedies(server: ServerDefinition, failure: str) -> list[str]:
    """Return advice for the known causes of a failed first start."""
    if server.command and os.path.basename(server.command[0]) in ("docker", "podman"):
        return ["a sandbox cannot run a container; start that yourself with HTTP, and use --url"]
    if _MISSING_CODE.search(failure) and not server.cwd:
        return ["the server does not see the rest of its code; name that folder: --cwd DIR"]
    if server.fetches and _DOWNLOAD_FAILED.search(failure):
        return ["your own settings of npm and uv are not read; name a proxy or registry: --env"]
    return []


def _add(instance: Instance, args: argparse.Namespace, draft: ServerDraft) -> InstallReport:
    server = draft.server
    _apply_flags(args, server)
    draft.finish(project := user_environment(instance, os.getcwd()).workspace)
    location = installer.location_for(instance, server.name, args.system)
    stored = {k: v for k, v in location.stored_keys(server).items() if not os.environ.get(k)}
    known = stored | draft.values
    keys = {name: known.get(name) or _installation.key_value(name) for name in server.keys}
    hints = draft.warnings + _hints(server, project)
    try:
        report = _installation.install(args, location, server, keys)
    except CtxError as error:
        hints += _remedies(server, str(error))
        raise CtxError(error.code, "\n".join([str(error), *hints])) from None
    report.warnings += hints
    if draft.values and args.list:
        still = f"{args.list} still holds {', '.join(draft.values)}"
        report.warnings.append(f"{still}; take it out if an agent can read that file")
    given = server.env | server.headers
    if args.list and (plain := [k for k, v in given.items() if v and not REFERENCE.search(v)]):
        report.warnings.append(
            f"{server.name} keeps {', '.join(plain)} readable in {location.file};"
            " if one is a secret, add it again with --key and that name"
        )
    return report


def run(args: argparse.Namespace) -> int:
    sources = sum(map(bool, (args.after_dashes, args.url, args.list)))
    forms = "give NAME -- COMMAND..., or NAME --url URL, or --from FILE"
    if args.rest:
        raise invalid(f"ctx mcp add: unknown arguments: {' '.join(args.rest)}", forms)
    if sources != 1 or not (args.name or args.list):
        raise invalid(forms)
    instance = require()
    agents = [AgentDefinition.existing(instance, name) for name in args.allow]
    listed = config_import.entries(args.list) if args.list else {args.name: None}
    if args.name and args.name not in listed:
        cause = f"{args.list} has no server {args.name}"
        raise CtxError("ENOENT", cause, f"it has: {', '.join(listed)}")
    server_flags = (args.key, args.env, args.header, args.mount, args.workspace, args.cwd)
    if not args.name and any((*server_flags, args.host, args.client_id, args.scope)):
        raise invalid("those flags are for one server", "give its NAME as well as --from")
    reports, status = [], 0
    for name in [args.name] if args.name else listed:
        try:
            if args.list:
                draft = config_import.draft_of(name, listed[name])
            else:
                draft = ServerDraft(ServerDefinition(name, args.after_dashes, args.url or ""))
            reports.append(_add(instance, args, draft))
            _installation.allow_and_report(args, reports[-1], agents)
        except (CtxError, OSError) as error:
            if args.name:
                raise
            warn(f"{name} was not added: {explain(error)}")
            status = 1
    _installation.show_json_reports(args, reports)
    return status
