"""The server side of each API format: which requests it rejects, and how it streams a reply."""

import base64
import json
import re
from dataclasses import dataclass

from harness import provider as chat
from harness.instance import unique
from harness.model_rules import check_anthropic_schema

_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
CACHED = 3


@dataclass
class Thought(chat.Say):
    """A reply that the model reasons about first."""

    thought: str = "let me think"


def signature(dialect):
    return base64.b64encode(f"signed by {dialect}".encode()).decode()


def sse(*events, named=False):
    frames = (f"event: {e['type']}\n" * named if named else "" for e in events)
    texts = (e if isinstance(e, str) else json.dumps(e, ensure_ascii=False) for e in events)
    return "".join(f"{a}data: {b}\n\n" for a, b in zip(frames, texts, strict=True)).encode()


def _words(text):
    return re.findall(r"\s*\S+|\s+", text)


def _halves(arguments):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return text[:5], text[5:]


class Chat:
    name, path, key_header = "openai-chat", "/v1/chat/completions", "authorization"
    overflow = "This model's maximum context length is 8192 tokens. However, you requested 9000."

    @staticmethod
    def check(body, *extra):
        chat.check_request(body, extra)
        for message in body["messages"]:
            assert message["role"] == "user" or not isinstance(message["content"], list)
            assert all(len(call["id"]) <= 40 for call in message.get("tool_calls", ()))

    @staticmethod
    def stream(say):
        return b"".join(chat._stream(say))


class Responses:
    name, path, key_header = "openai-responses", "/v1/responses", "authorization"
    overflow = "Your input exceeds the context window of this model."

    @staticmethod
    def check(body):
        assert body["store"] is False and body["stream"] is True and body["input"]
        assert not {"seed", "stop"} & set(body)
        assert body.get("max_output_tokens", 16) >= 16
        assert all(_NAME.fullmatch(tool["name"]) for tool in body.get("tools", ()))
        waiting, reasoned = [], False
        for item in body["input"]:
            kind = item.get("type", "message")
            if kind == "reasoning":
                assert item["encrypted_content"] == signature("openai-responses")
                reasoned = True
            elif kind == "function_call":
                assert _NAME.fullmatch(item["name"]) and len(item["call_id"]) <= 64
                assert reasoned or "id" not in item, "an item without its reasoning"
                waiting.append(item["call_id"])
            elif kind == "function_call_output":
                waiting.remove(item["call_id"])
            else:
                assert not waiting or item["role"] == "assistant", f"no output for {waiting}"
        assert not waiting, f"no output for {waiting}"

    @staticmethod
    def stream(say):
        response = {"id": "resp_1", "object": "response", "created_at": 1, "model": "m"}
        events, output = [("created", {"response": response | {"output": []}})], []

        def item(first, last, *between):
            place = {"output_index": len(output), "item_id": first["id"]}
            events.append(("output_item.added", place | {"item": first}))
            events.extend((kind, place | fields) for kind, fields in between)
            output.append(first | last)
            events.append(("output_item.done", place | {"item": output[-1]}))

        if thought := getattr(say, "thought", ""):
            first = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "part"}
            last = {"summary": [{"type": "summary_text", "text": thought}]}
            last["encrypted_content"] = signature("openai-responses")
            item(first, last, ("reasoning_summary_text.delta", {"delta": thought}))
        if say.text:
            part, at = {"type": "output_text", "text": "", "annotations": []}, {"content_index": 0}
            item(
                {"type": "message", "id": unique("msg_"), "role": "assistant", "content": []},
                {"status": "completed", "content": [part | {"text": say.text}]},
                ("content_part.added", at | {"part": part}),
                *(
                    ("output_text.delta", at | {"delta": w, "logprobs": []})
                    for w in _words(say.text)
                ),
            )
        for name, arguments in say.calls:
            ids = {"id": unique("fc_"), "call_id": unique("call_")}
            if isinstance(name, dict):  # It is the item itself, of any kind of call.
                item(ids | name, {"status": "completed"})
                continue
            item(
                {"type": "function_call", "name": name, "arguments": ""} | ids,
                {"arguments": "".join(_halves(arguments))},
                *(("function_call_arguments.delta", {"delta": h}) for h in _halves(arguments)),
            )
        status = "incomplete" if say.finish else "completed"
        response |= {"status": status, "output": output}
        if say.finish:
            reason = {"length": "max_output_tokens"}.get(say.finish, say.finish)
            response["incomplete_details"] = {"reason": reason}
        if say.usage:
            response["usage"] = {
                "input_tokens": say.usage[0],
                "output_tokens": say.usage[1],
                "input_tokens_details": {"cached_tokens": CACHED},
            }
        events.append((status, {"response": response}))
        numbered = (
            {"type": f"response.{kind}", "sequence_number": number} | fields
            for number, (kind, fields) in enumerate(events)
        )
        return sse(*numbered, named=True)


class Anthropic:
    name, path, key_header = "anthropic", "/v1/messages", "x-api-key"
    overflow = "prompt is too long: 210000 tokens > 200000 maximum"

    @staticmethod
    def check(body):
        assert body["max_tokens"] > 0 and body["stream"] is True
        assert all(_NAME.fullmatch(tool["name"]) for tool in body.get("tools", ()))
        assert "seed" not in body
        if form := body.get("output_config", {}).get("format"):
            check_anthropic_schema(form["schema"])
        roles = [message["role"] for message in body["messages"]]
        assert roles == ["user", "assistant"] * (len(roles) // 2) + ["user"], roles
        waiting = []
        for message in body["messages"]:
            blocks = message["content"]
            assert blocks, "a message without content"
            results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
            assert results == waiting == [b.get("tool_use_id") for b in blocks[: len(waiting)]]
            waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
            assert all(map(_NAME.fullmatch, waiting))
            for block in blocks + [inner for top in blocks for inner in top.get("content", ())]:
                assert block.get("text", "x").strip(), "an empty text block"
                assert _NAME.fullmatch(block.get("name", "x"))
                assert isinstance(block.get("input", {}), dict)
                if block["type"] == "thinking":
                    assert block["signature"] == signature("anthropic") and block is blocks[0]

    @staticmethod
    def stream(say):
        blocks = []
        if thought := getattr(say, "thought", ""):
            deltas = [{"type": "thinking_delta", "thinking": word} for word in _words(thought)]
            deltas.append({"type": "signature_delta", "signature": signature("anthropic")})
            blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, deltas))
        if say.text:
            deltas = [{"type": "text_delta", "text": word} for word in _words(say.text)]
            blocks.append(({"type": "text", "text": ""}, deltas))
        for name, arguments in say.calls:
            pieces = _halves(arguments) if arguments else ("",)
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
            first = {"type": "tool_use", "id": unique("toolu_"), "name": name, "input": {}}
            blocks.append((first, deltas))
        read, made = say.usage
        usage = {"input_tokens": read - CACHED, "cache_read_input_tokens": CACHED}
        message = {"id": unique("msg_"), "type": "message", "role": "assistant", "model": "m"}
        message |= {"content": [], "usage": usage | {"output_tokens": 1}}
        events = [{"type": "message_start", "message": message}, {"type": "ping"}]
        for index, (first, deltas) in enumerate(blocks):
            events.append({"type": "content_block_start", "index": index, "content_block": first})
            events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
            events.append({"type": "content_block_stop", "index": index})
        reasons = {"length": "max_tokens", "content_filter": "refusal"}
        reason = reasons.get(say.finish, say.finish) or ("tool_use" if say.calls else "end_turn")
        last = {"delta": {"stop_reason": reason}, "usage": {"output_tokens": made}}
        return sse(*events, {"type": "message_delta"} | last, {"type": "message_stop"}, named=True)


class Gemini:
    name, key_header = "gemini", "x-goog-api-key"
    path = "/v1/models/{model}:streamGenerateContent?alt=sse"
    overflow = "The input token count (1200000) exceeds the maximum number of tokens allowed."

    @staticmethod
    def check(body):
        assert body["contents"][0]["role"] == body["contents"][-1]["role"] == "user"
        allowed = signature("gemini"), "skip_thought_signature_validator"
        waiting = []
        for turn in body["contents"]:
            parts = turn["parts"]
            assert turn["role"] in ("user", "model") and parts
            assert all(part.get("text", "x") or "thoughtSignature" in part for part in parts)
            results = [part["functionResponse"] for part in parts if "functionResponse" in part]
            assert [(result["name"], result.get("id")) for result in results] == waiting
            assert len(results) in (0, len(parts)), "results mixed with other parts"
            calls = [part for part in parts if "functionCall" in part]
            assert not calls or calls[0]["thoughtSignature"] in allowed
            waiting = [
                (part["functionCall"]["name"], part["functionCall"].get("id")) for part in calls
            ]

    @staticmethod
    def stream(say):
        thought = getattr(say, "thought", "")
        parts = [{"text": thought, "thought": True}] * bool(thought)
        parts += [{"text": word} for word in _words(say.text)]
        last = [{"functionCall": {"name": name, "args": given}} for name, given in say.calls]
        last = last or [{"text": ""}]
        if thought or say.calls:
            last[0]["thoughtSignature"] = signature("gemini")
        candidates = [{"content": {"role": "model", "parts": [part]}} for part in parts + last]
        reasons = {"": "STOP", "length": "MAX_TOKENS", "content_filter": "SAFETY"}
        candidates[-1]["finishReason"] = reasons.get(say.finish, say.finish)
        events = [{"candidates": [candidate]} for candidate in candidates]
        if say.usage:
            events[-1]["usageMetadata"] = {
                "promptTokenCount": say.usage[0],
                "cachedContentTokenCount": CACHED,
                "candidatesTokenCount": say.usage[1] - 2,
                "thoughtsTokenCount": 2,
            }
        return sse(*events).replace(b"\n", b"\r\n")


DIALECTS = {dialect.name: dialect for dialect in (Chat, Responses, Anthropic, Gemini)}
