"""Whether an HTTP request only reads, which is all that `secret:NAME read` lets through.

GET and HEAD read. So do three kinds of POST: git's fetch, the download of Git LFS, and a GraphQL
query. A server may understand an odd request differently than we do, so each of those counts only
in the plain form in which real clients send it. Everything else is taken to write.
"""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, unquote

from cortexfs.abi.limits import MIB

# The most of a body that is examined. A larger query is taken to write.
MAX_BODY = MIB
_MAX_TOKENS = 50_000
# With one of these, a server may act on another method or path than the one that we judge.
_OVERRIDES = (
    *("x-http-method-override", "x-http-method", "x-method-override"),
    *("x-original-url", "x-rewrite-url"),
)
# Folders with none of the spellings that a server might resolve to another place.
_PLAIN = r"(?:/(?!\.+(?:/|$))(?:[\w.~+@-]|%20)+)*"
_GIT_FETCH = re.compile(f"{_PLAIN}/git-upload-pack", re.ASCII)
_LFS_BATCH = re.compile(f"{_PLAIN}/info/lfs/objects/batch", re.ASCII)
_GRAPHQL = re.compile(r"(?:/api)?(?:/v[0-9]+)?/graphql/?")
_GIT = re.compile(r"/(info/refs|git-upload-pack|git-receive-pack)$|/info/lfs/")
_PACKET_LINE, _GZIP = re.compile(rb"[0-9a-f]{4}"), b"\x1f\x8b"

# Returns the body, or its first MAX_BODY bytes and a little more. Most requests need no call of it.
ReadBody = Callable[[], bytes]


def is_git(target: str) -> bool:
    return bool(_GIT.search(target.partition("?")[0]))


def _without_twins(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Of two keys that are the same, or differ in case, each parser takes another."""
    if len({key.casefold() for key, _ in pairs}) < len(pairs):
        raise ValueError("a key is repeated")
    return dict(pairs)


def _json_in(headers: Mapping[str, str], body: ReadBody) -> Any:
    kind = headers.get("content-type", "").lower().replace(" ", "").removesuffix(";charset=utf-8")
    is_json = kind in ("application/json", "application/vnd.git-lfs+json")
    if is_json and "content-encoding" not in headers and len(data := body()) <= MAX_BODY:
        with suppress(ValueError, RecursionError):
            return json.loads(data.decode(), object_pairs_hook=_without_twins)
    return None


def _only_queries(document: str) -> bool:
    from graphql import GraphQLError, OperationDefinitionNode, OperationType, parse

    try:
        definitions = parse(document, no_location=True, max_tokens=_MAX_TOKENS).definitions
    except (GraphQLError, RecursionError):
        return False
    kinds = {d.operation for d in definitions if isinstance(d, OperationDefinitionNode)}
    return kinds == {OperationType.QUERY}


def _is_graphql_query(value: Any) -> bool:
    def is_query(call: Any) -> bool:
        # Any other key could name a stored operation, which we cannot see.
        if not (isinstance(call, dict) and call.keys() <= {"query", "variables", "operationName"}):
            return False
        return isinstance(call.get("query"), str) and _only_queries(call["query"])

    calls = value if isinstance(value, list) else [value]
    return bool(calls) and all(map(is_query, calls))


def _get_reads(path: str, query: str, headers: Mapping[str, str]) -> bool:
    given = [(key.lower(), text) for key, text in parse_qsl(query.replace(";", "&"))]
    # A push starts with a GET. Judging that spares the upload, and git shows our reason.
    if ("service", "git-receive-pack") in given or any(key == "_method" for key, _ in given):
        return False
    if headers.get("content-length", "0") != "0" or "transfer-encoding" in headers:
        return False
    if "graphql" in re.split("[/.;]", unquote(path).lower()):
        # Some servers split a query at semicolons too, and others do not.
        pairs = {*parse_qsl(query), *given}
        documents = [text for key, text in pairs if key.lower() == "query"]
        return all(map(_only_queries, documents))
    return True


def only_reads(method: str, target: str, headers: Mapping[str, str], body: ReadBody) -> bool:
    """`headers` has lower-case names, and the values of a repeated one are joined by commas."""
    path, has_query, query = target.partition("?")
    if any(name.replace("_", "-") in _OVERRIDES for name in headers):
        return False
    if method in ("GET", "HEAD"):
        return _get_reads(path, query, headers)
    if method != "POST" or has_query:  # Many servers take a POST's arguments from its query too.
        return False
    if _GIT_FETCH.fullmatch(path):
        if headers.get("content-type") != "application/x-git-upload-pack-request":
            return False
        data = body()
        if "content-encoding" not in headers:
            return bool(_PACKET_LINE.match(data))
        return headers["content-encoding"] == "gzip" and data.startswith(_GZIP)
    if _LFS_BATCH.fullmatch(path):
        asked = _json_in(headers, body)
        return isinstance(asked, dict) and asked.get("operation") == "download"
    return bool(_GRAPHQL.fullmatch(path)) and _is_graphql_query(_json_in(headers, body))
