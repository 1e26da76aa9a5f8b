"""The options that a model uses to find, read, edit and review code."""

import base64
import io
import json
import re
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pypdf
import pytest
from PIL import Image
from pypdf.generic import DictionaryObject as Dictionary
from pypdf.generic import NameObject as Name

from cortexfs.tools.core import read, web, write
from cortexfs.tools.function import ToolError
from harness.instance import calls
from harness.provider import Say, error, tsh


def results(ctx, agent, project, *pairs):
    events = ctx.ok(f"$R/agent/{agent} --json", input=calls(*pairs), cwd=project).splitlines()
    return [e["content"] for e in map(json.loads, events) if e["type"] == "tool_result"]


def test_edits_are_whole_or_not_at_all_and_broken_syntax_is_named(ctx):
    project = ctx.folder()
    (project / "a.py").write_bytes(b"x = 1\r\ny = 2\r\n")
    first, second = {"old": "x = 1\n", "new": "x = (\n"}, {"old": "2", "new": "3"}
    failed, unchanged, broken, numbered, deleting, bad_json, still_bad = results(
        *(ctx, ctx.agent(), project),
        ("fs.replace", {"path": "a.py", "edits": [first, {"old": "z", "new": ""}]}),
        ("fs.read", {"path": "a.py"}),
        ("fs.replace", {"path": "a.py", "edits": [first, second]}),
        ("fs.read", {"path": "a.py", "lines": "2-", "numbers": True}),
        ("fs.replace", {"path": "a.py", "old": "y"}),
        ("fs.write", {"path": "a.json", "content": "{,}"}),
        ("fs.write", {"path": "a.json", "content": "{,,}"}),
    )
    assert failed.startswith("no edit was made, since in edit 2")
    assert (unchanged, numbered) == ("x = 1\r\ny = 2\r\n", "2\ty = 3\r\n")
    assert "give old and new" in deleting
    assert ["syntax error" in text for text in (broken, bad_json, still_bad)] == [True, True, False]


def test_the_reviewer_sees_a_change_and_finds_files_and_text(ctx):
    project = ctx.folder()
    commit = "git add .; git -c user.name=u -c user.email=u@v commit -qm a"
    files = "git init -q; mkdir d; printf 'a\\nOld\\nc\\n' > d/f.py; echo d/x.py > .gitignore"
    ctx.ok(f"{files}; {commit}; sed -i s/Old/New/ d/f.py; touch new d/x.py", cwd=project)
    patch, option, listed, found = results(
        *(ctx, ctx.agent(source="reviewer"), project),
        ("git.diff", {}),
        ("git.diff", {"base": "--output=/tmp/x"}),
        ("fs.list", {"glob": "*.py"}),
        ("fs.search", {"pattern": "new", "context": 1, "ignore_case": True}),
    )
    assert "-Old\n+New\n" in patch and patch.endswith("fs.read]\nnew\n")
    assert "--output" in option and "+New" not in option
    assert (listed, found) == ("d/f.py\n", "d/f.py-1-a\nd/f.py:2:New\nd/f.py-3-c\n")


def test_a_tall_image_is_scaled_and_one_that_is_refused_does_not_end_the_session(ctx, provider):
    agent, project = ctx.agent(model=provider.model), ctx.folder()
    Image.new("RGB", (1280, 9000)).save(project / "tall.png")
    provider.script += [Say(calls=[tsh("fs.read", path="tall.png")]), error(400, "no images")]
    assert "sending no images" in ctx.sh(f"$R/agent/{agent} -s s look", cwd=project).stderr
    ctx.ok(f"$R/agent/{agent} -s s again", cwd=project)
    sent = [re.findall(r'base64,([^"]+)', json.dumps(request)) for request in provider.requests]
    assert list(map(len, sent)) == [0, 1, 0, 0]
    assert Image.open(io.BytesIO(base64.b64decode(sent[1][0]))).size == (284, 2000)


@pytest.mark.parametrize(
    "kind,body,encoding,expected",
    [
        ("text/plain; charset=koi8-r", "мир".encode("koi8-r"), "", "мир"),
        ("text/html; charset=utf-8", "<meta charset=latin1>é".encode(), "", "é"),
        ("text/plain; charset=iso-8859-1", b"\x80", "", "€"),
        ("text/plain; charset=unknown", "é".encode("utf-8-sig"), "", "é"),
        ("text/plain; charset=utf-8", b"caf\xe9", "cp1252", "café"),
        ("text/html", b"\xc3\xa9\xff", "", "é\ufffd\n[the page is not UTF-8; name its encoding"),
    ],
)
def test_a_page_is_read_in_the_encoding_that_it_declares(kind, body, encoding, expected):
    class Page(SimpleHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", kind)
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Page) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            text = web.fetch(f"http://127.0.0.1:{server.server_port}/", encoding=encoding)
        finally:
            server.shutdown()
    assert text.partition(", such as")[0] == expected


def test_a_pdf_and_an_allowed_page_come_as_text(ctx):
    agent, project = ctx.agent(), ctx.folder()
    page = (writer := pypdf.PdfWriter()).add_blank_page(200, 200)
    content = pypdf.generic.ContentStream(None, writer)
    content.set_data(b"BT /F1 12 Tf (Due on Friday) Tj ET")
    page.replace_contents(content)
    page[Name("/Resources")] = Dictionary({Name("/Font"): Dictionary({Name("/F1"): Dictionary()})})
    writer.write(project / "a.pdf")
    (project / "a.html").write_bytes(b"<meta charset=latin1><script>x</script><h1>Caf\xe9</h1>")
    handler = partial(SimpleHTTPRequestHandler, directory=project)
    with HTTPServer(("127.0.0.9", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            at = f"127.0.0.9:{server.server_port}"
            fetch = ("web.fetch", {"url": f"http://{at}/a.html"})
            pdf, refused = results(ctx, agent, project, ("fs.read", {"path": "a.pdf"}), fetch)
            ctx.ok(f"ctx policy allow {agent} network:{at} connect")
            assert results(ctx, agent, project, fetch) == ["# Café"]
        finally:
            server.shutdown()
    assert pdf == "[page 1 of 1]\nDue on Friday\n" and f"network:{at} connect" in refused


def test_a_missed_edit_quotes_the_nearest_line(tmp_path):
    (file := tmp_path / "a.py").write_text("def total(items):\n    return sum(items) + tax\n")
    old = "def total(items):\n    return sum(item) + tax"
    with pytest.raises(ToolError, match=r"line 2 is nearest: return sum\(items\) \+ tax"):
        write.replace(str(file), old, "x")


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_line_deep_in_a_large_file_has_its_right_number(tmp_path, newline, encoding):
    lines = "".join(f"é{number}{newline}" for number in range(1, 400_001))
    (file := tmp_path / "log").write_bytes(lines.encode(encoding))
    for number in (1500, 270_000, 400_000):
        result = read.read(str(file), lines=f"{number}-{number}", encoding=encoding)
        assert getattr(result, "content", result).startswith(f"é{number}{newline}")
    with pytest.raises(ToolError, match="only 400000 lines"):
        read.read(str(file), lines="500000-", encoding=encoding)
