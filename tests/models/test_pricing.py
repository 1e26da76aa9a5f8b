"""Every charge that a reply reports is priced, or the cost is marked as a lower bound."""

import json

import pytest

from cortexfs.models import pricing
from cortexfs.models.drivers.registry import driver_named
from harness.drivers import ASK, target

PRICE = {"input": 4, "output": 20, "cached": 0.2, "cache_write": 5}
TOKENS = {"input_tokens": 1000, "output_tokens": 100}
PLAIN = 0.006
HOUR = {
    "cache_creation_input_tokens": 50_000,
    "cache_creation": {"ephemeral_1h_input_tokens": 30_000},
}
COMPACTION = {"type": "compaction", "input_tokens": 100_000, "output_tokens": 1000}
SEARCHES = {"server_tool_use": {"web_search_requests": 3, "web_fetch_requests": 1}}


def anthropic(**usage):
    return "anthropic", {"type": "message", "stop_reason": "end_turn", "usage": TOKENS | usage}


def chat(tier=None, **usage):
    choice = {"message": {"content": "x"}, "finish_reason": "stop"}
    return "openai-chat", {"choices": [choice], "service_tier": tier, "usage": TOKENS | usage}


def responses(*kinds):
    output = [{"type": kind} for kind in kinds]
    return "openai-responses", {
        "object": "response",
        "status": "completed",
        "output": output,
        "usage": TOKENS,
    }


def gemini(*queries):
    usage = {"promptTokenCount": 1000, "candidatesTokenCount": 100}
    candidate = {"finishReason": "STOP", "groundingMetadata": {"webSearchQueries": queries}}
    return "gemini", {"candidates": [candidate], "usageMetadata": usage}


@pytest.mark.parametrize(
    ("reply", "more_prices", "cost", "is_lower_bound"),
    [
        (anthropic(speed="standard", service_tier="standard"), {}, PLAIN, False),
        (anthropic(**HOUR), {}, PLAIN + 0.1 + 0.24, False),
        (anthropic(**HOUR), {"cache_write_hour": 10}, PLAIN + 0.1 + 0.3, False),
        (anthropic(speed="fast"), {}, 2 * PLAIN, True),
        (anthropic(speed="fast"), {"fast": 6}, 6 * PLAIN, False),
        (
            anthropic(iterations=[COMPACTION, {"type": "message", **TOKENS}]),
            {},
            PLAIN + 0.42,
            False,
        ),
        (anthropic(iterations=[{"type": "advisor_message", **TOKENS}]), {}, PLAIN, True),
        (anthropic(**SEARCHES), {"search": 10}, PLAIN + 0.03, False),
        (anthropic(**SEARCHES), {}, PLAIN, True),
        (anthropic(inference_geo="us"), {}, PLAIN, True),
        (chat("default", total_tokens=1100), {}, PLAIN, False),
        (
            chat(total_tokens=21_100, output_tokens_details={"reasoning_tokens": 20_000}),
            {},
            0.406,
            False,
        ),
        (chat("priority"), {}, PLAIN, True),
        (chat("flex"), {"flex": 0.5}, PLAIN / 2, False),
        (
            chat(
                input_tokens_details={"audio_tokens": 9}, output_tokens_details={"audio_tokens": 0}
            ),
            {},
            PLAIN,
            True,
        ),
        (chat("priority", cost=0.5), {}, 0.5, False),
        (responses("web_search_call", "web_search_call"), {"search": 10}, PLAIN + 0.02, False),
        (responses("image_generation_call"), {}, PLAIN, True),
        (gemini("a", "b"), {"search": 14}, PLAIN + 0.028, False),
    ],
)
def test_the_cost_of_a_reply(reply, more_prices, cost, is_lower_bound):
    driver, body = reply
    decoder = driver_named(driver).decoder(target(driver), ASK)
    decoder.feed(json.dumps(body).encode())
    decoder.feed(b"")
    usage = pricing.priced(decoder.finish().usage, PRICE | more_prices)
    assert (usage.cost, usage.is_lower_bound) == (pytest.approx(cost), is_lower_bound)
