"""`ctx serve`, used by the vendors' own SDKs."""

import base64
import http.client
import json
import socket
import threading
from contextlib import ExitStack, closing
from types import SimpleNamespace

import anthropic
import openai
import pytest

from harness.dialects import DIALECTS, Thought, signature, sse
from harness.instance import wait_for
from harness.open_vendor import OpenVendor, as_json
from harness.provider import Raw, Say, error

KEY = "sk-the-real-key-of-the-provider"
PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n picture").decode()
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
CALL = ("weather", {"city": "Zürich"})
HELLO = [{"role": "user", "content": "hello"}]


@pytest.fixture(scope="module")
def vendors(ctx):
    with ExitStack() as stack:
        found = {name: stack.enter_context(OpenVendor(name, KEY)).add_to(ctx) for name in DIALECTS}
        for vendor in found.values():
            vendor.options.write_text("retries=0\n")
        yield found


@pytest.fixture(scope="module")
def sdk(front):
    options = {"api_key": front.token, "max_retries": 0}
    with (
        openai.OpenAI(base_url=f"{front.url}/v1", **options) as gpt,
        anthropic.Anthropic(base_url=front.url, **options) as claude,
    ):
        gpt.claude = claude
        yield gpt


def chat(sdk, model, streams):
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}}
    messages = [{"role": "system", "content": "be brief"}]
    messages.append({"role": "user", "content": [{"type": "text", "text": "look"}, image]})
    tools = [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]
    while True:
        given = {"model": model, "messages": messages, "tools": tools}
        if streams:
            with sdk.chat.completions.stream(**given, stream_options={"include_usage": True}) as s:
                reply = s.get_final_completion()
        else:
            reply = sdk.chat.completions.create(**given)
            type(reply).model_validate(reply.to_dict())
        message, usage = reply.choices[0].message, reply.usage
        made = message.tool_calls or []
        calls = [(call.function.name, json.loads(call.function.arguments)) for call in made]
        yield message.content, calls, usage.prompt_tokens, usage.completion_tokens
        messages += [message, {"role": "tool", "tool_call_id": made[0].id, "content": "sunny"}]


def responses(sdk, model, streams):
    image = {"type": "input_image", "image_url": f"data:image/png;base64,{PNG}"}
    items = [{"role": "user", "content": [{"type": "input_text", "text": "look"}, image]}]
    tools = [{"type": "function", "name": "weather", "parameters": SCHEMA}]
    while True:
        given = {"model": model, "input": items, "tools": tools, "instructions": "be brief"}
        given["reasoning"] = {"summary": "auto"}
        if streams:
            with sdk.responses.stream(**given) as stream:
                text = "".join(e.delta for e in stream if e.type == "response.output_text.delta")
                reply = stream.get_final_response()
            assert text == reply.output_text
        else:
            reply = sdk.responses.create(**given)
            type(reply).model_validate(reply.to_dict())
        made = [item for item in reply.output if item.type == "function_call"]
        calls = [(call.name, json.loads(call.arguments)) for call in made]
        yield reply.output_text, calls, reply.usage.input_tokens, reply.usage.output_tokens
        result = {"type": "function_call_output", "call_id": made[0].call_id, "output": "sunny"}
        items += [*reply.output, result]


def messages(sdk, model, streams):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}}
    turns = [{"role": "user", "content": [{"type": "text", "text": "look"}, image]}]
    tools = [{"name": "weather", "input_schema": SCHEMA}]
    while True:
        given = {"model": model, "messages": turns, "tools": tools, "system": "be brief"}
        given |= {"max_tokens": 99, "thinking": {"type": "adaptive"}}
        if streams:
            with sdk.claude.messages.stream(**given) as stream:
                reply = stream.get_final_message()
        else:
            reply = sdk.claude.messages.create(**given)
            type(reply).model_validate(reply.to_dict())
        made = [block for block in reply.content if block.type == "tool_use"]
        assert reply.stop_reason == ("tool_use" if made else "end_turn")
        text = "".join(block.text for block in reply.content if block.type == "text")
        read = reply.usage.input_tokens + reply.usage.cache_read_input_tokens
        yield text, [(block.name, block.input) for block in made], read, reply.usage.output_tokens
        result = {"type": "tool_result", "tool_use_id": made[0].id, "content": "sunny"}
        turns += [
            {"role": "assistant", "content": reply.content},
            {"role": "user", "content": [result]},
        ]


CLIENTS = {"openai-chat": chat, "openai-responses": responses, "anthropic": messages}


def usage_records(ctx):
    files = (ctx.own_home / "usage").glob("*.jsonl")
    return [json.loads(line) for file in files for line in file.read_text().splitlines()]


@pytest.mark.parametrize("streams", [True, False])
@pytest.mark.parametrize("driver", DIALECTS)
@pytest.mark.parametrize("client", CLIENTS)
def test_each_sdk_uses_a_tool_with_each_driver(ctx, sdk, vendors, client, driver, streams):
    vendor = vendors[driver]
    vendor.script += [Thought("naïve 🙂 text", [CALL]), Say("It is sunny.")]
    turns = CLIENTS[client](sdk, vendor.model, streams)
    assert next(turns) == ("naïve 🙂 text", [CALL], 11, 7)
    assert next(turns) == ("It is sunny.", [], 11, 7)
    sent = json.dumps(vendor.requests[-1])
    assert all(text in sent for text in ("be brief", "look", PNG, "weather", "sunny"))
    assert "cortexfs" not in sent
    if client != driver:
        DIALECTS[driver].check(vendor.requests[-1])
        assert driver == "openai-chat" or signature(driver) in sent
    last = usage_records(ctx)[-1]
    assert (last["model"], last["input_tokens"], last["output_tokens"]) == (vendor.model, 11, 7)


def post(front, path, body, **headers):
    headers = {"authorization": f"Bearer {front.token}"} | headers
    with closing(http.client.HTTPConnection("127.0.0.1", front.port)) as connection:
        data = body if isinstance(body, bytes) else json.dumps(body)
        connection.request("POST", path, data, headers)
        response = connection.getresponse()
        return response.status, response.read().decode()


def test_a_body_in_the_providers_format_passes_through(ctx, front, vendors):
    vendor = vendors["anthropic"]
    body = {"max_tokens": 5, "messages": HELLO, "top_k": 3, "context_management": {"edits": []}}
    answer = {"type": "message", "content": [{"type": "later"}], "stop_reason": "pause_turn"}
    answer["usage"] = {"input_tokens": 41, "output_tokens": 2}
    vendor.script.append(as_json(answer))
    headers = {"anthropic-beta": "a,b", "anthropic-version": "2023-06-01", "cookie": "c"}
    given = body | {"model": vendor.model, "fallbacks": [{"model": "dear"}]}
    status, text = post(front, "/v1/messages?beta=true", given, **headers)
    assert (status, json.loads(text)) == (200, answer)
    assert vendor.requests[-1] == body | {"model": "m"}
    heard = vendor.heard[-1][1]
    assert [heard[name] for name in headers] == ["a,b", "2023-06-01", None]
    assert front.token not in str(heard) and usage_records(ctx)[-1]["input_tokens"] == 41


def test_a_chat_stream_is_counted_though_its_client_asks_for_no_usage(ctx, sdk, vendors):
    vendor = vendors["openai-chat"]
    vendor.script.append(Say("one two", usage=(23, 2)))
    chunks = sdk.chat.completions.create(model=vendor.model, messages=HELLO, stream=True)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "one two"
    assert usage_records(ctx)[-1]["input_tokens"] == 23


@pytest.mark.parametrize(
    ("driver", "wanted"),
    [
        ("anthropic", '"tool_choice": {"type": "tool", "name": "a_b"}, "stop_sequences": ["END"]'),
        ("gemini", '"mode": "ANY", "allowedFunctionNames": ["a_b"]'),
    ],
)
def test_a_forced_tool_and_stop_sequences_are_carried(sdk, vendors, driver, wanted):
    vendor, tool = vendors[driver], {"type": "function", "function": {"name": "a.b"}}
    vendor.script.append(Say(calls=[("a_b", {}), ("a_b", {"n": 2})]))
    given = {"tools": [tool], "tool_choice": tool, "stop": "END", "parallel_tool_calls": False}
    reply = sdk.chat.completions.create(model=vendor.model, messages=HELLO, **given)
    assert [call.function.name for call in reply.choices[0].message.tool_calls] == ["a.b"]
    assert wanted in (sent := json.dumps(vendor.requests[-1])) and '["END"]' in sent


def test_custom_tools_in_a_namespace_become_functions(sdk, vendors):
    vendor = vendors["openai-chat"]
    vendor.script.append(Say(calls=[("edit__patch", {"input": "*** Begin"})]))
    tool = {"type": "namespace", "name": "edit", "tools": [{"type": "custom", "name": "patch"}]}
    (call,) = sdk.responses.create(model=vendor.model, input="go", tools=[tool]).output
    assert (call.type, call.namespace, call.name) == ("custom_tool_call", "edit", "patch")
    assert call.input == "*** Begin"


def user(part):
    return {"messages": [{"role": "user", "content": [part]}]}


@pytest.mark.parametrize(
    ("path", "body", "named"),
    [
        ("chat/completions", {"messages": HELLO, "n": 2}, "`n`"),
        ("chat/completions", {"messages": 3}, "`messages` must be a list"),
        ("chat/completions", {"messages": HELLO, "temperature": "hot"}, "hot"),
        ("chat/completions", {}, "no message"),
        ("chat/completions", {"messages": HELLO, "model": None}, "`model` is missing"),
        ("responses", {"input": "x", "previous_response_id": "r"}, "previous_response_id"),
        ("responses", {"input": "x", "tools": [{"type": "web_search"}]}, "web_search"),
        ("messages", user({"type": "tool_result"}), "`tool_use_id` is missing"),
        ("embeddings", {"input": "x"}, "cannot give embeddings"),
        ("embeddings", {"input": [{}]}, "`input` is not valid"),
    ],
)
def test_what_cannot_be_carried_is_refused_by_name(front, vendors, path, body, named):
    vendor = vendors["anthropic" if path == "embeddings" else "gemini"]
    before = len(vendor.requests)
    status, text = post(front, f"/v1/{path}", {"model": vendor.model} | body)
    assert (status, len(vendor.requests)) == (400, before)
    assert named in json.loads(text)["error"]["message"]


@pytest.mark.parametrize("driver", ["openai-chat", "anthropic"])
def test_errors_have_the_sdks_classes_and_no_key(sdk, vendors, driver):
    vendor = vendors[driver]
    vendor.script += [error(429, "slow down"), error(400, vendor.dialect.overflow)] * 2
    vendor.script.append(error(401, f"bad key {KEY}"))
    given = {"model": vendor.model, "messages": HELLO, "max_tokens": 9, "stream": True}
    for module, create, overflow in (
        (openai, sdk.chat.completions.create, "maximum context|prompt is too long"),
        (anthropic, sdk.claude.messages.create, "prompt is too long"),
    ):
        with pytest.raises(module.RateLimitError, match="slow down"):
            create(**given)
        with pytest.raises(module.BadRequestError, match=overflow) as caught:
            create(**given)
        assert module is anthropic or caught.value.code == "context_length_exceeded"
        with pytest.raises(module.NotFoundError, match="there is no model"):
            create(**given | {"model": "no/such"})
    with pytest.raises(openai.PermissionDeniedError, match=r"bad key \[key\]"):
        sdk.chat.completions.create(**given)


@pytest.mark.parametrize("client", CLIENTS)
def test_a_stream_that_breaks_off_raises_in_the_sdk(sdk, vendors, client):
    vendor = vendors["openai-chat"]
    chunk = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    chunk["choices"] = [{"index": 0, "delta": {"role": "assistant", "content": "half"}}]
    vendor.script.append(Raw(200, sse(chunk, {"error": {"message": f"melted {KEY}"}})))
    with pytest.raises((openai.APIError, anthropic.APIError), match=r"melted \[key\]"):
        next(CLIENTS[client](sdk, vendor.model, True))


def test_fallbacks_and_daily_limits_apply(sdk, vendors):
    first, second = vendors["anthropic"], vendors["openai-chat"]
    (first.controls / "fallback").write_text(f"{second.model}\n")
    opening = {"type": "message_start", "message": {"content": [], "usage": {}}}
    busy = {"type": "error", "error": {"type": "overloaded_error", "message": "busy"}}
    first.script.append(Raw(200, sse(opening, busy, named=True)))
    assert next(messages(sdk, first.model, True))[0] == "openai-chat answers"
    (first.controls / "fallback").write_text("\n")
    (first.controls / "limits").write_text("tokens=1\n")
    with pytest.raises(anthropic.RateLimitError, match="daily limit") as caught:
        next(messages(sdk, first.model, True))
    (first.controls / "limits").write_text("\n")
    assert caught.value.response.headers["x-should-retry"] == "false"


@pytest.mark.parametrize("path", ["chat/completions", "messages"])
@pytest.mark.parametrize("streams", [True, False])
def test_a_client_that_leaves_cancels_the_call(ctx, front, vendors, path, streams):
    vendor = vendors["openai-chat"]
    vendor.hung_up.clear()
    vendor.script.append(Say("the start", hold=threading.Event()))
    before = len(usage_records(ctx))
    with closing(http.client.HTTPConnection("127.0.0.1", front.port)) as connection:
        body = json.dumps({"model": vendor.model, "messages": HELLO, "stream": streams})
        connection.request("POST", f"/v1/{path}", body, {"x-api-key": front.token})
        wait_for(lambda: not vendor.script)
    assert vendor.hung_up.wait(30)
    assert wait_for(lambda: usage_records(ctx)[before:])[0]["status"] == "cancelled"


def test_embeddings_models_and_token_counts(sdk, vendors):
    vendor = vendors["openai-chat"]
    answer = {"data": [{"embedding": [0.5, -2]}], "usage": {"prompt_tokens": 4}}
    for given in ("text", [1, 2, 3]):
        vendor.script.append(as_json(answer))
        reply = sdk.embeddings.create(model=vendor.model, input=given, dimensions=2)
        assert (reply.data[0].embedding, reply.usage.prompt_tokens) == ([0.5, -2], 4)
        assert vendor.requests[-1] == {"model": "m", "input": given, "dimensions": 2}
    for models in (sdk.models, sdk.claude.models):
        assert {"main", "debug/echo", vendor.model} <= {model.id for model in models.list()}
        assert models.retrieve(vendor.model).id == vendor.model
    count = sdk.claude.messages.count_tokens
    vendors["anthropic"].script.append(as_json({"input_tokens": 1234}))
    assert count(model=vendors["anthropic"].model, messages=HELLO).input_tokens == 1234
    assert vendors["anthropic"].heard[-1][0] == "/v1/messages/count_tokens"
    assert 0 < count(model=vendor.model, messages=HELLO).input_tokens < 10


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"host": "localhost:1"}, 200),
        ({"authorization": ""}, 401),
        ({"authorization": "Bearer wröng"}, 401),
        ({"host": "rebound.example"}, 403),
        ({"host": "localhost.example:80"}, 403),
        ({"origin": "https://page.example"}, 403),
        ({"origin": "null"}, 403),
        ({"content-length": str(1 << 30)}, 413),
        ({"content-encoding": "gzip"}, 415),
        ({"x-long": "x" * 400_000}, 431),
    ],
)
def test_the_caller_is_checked_and_bounded(front, headers, status):
    body = {"model": "debug/echo", "messages": HELLO}
    assert post(front, "/v1/chat/completions", body, **headers)[0] == status


def test_bad_requests_get_an_error_and_leave_it_serving(front):
    assert post(front, "/v1/files", {})[0] == 404
    assert post(front, "/v1/models", {})[0] == 405
    assert post(front, "/v1/messages", b"{")[0] == 400
    assert post(front, "/v1/messages", b"[" * 9999)[0] == 413
    with socket.create_connection(("127.0.0.1", front.port)) as raw:
        raw.sendall(b"\x16\x03\x01 not HTTP\r\n\r\n")
        assert raw.recv(99).startswith(b"HTTP/1.1 400")


def test_the_token_can_be_kept_and_a_busy_port_is_explained(ctx, front):
    told = ctx.fails(1, f"ctx serve --port {front.port} --token-file token")
    assert "in use" in told and "--port" in told
    with ctx.popen("exec ctx serve --token-file token") as process:
        line = process.stdout.readline()
        process.terminate()
    assert line.endswith(f" token={ctx.ok('cat token')}") and line.startswith("url=http://127.")
    assert ctx.ok("stat -c %a token") == "600\n"


def test_half_of_a_surrogate_pair_is_replaced(front):
    text = "cut \ud83d, whole \U0001f600, quoted \\ud83d, \ude00"
    status, answer = post(front, "/v1/responses", {"model": "debug/echo", "input": text})
    assert status == 200, answer
    echoed = json.loads(answer)["output"][0]["content"][0]["text"]
    assert echoed == "cut \ufffd, whole \U0001f600, quoted \\ud83d, \ufffd"


def test_a_call_while_the_instance_is_down_says_so(fresh):
    with fresh.popen("exec ctx serve --json") as process:
        try:
            first = json.loads(process.stdout.readline())
            fresh.ok("ctx down")
            front = SimpleNamespace(**first, port=int(first["url"].rpartition(":")[2]))
            status, answer = post(front, "/v1/responses", {"model": "main", "input": "hi"})
        finally:
            process.terminate()
    assert status == 503 and "ctx up" in answer


def test_a_token_file_that_others_can_open_is_refused(ctx):
    script = "echo ctx-0123456789abcdef > loose; chmod 644 loose; ctx serve --token-file loose"
    assert "chmod 600" in ctx.fails(13, script, cwd=ctx.folder())
