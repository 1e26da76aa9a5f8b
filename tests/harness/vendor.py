"""A strict mock server on loopback for every API format. It can misbehave as real ones do."""

import json
from dataclasses import dataclass
from urllib.parse import parse_qs, urlsplit

from harness.dialects import DIALECTS
from harness.instance import unique
from harness.provider import Provider, Raw, Say, _Handler, error

_PAGE = 2


@dataclass
class Cut:
    """A reply that sends these bytes of a stream, and then drops the connection."""

    body: bytes


class _VendorHandler(_Handler):
    def _authorised(self):
        key, header = self.server.key, self.server.dialect.key_header
        self.server.heard.append((self.path, self.headers))
        self.server.connections.add(self.client_address)
        bearer = "Bearer " * (header == "authorization")
        return not key or self.headers.get(header) == bearer + key

    def _wrong_key(self):
        given = self.headers.get(self.server.dialect.key_header)
        if self.server.dialect.name != "gemini":
            return error(401, f"Incorrect API key provided: {given}")
        reason = {"message": "API key not valid.", "details": [{"reason": "API_KEY_INVALID"}]}
        return Raw(400, json.dumps({"error": reason}).encode())

    def _page(self):
        url, name = urlsplit(self.path), self.server.dialect.name
        if url.path != "/v1/models":
            return error(404, "no such page")
        models = self.server.models
        cursor = {"anthropic": "after_id", "gemini": "pageToken"}.get(name, "after")
        after = parse_qs(url.query).get(cursor)
        start = models.index(after[0]) + 1 if after else 0
        ids, more = models[start : start + _PAGE], start + _PAGE < len(models)
        facts = self.server.facts
        if name == "gemini":
            page = {"models": [{"name": f"models/{name}"} | facts.get(name, {}) for name in ids]}
            page |= {"nextPageToken": ids[-1]} if more else {}
        else:
            page = {"data": [{"id": name} | facts.get(name, {}) for name in ids], "has_more": more}
        return Raw(200, json.dumps(page).encode())

    def do_GET(self):
        self._send(self._page() if self._authorised() else self._wrong_key())

    def _reply(self, body):
        server, dialect = self.server, self.server.dialect
        if not self._authorised():
            return self._wrong_key()
        path = self.path.removeprefix(server.url.removesuffix("/v1"))
        served = [model for model in server.models if path == dialect.path.format(model=model)]
        if not served or body.get("model", served[0]) not in served:
            return error(404, "The model does not exist")
        try:
            if dialect.name == "anthropic":
                sampling = {"temperature", "top_p"} & set(body)
                assert self.headers["anthropic-version"] < ("2026" if sampling else "2027")
            dialect.check(body)
        except (AssertionError, KeyError, ValueError, TypeError) as reason:
            server.refused.append(repr(reason))
            return error(400, repr(reason))
        server.requests.append(body)
        reply = server.script.popleft() if server.script else server.respond(body)
        if isinstance(reply, Cut):
            self._send(Raw(200, reply.body), later=b"more")
            raise ConnectionAbortedError
        if isinstance(reply, Say) and not reply.hold:
            return Raw(200, dialect.stream(reply), {"content-type": "text/event-stream"})
        return reply


class Vendor(Provider):
    """A mock provider. It lists two models to a page, and `facts` adds fields to their entries."""

    def __init__(self, driver="openai-chat", key="", models=("m",)):
        super().__init__(key, models)
        self.RequestHandlerClass = _VendorHandler
        self.dialect = DIALECTS[driver]
        self.respond = lambda body: Say(f"{driver} answers")
        self.facts, self.heard, self.connections = {}, [], set()

    def add_to(self, ctx, options=""):
        self.name = unique("lab")
        self.model = f"{self.name}/{self.models[0]}"
        flags = f"--driver {self.dialect.name} --base-url {self.url}"
        flags += " --key-from-env KEY" * bool(self.key)
        ctx.ok(f"ctx provider add {self.name} {flags}", env={"KEY": self.key})
        self.options = ctx.root / f"model/{self.name}/.d/options"
        self.options.write_text(options + "\n")
        self.controls = ctx.root / f"model/{self.model}.d"
        self.file = ctx.root / "model" / self.model
        return self
