"""The vendors' own SDKs judge our requests, and read the streams that our drivers are tested on."""

import functools
import json
import types
import typing
from collections.abc import Iterable

import anthropic
import openai
import pytest
import typing_extensions
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from google import genai
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

from cortexfs.abi.messages import Message, Request
from harness.dialects import DIALECTS, Thought
from harness.drivers import ASK, REQUESTS, TOOLS, decoded, encoded
from harness.provider import Raw
from harness.vendor import Vendor

SAY = Thought("naïve 🙂 text", [("tsh", {"n": 1, "é": ["☃"]}), ("other", {})])


@functools.cache
def fields_of(kind):
    hints = typing_extensions.get_type_hints(kind, include_extras=True)
    required = {k for k, hint in hints.items() if typing.get_origin(hint) is typing.Required}
    return typing_extensions.get_type_hints(kind), required


def fits(value, kind):
    """Strictly: pydantic would let unknown keys by, and never look inside an Iterable."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        return any(fits(value, item) for item in arguments)
    if origin is typing.Literal:
        return value in arguments
    if typing_extensions.is_typeddict(kind):
        fields, required = fields_of(kind)
        keys_fit = isinstance(value, dict) and required <= set(value) <= set(fields)
        return keys_fit and all(fits(value[key], fields[key]) for key in value)
    if origin is dict:
        return isinstance(value, dict)
    if origin and issubclass(origin, Iterable):
        return isinstance(value, list) and all(fits(item, arguments[0]) for item in value)
    return isinstance(kind, type) and isinstance(value, int | float if kind is float else kind)


def google_accepts(body):
    shapes = {
        "contents": genai.types.Content,
        "systemInstruction": genai.types.Content,
        "tools": genai.types.Tool,
        "generationConfig": genai.types.GenerateContentConfig,
    }
    try:
        for key, value in body.items():
            for item in value if isinstance(value, list) else [value]:
                shapes[key].model_validate_json(json.dumps(item))
    except (KeyError, ValueError):
        return False
    return True


ACCEPTS = {
    "openai-chat": lambda body: fits(body, CompletionCreateParamsStreaming),
    "openai-responses": lambda body: fits(body, ResponseCreateParamsStreaming),
    "anthropic": lambda body: fits(body, MessageCreateParamsStreaming),
    "gemini": google_accepts,
}


@pytest.mark.parametrize("driver", DIALECTS)
def test_our_requests_fit_the_sdks_types(driver):
    message = decoded(driver, DIALECTS[driver].stream(SAY))[0].message
    results = [Message("tool", "ok", tool_call_id=call.id) for call in message.tool_calls]
    replay = Request([*ASK.messages, message, *results], tools=TOOLS)
    for request in (*REQUESTS.values(), replay):
        body = encoded(driver, request)
        assert ACCEPTS[driver](body), body
    turns = next(body[key] for key in ("messages", "input", "contents") if key in body)
    turns[-1]["unknown"] = 1
    assert not ACCEPTS[driver](body)


def read_chat(url):
    with (
        openai.OpenAI(base_url=url, api_key="k") as client,
        client.chat.completions.stream(model="m", messages=[{"role": "user", "content": "x"}]) as s,
    ):
        reply = s.get_final_completion()
    message = reply.choices[0].message
    calls = [(c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls]
    return message.content, calls, reply.usage.prompt_tokens, reply.usage.completion_tokens


def read_responses(url):
    with (
        openai.OpenAI(base_url=url, api_key="k") as client,
        client.responses.stream(
            model="m", input=[{"role": "user", "content": "x"}], store=False
        ) as s,
    ):
        text = "".join(event.delta for event in s if event.type == "response.output_text.delta")
        reply = s.get_final_response()
    calls = [(c.name, json.loads(c.arguments)) for c in reply.output if c.type == "function_call"]
    return text, calls, reply.usage.input_tokens, reply.usage.output_tokens


def read_anthropic(url):
    messages = encoded("anthropic", ASK)["messages"]
    with (
        anthropic.Anthropic(base_url=url.removesuffix("/v1"), api_key="k") as client,
        client.messages.stream(model="m", max_tokens=9, messages=messages) as stream,
    ):
        reply = stream.get_final_message()
    text = "".join(block.text for block in reply.content if block.type == "text")
    calls = [(block.name, block.input) for block in reply.content if block.type == "tool_use"]
    usage = reply.usage
    return text, calls, usage.input_tokens + usage.cache_read_input_tokens, usage.output_tokens


def read_gemini(url):
    options = {"base_url": url.removesuffix("/v1"), "api_version": "v1"}
    with genai.Client(api_key="k", vertexai=False, http_options=options) as client:
        chunks = list(client.models.generate_content_stream(model="m", contents="x"))
    parts = [part for chunk in chunks for part in chunk.parts]
    text = "".join(part.text for part in parts if part.text and not part.thought)
    calls = [(p.function_call.name, p.function_call.args) for p in parts if p.function_call]
    usage = chunks[-1].usage_metadata
    made = usage.candidates_token_count + usage.thoughts_token_count
    return text, calls, usage.prompt_token_count, made


@pytest.mark.parametrize(
    ("driver", "read"),
    list(zip(DIALECTS, (read_chat, read_responses, read_anthropic, read_gemini), strict=True)),
)
def test_the_sdk_reads_a_stream_as_we_do(driver, read, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    stream = DIALECTS[driver].stream(SAY)
    ours, _ = decoded(driver, stream)
    with Vendor(driver) as server:
        server.script.append(Raw(200, stream, {"content-type": "text/event-stream"}))
        theirs = read(server.url)
    calls = [(call.name, call.arguments) for call in ours.message.tool_calls]
    usage = ours.usage
    assert theirs == (ours.message.content, calls, usage.input_tokens, usage.output_tokens)
    assert theirs == (SAY.text, SAY.calls, 11, 7)
