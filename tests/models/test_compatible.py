"""The ways in which compatible servers bend the formats."""

import json

import pytest

from cortexfs.abi.errors import CtxError
from cortexfs.abi.messages import Message, Request
from cortexfs.host.proxies import proxy_for
from cortexfs.models import failures
from cortexfs.models.drivers import model_list
from harness.dialects import DIALECTS, sse
from harness.drivers import calls_of, decoded, encoded


def chunk(finish=None, **delta):
    return {"choices": [{"delta": delta, "finish_reason": finish}]}


def call(arguments, name=None, **fields):
    return chunk(tool_calls=[fields | {"function": {"name": name, "arguments": arguments}}])


def chat(*events):
    return decoded("openai-chat", sse(*events, chunk("stop"), "[DONE]"))


HI = sse(chunk(content="h"), chunk("stop", content="i"), "[DONE]")
WHOLE = {"choices": [{"message": {"content": "hi"}, "finish_reason": "stop"}]}
SAYS_HI = {
    "CRLF": HI.replace(b"\n", b"\r\n"),
    "CR": HI.replace(b"\n", b"\r"),
    "a BOM": b"\xef\xbb\xbf" + HI,
    "no space": HI.replace(b"data: ", b"data:"),
    "no blank lines": HI.replace(b"\n\n", b"\n"),
    "no last newline": HI.rstrip(),
    "no [DONE]": HI.replace(b"data: [DONE]", b""),
    "no finish reason": sse(chunk(content="hi"), "[DONE]"),
    "comments and other fields": HI.replace(b"data:", b": PROCESSING\n\nid: 1\nx: y\ndata:"),
    "heartbeats": b"event: ping\ndata: 12:00\n\ndata:\n\ndata: {}\n\ndata: null\n\n" + HI,
    "data on several lines": HI.replace(b'"choices":', b'"choices":\ndata: '),
    "rubbish after the end": HI + b"data: bye\n\n",
    "an empty first chunk": sse({"choices": [], "error": None}, {"choices": None}) + HI,
    "not streamed": json.dumps(WHOLE, indent=2).encode(),
    "JSON lines": HI.replace(b"data: [DONE]", b"").replace(b"data: ", b""),
    "the message again": sse(chunk(content="hi"), WHOLE),
    "content in parts": sse(chunk("stop", content=[{"type": "text", "text": "hi"}])),
    "a completion's text": sse({"choices": [{"text": "hi", "finish_reason": "eos"}]}),
    "a second choice": sse({"choices": [{"index": 1, "delta": {"content": "x"}}]}) + HI,
}


@pytest.mark.parametrize("form", SAYS_HI)
def test_every_framing_gives_the_same_answer(form):
    reply, _ = decoded("openai-chat", SAYS_HI[form])
    assert (reply.message.content, reply.stop, reply.usage.input_tokens) == ("hi", "end", None)


X1, X2 = '{"x":1}', '{"x":2}'
TWO_CALLS = {
    "index always 0": [call(X1, "f", index=0, id="a"), call(X2, "f", index=0, id="b")],
    "no index": [call('{"x"', "f", id="a"), call(":1}"), call(X2, "f", id="b")],
    "no id": [call(X1, "f", index=0), call(X2, "f", index=1)],
    "neither": [call(X1, "f"), call(X2, "f")],
    "one id for both": [call(X1, "f", index=0, id="a"), call(X2, "f", index=1, id="a")],
    "interleaved": [
        call('{"x"', "f", index=1, id="a"),
        call('{"x"', "f", index=2, id="b"),
        call(":1}", index=1),
        call(":2}", "", index=2, id=""),
    ],
    "name and id repeated": [
        call('{"x"', "f", index=0, id="a"),
        call(":1}", "f", index=0, id="a"),
        call(X2, "f", index=1, id="b"),
    ],
    "a new id in each fragment": [
        call('{"x"', "f", index=0, id="a"),
        call(":1}", index=0, id="b"),
        call(X2, "f", index=1, id="c"),
    ],
    "the name last": [call(X1, index=0, id="a"), call("", "f", index=0), call(X2, "f", id="b")],
    "objects": [call({"x": 1}, "f", id=1), call({"x": 2}, "f", id=2)],
    "encoded twice": [call(json.dumps(X1), "f", id="a"), call(X2, "f", id="b")],
    "sent twice": [call(X1, "f", id="a"), call(X1, id="a"), call(X2, "f", id="b")],
    "cumulative": [call('{"x', "f", id="a"), call(X1, id="a"), call(X2, "f", id="b")],
    "an empty object first": [call("{}", "f", id="a"), call(X1), call(X2, "f", id="b")],
    "the old function_call": [
        chunk(function_call={"name": "f", "arguments": X1}),
        call(X2, "f", id="b"),
    ],
}


@pytest.mark.parametrize("form", TWO_CALLS)
def test_parallel_calls_stay_apart(form):
    reply, _ = chat(*TWO_CALLS[form])
    assert calls_of(reply) == [("f", {"x": 1}), ("f", {"x": 2})] and reply.stop == "end"
    assert len({call.id for call in reply.message.tool_calls}) == 2


@pytest.mark.parametrize(
    ("pieces", "arguments"),
    [
        (["", ""], {}),
        (["null"], {}),
        (['{"x":', '{"x":', "1}}"], {"x": {"x": 1}}),
        (['{"x":"a\nb"}'], {"x": "a\nb"}),
        ([X1, X2], X1 + X2),
        (["[1]"], "[1]"),
    ],
)
def test_arguments_are_fixed_only_where_their_meaning_is_clear(pieces, arguments):
    reply, _ = chat(call("", "f", id="a"), *map(call, pieces))
    assert calls_of(reply) == [("f", arguments)]


@pytest.mark.parametrize(
    "events",
    [
        [chunk(reasoning_content="why"), chunk(content="hi")],
        [chunk(reasoning="why", reasoning_content="why"), chunk(content="hi")],
        [chunk(reasoning="why", content="hi")],
        [chunk(content=[{"type": "thinking", "thinking": [{"text": "why"}]}, "hi"])],
        [chunk(content=letter) for letter in "<think>why</think>\n\nhi"],
        [chunk(content="\n<think>why</think>hi")],
    ],
)
def test_reasoning_is_kept_out_of_the_answer(events):
    reply, thought = chat(*events)
    assert (reply.message.content, thought) == ("hi", "why")


@pytest.mark.parametrize("text", ["<th", "<thing>", " a <think>b</think>", "\n"])
def test_text_that_only_resembles_reasoning_is_the_answer(text):
    assert chat(*(chunk(content=letter) for letter in text))[0].message.content == text


def test_a_character_split_between_events_is_joined():
    halves = [json.dumps(chunk(content=half)) for half in ("\ud83d", "\ude42", "\udc00")]
    assert chat(*halves)[0].message.content == "🙂\ufffd"


def test_a_routers_signed_state_is_replayed_whole():
    detail, extra = {"type": "reasoning.text", "index": 0}, {"google": {"thought_signature": "s"}}
    pieces = ({"text": "a"}, {"text": "b"}, {"signature": "sig"})
    events = [chunk(reasoning_details=[detail | piece]) for piece in pieces]
    reply, _ = chat(*events, call(X1, "f", id="a", extra_content=extra))
    sent = encoded("openai-chat", Request([Message("user", "hi"), reply.message]))["messages"][1]
    assert sent["reasoning_details"] == [detail | {"text": "ab", "signature": "sig"}]
    assert sent["tool_calls"][0]["extra_content"] == extra


COUNTS = {"prompt_tokens": 9, "completion_tokens": 4}


@pytest.mark.parametrize(
    "event",
    [
        {"usage": COUNTS | {"prompt_tokens_details": {"cached_tokens": 2}}},
        {"usage": COUNTS | {"prompt_cache_hit_tokens": 2, "prompt_tokens_details": None}},
        {"x_groq": {"usage": COUNTS | {"cached_tokens": 2}}},
        {"choices": [{"usage": {"input_tokens": "9", "output_tokens": 4.0, "cached_tokens": 2}}]},
    ],
)
def test_usage_is_found_wherever_it_is(event):
    usage = chat(event)[0].usage
    assert (usage.input_tokens, usage.output_tokens, usage.cached_tokens) == (9, 4, 2)


@pytest.mark.parametrize(
    ("driver", "reply"),
    [
        ("openai-responses", {"output": [{"type": "message", "content": [{"text": "hi"}]}]}),
        (
            "anthropic",
            {"type": "message", "content": [{"type": "text", "text": "hi"}], "stop_reason": "stop"},
        ),
        (
            "gemini",
            [{"candidates": [{"content": {"parts": [{"text": "hi"}]}, "finishReason": "STOP"}]}],
        ),
    ],
)
def test_a_reply_that_is_not_streamed_is_read(driver, reply):
    assert decoded(driver, json.dumps(reply, indent=1).encode())[0].message.content == "hi"


@pytest.mark.parametrize("driver", DIALECTS)
@pytest.mark.parametrize(
    ("stream", "code"),
    [
        (sse({"error": {"message": "boom"}}, "[DONE]"), "EIO"),
        (sse({"error": "boom", "choices": []}), "EIO"),
        (sse({"object": "error", "message": "boom", "code": 503}), "EAGAIN"),
        (
            sse({"type": "error", "error": {"type": "overloaded_error", "message": "boom"}}),
            "EAGAIN",
        ),
        (sse({"type": "error", "code": "context_length_exceeded", "message": "boom"}), "E2BIG"),
        (b"event: error\ndata: boom\n\n", "EIO"),
        (b'error: {"message": "boom"}\n\n', "EIO"),
        (sse({}) + json.dumps([{"error": {"message": "boom"}}], indent=1).encode(), "EIO"),
        (b"<html>\n<title>boom</title></html>", "EPROTO"),
    ],
)
def test_an_error_inside_a_good_response_is_one(driver, stream, code):
    with pytest.raises(CtxError, match="boom") as caught:
        decoded(driver, stream)
    assert caught.value.code == code


@pytest.mark.parametrize("event", ["[DONE]", "5", {"choices": 5}, chunk(content=5), "[" * 9999])
def test_nonsense_is_a_clear_failure(event):
    with pytest.raises(failures.ProviderFailure):
        decoded("openai-chat", sse(event))


@pytest.mark.parametrize(
    ("status", "message", "code", "retry"),
    [
        *((400, dialect.overflow, "E2BIG", False) for dialect in DIALECTS.values()),
        (500, "the request exceeds the available context size", "E2BIG", False),
        (400, "input length and `max_tokens` exceed context limit", "E2BIG", False),
        (400, "This model's maximum prompt length is 131072", "E2BIG", False),
        (400, "Input is too long for requested model.", "E2BIG", False),
        (422, "`inputs` tokens + `max_new_tokens` must be <= 4096", "E2BIG", False),
        (413, "", "E2BIG", False),
        (429, "Too many tokens, please wait", "EAGAIN", True),
        (429, "insufficient_quota", "EDQUOT", False),
        (400, "max_tokens is too large", "EIO", False),
        (404, "model 'x' not found", "ENOENT", False),
        *((status, "x", "EAGAIN", True) for status in (408, 409, 500, 529)),
    ],
)
def test_a_refusal_is_understood(status, message, code, retry):
    failure = failures.from_response(
        status, {}, json.dumps({"error": {"message": message}}).encode()
    )
    assert (failure.code, failure.retry) == (code, retry)


@pytest.mark.parametrize(
    ("headers", "body", "wait"),
    [
        ({"retry-after-ms": "250", "retry-after": "9"}, b"", 0.25),
        ({"retry-after": "1.5"}, b"", 1.5),
        ({"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}, b"", 0),
        ({}, b'{"error": {"details": [{"retryDelay": "45.8s"}]}}', 45.8),
    ],
)
def test_a_servers_hint_sets_the_wait(headers, body, wait):
    assert failures.from_response(429, headers, body).wait(0) == wait


def test_without_a_usable_hint_the_wait_doubles_to_a_bound():
    failure = failures.from_response(503, {"retry-after": "nan"}, b"")
    assert all(0.75 * s <= failure.wait(n) <= s for n, s in enumerate((0.5, 1, 2, 4, 8, 8)))
    assert not failures.from_response(429, {"retry-after": "3600"}, b"").retry
    assert not failures.from_response(500, {"x-should-retry": "false"}, b"").retry
    assert failures.from_response(400, {"x-should-retry": "true"}, b"").retry


def test_a_list_gives_windows_prices_and_what_cannot_chat():
    entries = [
        {"id": "a", "context_length": 8, "pricing": {"prompt": "0.000002", "completion": "0"}},
        {"id": "b", "max_model_len": 9, "pricing": {"prompt": "-1", "completion": "-1"}},
        {"id": "c", "architecture": {"output_modalities": ["image"]}, "meta": {"n_ctx": 7}},
        "text-embedding-3-small",
    ]
    assert [
        (model.window, model.price, model.chats) for model in model_list.parse_list(entries)[0]
    ] == [
        (8, {"input": 2, "output": 0}, True),
        (9, {}, True),
        (7, {}, False),
        (None, {}, False),
    ]
    assert model_list.parse_list({"data": None}) == ([], "")


@pytest.mark.parametrize(
    ("url", "proxy"),
    [
        ("https://a.example/v1", "http://secure:1"),
        ("http://a.example/v1", "http://any:2"),
        ("https://a.corp.example:8443/v1", ""),
        ("http://10.1.2.3:8000/v1", ""),
    ],
)
def test_the_proxy_is_chosen_as_curl_would(url, proxy):
    proxies = {"https": "secure:1", "all": "http://any:2", "no": ".corp.example, 10.0.0.0/8"}
    assert proxy_for(url, proxies) == proxy
