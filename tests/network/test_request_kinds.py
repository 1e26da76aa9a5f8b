"""Which requests `secret:NAME read` lets through."""

import gzip
import json

import pytest

from cortexfs.network.request_kinds import MAX_BODY, only_reads

JSON = {"content-type": "application/json; charset=utf-8"}
FETCH = {"content-type": "application/x-git-upload-pack-request"}
LFS = {"content-type": "application/vnd.git-lfs+json"}


def query(text, **others):
    return json.dumps({"query": text, **others}).encode()


READS = [
    ("GET", "/@team%2Fpackage?write=true", {}, b""),
    ("HEAD", "/", {}, b""),
    ("GET", "/a/b.git/info/refs?service=git-upload-pack", {}, b""),
    ("POST", "/a/my%20b.git/git-upload-pack", FETCH, b"0014command=ls-refs"),
    ("POST", "/a/git-upload-pack", FETCH | {"content-encoding": "gzip"}, gzip.compress(b"0032")),
    ("POST", "/a.git/info/lfs/objects/batch", LFS, b'{"operation": "download"}'),
    ("POST", "/graphql", JSON, query("{ a }")),
    ("POST", "/api/graphql", JSON, query('fragment F on A { b } query Q { a(s: "mutation {") }')),
    ("POST", "/graphql", JSON, b"[%s, %s]" % (query("{ a }"), query("# mutation\n{ b }"))),
    ("GET", "/graphql?query=%7Ba%7D", {}, b""),
]
WRITES = [
    *((method, "/", {}, b"") for method in ("POST", "PUT", "PATCH", "DELETE", "OPTIONS", "get")),
    ("GET", "/a.git/info/refs?service=git-receive-pack", {}, b""),
    ("GET", "/a", {"x-http-method-override": "DELETE"}, b""),
    ("GET", "/a?_method=DELETE", {}, b""),
    ("GET", "/a", {"content-length": "14"}, b"_method=DELETE"),
    ("GET", "/graphql?query=mutation%7Ba%7D", {}, b""),
    ("GET", "/graphql?a=1;query=mutation%7Ba%7D", {}, b""),
    ("GET", "/api/graphql.json?query=mutation%7Ba%7D", {}, b""),
    ("GET", "/graphql;v=1?query=mutation%7Ba%7D", {}, b""),
    ("POST", "/graphql", JSON | {"x-original-url": "/issues"}, query("{ a }")),
    ("POST", "/a.git/git-upload-pack", FETCH | {"x-rewrite-url": "/issues"}, b"0000"),
    ("POST", "/a.git/git-receive-pack", FETCH, b"0000"),
    ("POST", "/issues?/git-upload-pack", FETCH, b"0000"),
    ("POST", "/files/git-upload-pack?content=x", FETCH, b"0000"),
    ("POST", "/files/git-upload-pack", JSON, b"0000"),
    ("POST", "/files/git-upload-pack", FETCH, b'{"content": "x"}'),
    ("POST", "/files/a%2Fgit-upload-pack", FETCH, b"0000"),
    ("POST", "/issues;/git-upload-pack", FETCH, b"0000"),
    ("POST", "/issues/%2e%2e/git-upload-pack", FETCH, b"0000"),
    ("POST", "/issues/../git-upload-pack", FETCH, b"0000"),
    ("POST", "/a.git/info/lfs/objects/batch", LFS, b'{"operation": "upload"}'),
    ("POST", "/graphql/../issues", JSON, query("{ a }")),
    ("POST", "/files/graphql", JSON, query("{ a }")),
    ("POST", "/graphql?query=mutation", JSON, query("{ a }")),
    ("POST", "/graphql", JSON, query("mutation { a }")),
    ("POST", "/graphql", JSON, query("query A { a } mutation B { b }", operationName="A")),
    ("POST", "/graphql", JSON, query("# x\rmutation { a }")),
    ("POST", "/graphql", JSON, query("subscription { a }")),
    ("POST", "/graphql", JSON, query("{ a }", extensions={"persistedQuery": {}})),
    ("POST", "/graphql", JSON, b'{"query": "mutation { a }", "query": "{ a }"}'),
    ("POST", "/graphql", JSON, b"[%s, %s]" % (query("{ a }"), query("mutation { b }"))),
    ("POST", "/graphql", {"content-type": "text/plain"}, query("{ a }")),
    ("POST", "/graphql", JSON | {"content-encoding": "gzip"}, query("{ a }")),
    ("POST", "/graphql", JSON, query("{ a" * 5000 + "}" * 5000)),
    ("POST", "/graphql", JSON, query("{ a }") + b" " * MAX_BODY),
    ("POST", "/graphql", JSON, b"[" * 100_000),
]


@pytest.mark.parametrize("number", range(len(READS + WRITES)))
def test_a_request_reads_only_in_its_plain_form(number):
    method, target, headers, body = (READS + WRITES)[number]
    assert only_reads(method, target, headers, lambda: body) == (number < len(READS)), target
