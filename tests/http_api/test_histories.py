"""Nothing that a client keeps in its history ends the conversation, and errors arrive whole."""

import base64
import collections.abc
import json
import types
from contextlib import ExitStack
from typing import Annotated, Literal, Required, Union, get_args, get_origin

import httpx
import pytest
from anthropic.types.beta import BetaContentBlockParam, BetaToolUnionParam
from anthropic.types.beta.beta_tool_result_block_param import Content
from openai.types import chat, responses
from typing_extensions import get_type_hints, is_typeddict

from cortexfs.http_api import provider_network
from harness.dialects import DIALECTS, sse
from harness.open_vendor import OpenVendor
from harness.provider import Raw, Say, error
from harness.vendor import pdf_with

PATHS = {"anthropic": "messages", "openai-responses": "responses"}
PATHS["openai-chat"] = "chat/completions"
PAIRS = [(client, driver) for client in PATHS for driver in DIALECTS if client != driver]
PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n picture").decode()
HELLO = {"role": "user", "content": "hello"}


@pytest.fixture(scope="module")
def vendors(ctx):
    with ExitStack() as stack:
        yield {name: stack.enter_context(OpenVendor(name)).add_to(ctx) for name in DIALECTS}


@pytest.fixture(scope="module")
def post(front):
    def post(client, vendor, history, **fields):
        key = "input" if client == "openai-responses" else "messages"
        body = {"model": vendor.model, key: history} | fields
        return http.post(f"{front.url}/v1/{PATHS[client]}", json=body)

    with httpx.Client(headers={"x-api-key": front.token}, trust_env=False, timeout=60) as http:
        yield post


def example(kind):
    """Return the least value of one of the SDKs' types."""
    origin, inner = get_origin(kind), get_args(kind)
    if is_typeddict(kind):
        hints = get_type_hints(kind, include_extras=True)
        wanted = (key for key in hints if key == "type" or get_origin(hints[key]) is Required)
        return {key: example(hints[key]) for key in wanted}
    if origin is Literal:
        return inner[0]
    if origin in (Required, Annotated, Union, types.UnionType):
        return example(inner[0])
    if origin in (list, collections.abc.Iterable):
        return [example(inner[0])]
    return {str: "word", int: 1, float: 1.0, bool: True}.get(kind, {})


def examples(union):
    return [example(kind) for kind in get_args(union) if is_typeddict(kind)]


def everything(client):
    """Return a history with each kind of content that the client's SDK knows, and each tool."""
    unknown = {"type": "later_kind", "note": "from the future"}
    if client == "openai-responses":
        items = examples(responses.ResponseInputItemParam)
        items = [item for item in items if item["type"] != "compaction_trigger"]
        parts = examples(responses.ResponseInputContentParam)
        history = [*items, unknown, {"role": "user", "content": parts}]
        return history, examples(responses.ToolParam)
    if client == "openai-chat":
        calls = examples(chat.ChatCompletionMessageToolCallUnionParam)
        parts = [*examples(chat.ChatCompletionContentPartParam), unknown]
        history = [*examples(chat.ChatCompletionMessageParam), {"role": "user", "content": parts}]
        history.append({"role": "assistant", "tool_calls": calls})
        return history, examples(chat.ChatCompletionToolUnionParam)
    result = {"type": "tool_result", "tool_use_id": "word", "content": examples(Content)}
    blocks = [*examples(BetaContentBlockParam), result, unknown]
    history = [
        {"role": "assistant" if block["type"].endswith("tool_use") else "user", "content": [block]}
        for block in blocks
    ]
    return history, examples(BetaToolUnionParam)


@pytest.mark.parametrize(("client", "driver"), PAIRS)
def test_each_kind_of_content_and_tool_is_carried_or_becomes_text(post, vendors, client, driver):
    vendor, (history, tools) = vendors[driver], everything(client)
    answer = post(client, vendor, [HELLO, *history, HELLO], tools=tools)
    assert answer.status_code == 200, answer.text
    vendor.dialect.check(vendor.requests[-1])
    sent = json.dumps(vendor.requests[-1])
    assert "from the future" in sent
    assert client == "openai-chat" or "not available with this model" in sent


def with_file(client, data, kind="application/pdf"):
    url = f"data:{kind};base64,{data}"
    if client == "anthropic":
        source = {"type": "base64", "media_type": kind, "data": data}
        part = {"type": "document" if "pdf" in kind else "image", "source": source}
    elif client == "openai-responses":
        part = {"type": "input_file", "file_data": url}
    else:
        part = {"type": "file", "file": {"file_data": url}}
    return [{"role": "user", "content": [part]}]


@pytest.mark.parametrize(("client", "driver"), PAIRS)
def test_a_pdf_is_carried_or_its_text(post, vendors, client, driver):
    vendor, data = vendors[driver], base64.b64encode(pdf_with("the airship")).decode()
    assert post(client, vendor, with_file(client, data)).status_code == 200
    assert ("the airship" if driver == "openai-chat" else data) in json.dumps(vendor.requests[-1])


def test_a_pdf_without_text_becomes_a_note(post, vendors):
    vendor, data = vendors["openai-chat"], base64.b64encode(pdf_with("")).decode()
    assert post("anthropic", vendor, with_file("anthropic", data)).status_code == 200
    assert "may be a scan" in json.dumps(vendor.requests[-1])


@pytest.mark.parametrize(
    ("driver", "kind", "why", "wanted"),
    [
        ("anthropic", "application/pdf", "unknown variant `document`", "the airship"),
        ("anthropic", "image/png", "this model takes no image", "An image is left out"),
        ("openai-chat", "image/png", "content must be a string", "An image is left out"),
    ],
)
def test_a_file_that_the_provider_refuses_becomes_text(post, vendors, driver, kind, why, wanted):
    data = base64.b64encode(pdf_with("the airship")).decode() if "pdf" in kind else PNG
    (vendor := vendors[driver]).script.append(error(400, why))
    answer = post("anthropic", vendor, with_file("anthropic", data, kind))
    assert answer.json()["content"] == [{"type": "text", "text": f"{driver} answers"}]
    sent = json.dumps(vendor.requests[-1])
    assert wanted in sent and data not in sent


def test_without_a_network_an_earlier_address_becomes_text():
    image = {"type": "input_image", "image_url": "https://images.example/a.png"}
    body = {"input": [{"role": "user", "content": [image]}, HELLO]}
    provider_network.remove(body)
    assert "images.example" not in json.dumps(body) and "no network" in json.dumps(body)


@pytest.mark.parametrize(
    ("tool", "field", "arguments"),
    [
        ({"type": "tool_search", "execution": "client"}, "arguments", {"query": "tea"}),
        ({"type": "shell"}, "action", {"commands": ["ls"]}),
        ({"type": "apply_patch"}, "operation", {"type": "delete_file", "path": "a"}),
    ],
)
def test_a_tool_that_the_api_defines_works_elsewhere(post, vendors, tool, field, arguments):
    (vendor := vendors["anthropic"]).script.append(Say(calls=[(tool["type"], arguments)]))
    (call,) = post("openai-responses", vendor, [HELLO], tools=[tool]).json()["output"]
    assert (call["type"], call[field]) == (f"{tool['type']}_call", arguments)
    post("openai-responses", vendor, [HELLO, call], tools=[tool])
    assert vendor.requests[-1]["messages"][1]["content"][0]["input"] == arguments


@pytest.mark.parametrize("client", PATHS)
@pytest.mark.parametrize("driver", ["anthropic", "openai-chat"])
def test_a_wait_that_the_provider_asks_for_reaches_the_client(post, vendors, client, driver):
    body = {"error": {"type": "tokens", "code": "rate_limit_exceeded", "message": "slow"}}
    if driver == "anthropic":
        body = {"type": "error", "error": {"type": "rate_limit_error", "message": "slow"}}
    vendors[driver].script.append(Raw(429, json.dumps(body).encode(), {"retry-after": "20"}))
    answer = post(client, vendors[driver], [HELLO], stream=True)
    assert (answer.status_code, answer.headers["retry-after"]) == (429, "20")
    is_same_vendor = (client == "anthropic") == (driver == "anthropic")
    kind = body["error"]["type"] if is_same_vendor else "rate_limit_error"
    assert answer.json()["error"]["type"] == kind


def test_an_error_inside_a_stream_keeps_its_type(post, vendors):
    start = {"type": "content_block_start", "content_block": {"type": "text", "text": "half"}}
    busy = {"type": "error", "error": {"type": "overloaded_error", "message": "busy"}}
    vendors["anthropic"].script.append(Raw(200, sse(start, busy, named=True)))
    answer = post("anthropic", vendors["anthropic"], [HELLO], stream=True)
    assert '"type":"overloaded_error"' in answer.text


def test_a_history_that_the_provider_shortens_may_exceed_the_window(post, vendors):
    vendor, history = vendors["anthropic"], [{"role": "user", "content": "word " * 5000}]
    (vendor.controls / "window").write_text("2000\n")
    plain = post("anthropic", vendor, history)
    managed = post("anthropic", vendor, history, context_management={"edits": []})
    (vendor.controls / "window").write_text("\n")
    assert (plain.status_code, managed.status_code) == (400, 200)
