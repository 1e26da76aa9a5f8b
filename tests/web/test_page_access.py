"""Only the user who has the token, at localhost and from the page itself, gets data or acts."""

import os
import socket

import httpx
import pytest

from cortexfs.web.rendering import _markdown
from harness.browser import serving
from harness.instance import wait_for
from harness.tasks import Desk
from harness.users import as_uid

PRIVATE = [("GET", "view/tasks"), ("GET", "summary"), ("GET", "events"), ("POST", "do/stop")]


@pytest.fixture(scope="module")
def site(ctx):
    with serving(ctx) as served:
        yield served


def ask(site, method, path, fields=None, **headers):
    headers = {"authorization": f"Bearer {site.token}"} | headers
    return httpx.request(method, f"{site.origin}/{path}", json=fields, headers=headers, timeout=60)


@pytest.mark.parametrize(("method", "path"), PRIVATE)
@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"authorization": ""}, 401),
        ({"authorization": "Bearer wrong"}, 401),
        ({"host": "rebound.example:80"}, 403),
        ({"host": "127.0.0.1.example"}, 403),
        ({"origin": "http://127.0.0.1:1"}, 403),
        ({"origin": "null"}, 403),
    ],
)
def test_a_request_from_anywhere_else_is_refused(site, method, path, headers, status):
    assert ask(site, method, f"api/{path}", **headers).status_code == status


def test_the_token_counts_only_as_a_header_and_no_cookie_is_set(site):
    path = f"api/view/tasks?token={site.token}"
    assert ask(site, "GET", path, authorization="", cookie=f"token={site.token}").status_code == 401
    # As through `ssh -L 9:…`.
    answer = ask(site, "GET", path, host="localhost:9", origin="http://localhost:9")
    assert answer.status_code == 200 and "set-cookie" not in answer.headers
    policy = ask(site, "GET", "", authorization="").headers["content-security-policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy


@pytest.mark.skipif(os.getuid() != 0, reason="only root can act as another user")
def test_another_user_who_has_seen_the_token_is_refused(ctx, site):
    curl = f"curl -s -H 'Authorization: Bearer {site.token}' {site.origin}/api/summary"
    assert "another user's" in ctx.ok(f"{' '.join(as_uid(4712))} {curl}", cwd="/")
    assert "waiting" in ctx.ok(curl)


@pytest.mark.parametrize(
    ("path", "fields", "message"),
    [
        ("view/steps?task=../../etc", None, "not a valid agent name"),
        ("view/steps?task=coder/missing", None, "there is no task"),
        ("view/review?task=coder/missing&start=-1", None, "not a number"),
        ("view/nothing", None, "no such page"),
        ("do/stop", {"task": "coder/missing"}, "there is no task"),
        ("do/new", {"name": "a b", "text": "x", "project": "/usr"}, "not a valid task name"),
        ("do/new", {"name": "a", "text": "x", "project": "here"}, "absolute path"),
        ("do/reply", {"comments": 3}, "the form"),
        ("do/reply", [], "the form"),
    ],
)
def test_bad_input_gets_its_cause(site, path, fields, message):
    answer = ask(site, "GET" if fields is None else "POST", f"api/{path}", fields)
    assert answer.status_code == 400 and message in answer.text


def test_an_answer_to_an_earlier_question_decides_nothing(ctx, site):
    desk = Desk(ctx)
    desk.ok(f"echo shell.exec > $R/agent/{desk.agent}.d/approval")
    name = desk.new('shell.exec {"cmd": "true"}\nshell.exec {"cmd": "rm a"}')
    fields = {"task": f"{desk.agent}/{name}", "choice": "yes"}
    fields["version"] = desk.wait(name)["question_id"]
    assert ask(site, "POST", "api/do/answer", fields).status_code == 200
    desk.wait(name)
    assert "asks something else" in ask(site, "POST", "api/do/answer", fields).text


def test_a_little_markdown_cannot_make_a_huge_page():
    references = f"[a]: http://a.example/{'x' * 5000}\n\n" + "[a] " * 1000
    short_rows = "|a" * 200 + "|\n" + "|-" * 200 + "|\n" + "x\n" * 300
    for text in (references, short_rows):
        assert len(_markdown(text)) < 2 * len(text)
    assert "<td>1</td>" in _markdown("|a|b|\n|-|-|\n" + "|1|2|\n" * 500)


def test_it_prints_its_address_first_opens_a_browser_and_names_a_taken_port(ctx):
    (browser := ctx.folder() / "browser").write_text(f'#!/bin/sh\necho "$1" > {ctx.base}/opened\n')
    browser.chmod(0o755)
    with ctx.popen("exec ctx web", env={"BROWSER": str(browser)}) as web:
        url, opened = web.stdout.readline(), ctx.base / "opened"
        wait_for(lambda: opened.exists() and opened.read_text() == url)
        web.terminate()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "choose another" in ctx.sh(f"ctx web --port {taken.getsockname()[1]}").stderr
