"""Other programs' lists of servers, and servers' answers, as we read them."""

import base64
import json

import msgspec
import pytest

from cortexfs.abi.errors import CtxError
from cortexfs.mcp.client.tool_results import Redactor, as_result
from cortexfs.mcp.install.config_import import draft_of, entries
from cortexfs.sandbox.spec import on_host

RANDOM = "Zq81mT4xLw07bKd3Yh62pV"


def finished(entry, project="", keys=()):
    draft = draft_of("x", entry)
    draft.server.keys = list(keys)
    draft.finish(project)
    return draft


def test_a_secret_in_a_list_becomes_a_key_and_a_setting_stays_one(monkeypatch):
    monkeypatch.setenv("REGION", "north")
    monkeypatch.setenv("MY_TOKEN", "from-the-shell")
    settings = {"MAX_TOKENS": 9, "KEY_FILE": "a", "AT": "${env:REGION}", "BY": "${NO_SUCH:-b}"}
    secrets = {"API_KEY": "written-out", "DB": "postgres://me:pw@db/x"}
    others = {"LOGIN": "${MY_TOKEN}", "UNSET": None}
    draft = finished({"command": "true", "env": settings | secrets | others})
    assert draft.values == secrets and draft.server.keys == ["API_KEY", "DB", "MY_TOKEN"]
    assert list(draft.server.env.values()) == [
        *("9", "a", "north", "b", "${API_KEY}", "${DB}", "${MY_TOKEN}")
    ]
    assert draft.server.isolated and not draft.server.network
    web = finished({"url": "http://127.0.0.1/mcp", "headers": {"X-Api-Key": "k", "X-Team": "t"}})
    assert web.server.headers == {"X-Api-Key": "${X_API_KEY}", "X-Team": "t"}


@pytest.mark.parametrize(
    "entry,secret",
    [
        ({"env": {"GH": f"ghp_{'a' * 36}"}}, "ghp_"),
        ({"env": {"ANY": RANDOM}}, RANDOM),
        ({"env": {"ANY": "${FROM_SHELL}"}}, RANDOM),
        ({"env": {"ANY": "${NO_TOKEN:-fallback}"}}, "fallback"),
        ({"env": {"HEADERS": '{"Authorization": "Bearer letmein-now", "V": "1"}'}}, "letmein"),
        ({"env": {"DB": "Server=db;User=me;Password=letmein"}}, "letmein"),
        ({"env": {"DB_PWD": "letmein"}}, "letmein"),
        ({"env": {"DB_PASSWORD": 123456}}, "123456"),
        ({"command": "env", "args": ["API_KEY=letmein", "true"]}, "letmein"),
        ({"url": "http://127.0.0.1/", "headers": {"X-Who": "Basic bGV0bWVpbg=="}}, "bGV0"),
        ({"url": f"http://127.0.0.1/s/{RANDOM}/mcp"}, RANDOM),
        ({"url": f"${{NO_SUCH:-http://127.0.0.1/{RANDOM}}}/mcp"}, RANDOM),
        ({"url": "http://127.0.0.1/mcp?team=a&api_key=letmein"}, "letmein"),
    ],
)
def test_a_secret_is_kept_out_of_the_definition_wherever_it_appears(entry, secret, monkeypatch):
    monkeypatch.setenv("FROM_SHELL", RANDOM)
    draft = finished({"command": "true"} | entry)
    assert secret not in msgspec.json.encode(draft.server).decode()
    [key] = draft.server.keys
    assert key == "FROM_SHELL" or secret in draft.values[key]


def test_a_setting_that_is_named_as_a_key_becomes_one():
    draft = finished({"command": "true", "env": {"WORD": "letmein"}}, keys=["WORD"])
    assert (draft.server.env, draft.values) == ({"WORD": "${WORD}"}, {"WORD": "letmein"})


def test_ordinary_settings_and_arguments_do_not_isolate_a_server():
    env = {"USE_AUTH": True, "MODEL": "big-3-5-20241022", "AT": f"/tmp/{RANDOM}", "A": "${KEY:-}"}
    args = [f"git+https://127.0.0.1/a@{'1a' * 20}", "--max-tokens=9", "@key/server-of-some-tokens"]
    assert not finished({"command": "true", "args": args, "env": env, "type": None}).server.isolated


@pytest.mark.parametrize(
    "written", ["$MY_TOKEN", "{env:MY_TOKEN}", "${input:my-token}", "{file:~/.keys/my-token}"]
)
def test_each_coding_agents_way_to_name_a_key_is_no_key_itself(written):
    draft = finished(
        {"url": "http://127.0.0.1/", "headers": {"Authorization": f"Bearer {written}"}}
    )
    assert (draft.server.headers, draft.values) == ({"Authorization": "Bearer ${MY_TOKEN}"}, {})


def test_a_list_may_be_nested_below_mcp_servers(tmp_path):
    (file := tmp_path / "list.json").write_text(json.dumps({"mcp": {"servers": {"a": {}}}}))
    assert entries(str(file)) == {"a": {}}


def test_a_project_that_is_below_workspace_on_the_host_keeps_its_own_paths():
    assert on_host("/workspace/app/main.py", "/workspace/app") == "/workspace/app/main.py"
    assert on_host("/workspace/main.py", "/workspace/app") == "/workspace/app/main.py"


def test_relative_paths_lead_where_they_did_for_the_user(tmp_path, monkeypatch):
    top, sub = str(tmp_path), str(tmp_path / "sub")
    (tmp_path / "sub/data").mkdir(parents=True)
    for program in (tmp_path / "sub/main.py", uv := tmp_path / "uv"):
        program.touch(0o755)

    def located(*words, **more):
        server = finished({"command": list(words)} | more, top).server
        return server.command[1:], server.cwd

    monkeypatch.chdir(top)
    assert located("true", ".", "sub/data", cwd="${workspaceFolder}") == ([".", "sub/data"], "")
    assert located("true", "sub/data", env={"KEY": "k"}) == ([f"{sub}/data"], "")
    assert located("true", "${workspaceFolder}/sub/main.py") == ([f"{sub}/main.py"], "")
    assert located("./main.py", "./data", cwd="sub") == (["./data"], sub)
    assert located(str(uv), "--directory", "sub", "run", "x") == (["run", "x"], sub)
    monkeypatch.chdir(sub)
    assert located("true", ".", "./data", "data") == ([sub, f"{sub}/data", "data"], "")


@pytest.mark.parametrize(
    "entry,said",
    [
        ({}, "neither a command nor a url"),
        ("npx", "its entry is not valid"),
        ({"type": "sse", "url": "http://127.0.0.1/sse"}, "older SSE"),
        ({"command": "true", "args": ["${NO_SUCH}"]}, "needs the variable NO_SUCH"),
        ({"command": "true", "args": ["${MY_TOKEN}"]}, "holds a key"),
        ({"command": "true", "args": ["--api-key", "0123456789abcdef"]}, "holds a key"),
        ({"command": "true", "args": ["-e", "DB_TOKEN=0123456789abcdef"]}, "holds a key"),
        ({"command": "true", "args": [f"ghp_{'a' * 36}"]}, "holds a key"),
        ({"command": "true", "args": ["mcp-remote", "Authorization: Bearer 12345678"]}, "--url"),
        ({"command": "true", "args": ["${input:folder}"]}, "write the value"),
        ({"command": "true", "env": {"A": f"${{MY_TOKEN}} {RANDOM}"}}, "beside a variable"),
        ({"command": "true", "args": [f"${{NO_SUCH:-{RANDOM}}}"]}, "holds a key"),
        ({"command": "true", "cwd": "/"}, "too wide"),
        ({"command": "true", "args": ["a\0b"]}, "control character"),
        ({"url": "http://127.0.0.1/", "headers": {"A": "b\nC: d"}}, "on one line"),
    ],
)
def test_an_entry_that_cannot_be_taken_over_says_why(entry, said):
    with pytest.raises(CtxError, match=said):
        finished(entry)


@pytest.mark.parametrize(
    "texts,structured,content",
    [
        ([], {"a": 1}, '{"a":1}'),
        (['{"a": 1}'], {"a": 1}, '{"a": 1}'),
        (["a", "b"], {"result": ["a", "b"]}, "a\nb"),
        (["Found one."], {"id": 7}, 'Found one.\n{"id":7}'),
    ],
)
def test_structured_content_is_given_once(texts, structured, content):
    blocks = [{"type": "text", "text": text} for text in texts]
    result = as_result({"content": blocks, "structuredContent": structured})
    assert (result.content, result.structured) == (content, structured)


def test_only_an_image_that_a_provider_takes_reaches_the_model():
    kinds = (b"\xff\xd8\xff.", b"<svg/>")
    encoded = [*(base64.b64encode(data).decode() for data in kinds), "a"]
    blocks = [{"type": "image", "mimeType": "image/png", "data": data} for data in encoded]
    result = as_result({"content": blocks})
    assert [image.media_type for image in result.images] == ["image/jpeg"]
    assert result.content.count("left out") == 2


def test_a_key_is_taken_out_however_it_is_quoted():
    redact = Redactor({"K": 'Bearer a"b/c+d'})
    assert redact(['a"b/c+d', {"x": 'a\\"b/c+d a%22b%2Fc%2Bd'}]) == [
        "[key K]",
        {"x": "[key K] [key K]"},
    ]


@pytest.mark.parametrize(
    "key", ["postgres://me:letmein@db/x", "let%6Dein", '{"A": "Bearer letmein"}']
)
def test_the_password_within_a_key_is_taken_out_too(key):
    assert Redactor({"K": key})("not with letmein") == "not with [key K]"


def test_the_servers_of_the_nearest_project_in_claudes_file_win(tmp_path, monkeypatch):
    (folder := tmp_path / "shop/src").mkdir(parents=True)
    local = {"mcpServers": {"a": {"command": "local"}, "b": {"command": "b"}}}
    projects = {str(folder.parent): local, str(folder): {"mcpServers": {}}}
    (file := tmp_path / ".claude.json").write_text(json.dumps({"projects": projects}))
    monkeypatch.chdir(tmp_path)
    with pytest.raises(CtxError, match=r"a project that has some: .*/shop$"):
        entries(str(file))
    users = {"a": {"command": "user"}, "c": {"command": "c"}}
    file.write_text(json.dumps({"projects": projects, "mcpServers": users}))
    monkeypatch.chdir(folder)
    assert entries(str(file)) == users | local["mcpServers"]
