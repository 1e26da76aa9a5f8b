import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from cortexfs.memory import notes
from harness.instance import unique

MEANINGS = (("car", "automobile"), ("soup", "broth"))


class Embeddings(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        good = self.path == "/v1/embeddings" and self.headers["authorization"] == "Bearer sesame"
        self.server.seen += body["input"]
        data = [
            {"index": index, "embedding": [any(w in text for w in m) + 0.1 for m in MEANINGS]}
            for index, text in enumerate(body["input"])
        ]
        answer = self.server.answer or {"data": data[::-1], "usage": {"prompt_tokens": 3}}
        self.send_response(200 if good else 404)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())


@pytest.fixture
def embedder(ctx):
    with ThreadingHTTPServer(("127.0.0.1", 0), Embeddings) as server:
        server.seen, server.answer, name = [], None, unique("vectors")
        server.model, url = f"{name}/mini", f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        ctx.ok(f"ctx provider secret set {name}", input="sesame")
        ctx.ok(f"ctx provider add {name} --driver openai-chat --base-url {url} --model mini")
        yield server
        server.shutdown()


def test_meaning_is_used_only_when_asked_and_only_what_is_in_scope_is_sent(project, embedder):
    for text in ("The automobile is blue.", "The broth is hot."):
        notes.add(project.scope, text)
    notes.add(project.another().scope, "Another project's automobile.")
    assert "ln -sfn" in project.fails(2, "ctx memory search --semantic car")
    project.ok(f"ln -s {embedder.model} $R/model/embed")
    assert project.ok("ctx memory search car") == "" and embedder.seen == []
    hits = project.json("ctx memory search --semantic --json car")
    assert [hit["text"] for hit in hits] == ["The automobile is blue."]
    assert "broth" in project.ok("ctx memory pack --semantic soup")
    assert sorted(embedder.seen) == ["The automobile is blue.", "The broth is hot.", "car", "soup"]
    assert embedder.model in project.ok("cat $R/home/$UID/usage/*")


@pytest.mark.parametrize("answer", [{"data": []}, {"error": "no"}])
def test_a_wrong_answer_is_an_error_that_names_the_provider(project, embedder, answer):
    embedder.answer = answer
    error = project.fails(1, f"ctx memory search --semantic --model {embedder.model} car")
    assert error.startswith("vectors")
