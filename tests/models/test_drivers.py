import json
from pathlib import Path

import pytest

from cortexfs.abi.errors import CtxError
from cortexfs.abi.messages import Function, Message, Request
from cortexfs.models.drivers.message_conversion import ToolNames
from harness.dialects import CACHED, DIALECTS, Thought, signature, sse
from harness.drivers import ASK, PICTURE, REQUESTS, SCHEMA, TOOLS, calls_of, decoded, encoded
from harness.provider import Say

CALLS = [("fs_read", {"n": 1, "é": "☃"}), ("tsh", {})]
SIGNING = ["openai-responses", "anthropic", "gemini"]
each_driver = pytest.mark.parametrize("driver", DIALECTS)


def after(reply):
    results = [Message("tool", "ok", tool_call_id=call.id) for call in reply.message.tool_calls]
    return Request([*ASK.messages, reply.message, *results, Message("user", "more")], tools=TOOLS)


@each_driver
@pytest.mark.parametrize("name", REQUESTS)
def test_the_vendor_accepts_the_request(driver, name):
    body = encoded(driver, REQUESTS[name])
    DIALECTS[driver].check(body)
    text = json.dumps(body)
    assert "theirs" not in text
    assert text.count("iVBORw0KGgo=") == sum(
        m.images.count(PICTURE) for m in REQUESTS[name].messages
    )
    assert all(m.content.strip() in text for m in REQUESTS[name].messages)


@each_driver
def test_text_parallel_calls_and_usage_come_through(driver):
    reply, _ = decoded(driver, DIALECTS[driver].stream(Say("naïve 🙂\u2028 text\n", CALLS)))
    assert (reply.message.content, reply.stop) == ("naïve 🙂\u2028 text\n", "end")
    assert calls_of(reply) == [("fs.read", CALLS[0][1]), ("tsh", {})]
    assert len({call.id for call in reply.message.tool_calls}) == 2
    assert (reply.usage.input_tokens, reply.usage.output_tokens) == (11, 7)
    assert reply.usage.cached_tokens == (None if driver == "openai-chat" else CACHED)


@pytest.mark.parametrize("driver", SIGNING)
@pytest.mark.parametrize("calls", [CALLS, []])
def test_reasoning_goes_back_to_its_own_model_and_to_no_other(driver, calls):
    reply, thought = decoded(driver, DIALECTS[driver].stream(Thought("so then", calls)))
    assert (thought, reply.message.content) == ("let me think", "so then")
    for number, call in enumerate(reply.message.tool_calls):
        call.id = f"renamed{number}"  # As the runtime may.
    for other in DIALECTS:
        body = encoded(other, after(reply))
        DIALECTS[other].check(body)
        assert json.dumps(body).count(signature(driver)) == (other == driver)
        assert json.dumps(body).count("so then") == 1
    for changed in ({"ref": "lab/other"}, {"model": "m2"}):
        assert signature(driver) not in json.dumps(encoded(driver, after(reply), **changed))


@each_driver
def test_a_stream_cut_at_any_byte_before_its_end_is_a_failure(driver):
    stream = DIALECTS[driver].stream(Say("a", CALLS[1:]))
    marks = (b'"tool_calls"}', b"response.completed", b"stop_reason", b"finishReason")
    for size in range(0, max(map(stream.find, marks)), 29):
        with pytest.raises(CtxError):
            decoded(driver, stream[:size])


@each_driver
@pytest.mark.parametrize(("finish", "stop"), [("length", "length"), ("content_filter", "refusal")])
def test_an_unfinished_answer_is_no_success(driver, finish, stop):
    reply, _ = decoded(driver, DIALECTS[driver].stream(Say("a", CALLS, finish)))
    assert reply.stop == stop and reply.incomplete_error()


@pytest.mark.parametrize(
    ("driver", "reason"),
    [
        ("anthropic", "schema_enforcement_failed"),
        ("gemini", "MALFORMED_FUNCTION_CALL"),
        ("openai-responses", "steered"),
    ],
)
def test_calls_after_an_abnormal_stop_are_not_to_be_run(driver, reason):
    reply, _ = decoded(driver, DIALECTS[driver].stream(Say("", CALLS, reason)))
    assert reason in reply.incomplete_error().cause


def test_a_prompt_that_google_blocks_says_why():
    reply, _ = decoded("gemini", sse({"promptFeedback": {"blockReason": "OTHER"}}))
    assert reply.stop == "refusal" and "OTHER" in reply.incomplete_error().cause


def test_googles_own_call_ids_are_echoed():
    part = {"functionCall": {"id": "g1", "name": "tsh"}, "thoughtSignature": signature("gemini")}
    stream = sse({"candidates": [{"content": {"parts": [part]}, "finishReason": "STOP"}]})
    turns = encoded("gemini", after(decoded("gemini", stream)[0]))["contents"]
    assert turns[1]["parts"] == [part] and turns[2]["parts"][0]["functionResponse"]["id"] == "g1"


def test_the_phase_of_a_response_is_kept():
    item = {"type": "message", "id": "m", "phase": "commentary", "content": [{"text": "hm"}]}
    reply, _ = decoded("openai-responses", json.dumps({"output": [item]}).encode())
    assert encoded("openai-responses", after(reply))["input"][1]["phase"] == "commentary"


@pytest.mark.parametrize("driver", ["openai-chat", "openai-responses", "anthropic"])
def test_what_llama_cpp_really_sent_is_read(driver):
    reply, _ = decoded(driver, (Path(__file__).parent / f"llamacpp/{driver}.sse").read_bytes())
    assert calls_of(reply) == [("read", {"path": "/workspace/a.txt"})]
    assert (reply.usage.input_tokens, reply.usage.output_tokens) == (180, 33)


@pytest.mark.parametrize("driver", ["openai-chat", "openai-responses", "anthropic"])
def test_broken_arguments_stay_text(driver):
    reply, _ = decoded(driver, DIALECTS[driver].stream(Say("", [("tsh", '{"path":"a')])))
    assert calls_of(reply) == [("tsh", '{"path":"a')]
    DIALECTS[driver].check(encoded(driver, after(reply)))


def test_a_cache_is_asked_for_where_a_prefix_will_recur():
    assert "cache_control" in encoded("anthropic", ASK)
    assert "cache_control" not in encoded("anthropic", ASK, cache="off")
    assert "cache_control" not in encoded("anthropic", REQUESTS["plain"])
    assert "cache_control" in encoded("openai-chat", ASK, model="anthropic/claude-x", cache="on")
    assert "cache_control" not in encoded("openai-chat", ASK, cache="on")


def test_anthropic_gets_closed_objects_in_a_schema():
    schema = {"type": "object", "properties": {"properties": {"type": "array", "items": SCHEMA}}}
    sent = encoded("anthropic", Request(ASK.messages, schema=schema))["output_config"]["format"]
    assert json.dumps(sent).count('"additionalProperties": false') == 2
    assert list(sent["schema"]["properties"]) == ["properties"]


def test_tool_names_that_would_collide_map_both_ways():
    ours = ["a.b", "a_b", "a+b", "1st", "x" * 64 + ".y"]
    names = ToolNames(Function(name, "", {}) for name in ours)
    assert [names.internal(names.external(name)) for name in ours] == ours
    assert names.external("a_b") == "a_b"
