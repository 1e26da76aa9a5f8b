"""A strict mock server on loopback for every API format. It can misbehave as real ones do."""

import itertools
import json
import time
from dataclasses import dataclass
from urllib.parse import parse_qs, urlsplit

from cortexfs.models.presets import PRESETS
from harness import model_rules
from harness.dialects import DIALECTS
from harness.instance import unique
from harness.provider import Provider, Raw, Say, _Handler, error

_PAGE = 2
# The fields that only this vendor's Chat Completions takes.
_EXTRA_FIELDS = {"openrouter": ("cache_control",), "mistral": ("random_seed",)}
# Where a vendor differs from its API format: the base path, and the header of the key.
_PATHS = {
    "google": "/v1beta",
    "openrouter": "/api/v1",
    "groq": "/openai/v1",
    "azure": "/openai/v1",
    "bedrock-claude": "/anthropic/v1",
    "vertex": "/v1/publishers/google",
}
_KEY_HEADERS = {"azure": "api-key", "bedrock-claude": "authorization"}
_UNLISTED = ("azure", "bedrock-claude", "vertex")


def pdf_with(text):
    """Return a PDF of one page with this text."""
    content = f"BT /F1 12 Tf 20 50 Td ({text}) Tj ET"
    font = "/Font << /F1 << /Type /Font /Subtype /Type1 /BaseFont /Helvetica >> >>"
    objects = [
        "<< /Type /Catalog /Pages 2 0 R >>",
        "<< /Type /Pages /Kids [3 0 R] /Count 1 >>",
        f"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 200 99] /Contents 4 0 R"
        f" /Resources << {font} >> >>",
        f"<< /Length {len(content)} >>\nstream\n{content}\nendstream",
    ]
    parts = ["%PDF-1.4\n", *(f"{n} 0 obj\n{body}\nendobj\n" for n, body in enumerate(objects, 1))]
    *offsets, end = itertools.accumulate(map(len, parts))
    table = "".join(f"{offset:010} 00000 n \n" for offset in offsets)
    trailer = f"trailer\n<< /Size 5 /Root 1 0 R >>\nstartxref\n{end}\n%%EOF\n"
    return f"{''.join(parts)}xref\n0 5\n0000000000 65535 f \n{table}{trailer}".encode()


@dataclass
class Drip:
    """A reply that repeats these bytes until the client leaves."""

    piece: bytes


@dataclass
class Cut:
    """A reply that sends these bytes of a stream, and then drops the connection."""

    body: bytes


class _VendorHandler(_Handler):
    def _authorised(self):
        key, header = self.server.key, self.server.key_header
        self.server.heard.append((self.path, self.headers))
        self.server.connections.add(self.client_address)
        bearer = "Bearer " * (header == "authorization")
        return not key or self.headers.get(header) == bearer + key

    def _wrong_key(self):
        given = self.headers.get(self.server.key_header)
        if self.server.dialect.name != "gemini":
            return error(401, f"Incorrect API key provided: {given}")
        reason = {"message": "API key not valid.", "details": [{"reason": "API_KEY_INVALID"}]}
        return Raw(400, json.dumps({"error": reason}).encode())

    def _page(self):
        url, name = urlsplit(self.path), self.server.dialect.name
        if url.path == "/api/ps" and self.server.preset == "ollama":
            size = {"context_length": self.server.context_length}
            loaded = [{"name": f"{name}:latest"} | size for name in self.server.loaded]
            return Raw(200, json.dumps({"models": loaded}).encode())
        if url.path != f"{self.server.base}/models" or self.server.preset in _UNLISTED:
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

    def _embed(self, body):
        """Give each text the vector [its length, 1]."""
        self.server.requests.append(body)
        if "requests" in body:
            assert all(item["model"].startswith("models/") for item in body["requests"])
            texts = [item["content"]["parts"][0]["text"] for item in body["requests"]]
            answer = {"embeddings": [{"values": [len(text), 1]} for text in texts]}
        else:
            vectors = [{"index": n, "embedding": [len(t), 1]} for n, t in enumerate(body["input"])]
            answer = {"data": vectors[::-1], "usage": {"prompt_tokens": len(vectors)}}
        return Raw(200, json.dumps(answer).encode())

    def _drip(self, piece):
        self.send_response(200)
        self.end_headers()
        while True:
            self.wfile.write(piece)
            self.wfile.flush()
            time.sleep(0.02)

    def _reply(self, body):
        server, dialect = self.server, self.server.dialect
        if not self._authorised():
            return self._wrong_key()
        if (self.path, server.preset) == ("/api/generate", "ollama"):
            server.loaded.add(body["model"])
            return Raw(200, b'{"done": true}')
        if (self.path, server.preset) == ("/api/show", "ollama"):
            return Raw(200, json.dumps(server.facts.get(body["model"], {})).encode())
        path = urlsplit(self.path)._replace(scheme="", netloc="").geturl()
        path = path.replace(server.base, "/v1", 1) if path.startswith(server.base) else ""
        is_gemini = dialect.name == "gemini"
        if path.endswith(":batchEmbedContents" if is_gemini else "/v1/embeddings"):
            return self._embed(body)
        served = [model for model in server.models if path == dialect.path.format(model=model)]
        if not served or body.get("model", served[0]) not in served:
            return error(404, "The model does not exist")
        try:
            if dialect.name == "anthropic":
                sampling = {"temperature", "top_p"} & set(body)
                assert self.headers["anthropic-version"] < ("2026" if sampling else "2027")
            dialect.check(body, *_EXTRA_FIELDS.get(server.preset, ()))
        except (AssertionError, KeyError, ValueError, TypeError) as reason:
            server.refused.append(repr(reason))
            return error(400, repr(reason))
        if why := model_rules.refusal(server.preset, dialect.name, served[0], body, self.headers):
            server.declined.append(why)
            return error(400, why)
        server.requests.append(body)
        reply = server.script.popleft() if server.script else server.respond(body)
        if isinstance(reply, Drip):
            self._drip(reply.piece)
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
        self.preset, self.base, self.key_header = "", "/v1", self.dialect.key_header
        self.declined = []
        """The refusals by `model_rules`."""
        self.loaded, self.context_length = set(), 4096

    @classmethod
    def of(cls, preset, models, key="sk-preset-key"):
        """Return a server with the paths, key header and refusals of a preset's vendor."""
        server = cls(PRESETS[preset].driver, key, models)
        server.preset, server.base = preset, _PATHS.get(preset, "/v1")
        server.key_header = _KEY_HEADERS.get(preset, server.key_header)
        assert PRESETS[preset].url.endswith(server.base)
        server.url = server.url.removesuffix("/v1") + server.base
        return server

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
