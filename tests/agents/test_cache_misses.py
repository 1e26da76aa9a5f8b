"""A run says how much it read from the provider's cache, and why a call missed it."""

import json

import pytest
from msgspec.structs import replace

from cortexfs.abi.events import Usage
from cortexfs.abi.messages import Function, Message, Request
from cortexfs.agents.engine.cache_watch import CacheWatch
from harness.open_vendor import OpenVendor
from harness.provider import Say

PRICE = {"input": 10.0, "output": 50.0, "cached": 1.0, "cache_write": 12.5}
HISTORY = [Message("user", "a"), Message("assistant", "b"), Message("user", "c")]
FIRST = Request(HISTORY, "be brief", [Function("read", "", {})])
NEXT = replace(FIRST, messages=[*HISTORY, Message("assistant", "d"), Message("user", "e")])


def used(total, cached):
    return Usage(total, 5, cached, total - cached, model="lab/m")


def after_first(seconds_ago=0):
    watch = CacheWatch(None)
    assert watch.note(FIRST, used(10_000, 0), PRICE, seconds_ago) is None
    return watch


@pytest.mark.parametrize(
    ("change", "cause", "message"),
    [
        ({"system": "be long"}, "system", 0),
        ({"tools": [], "system": "be long"}, "tools", 0),
        ({"options": {"effort": "high"}}, "settings", 0),
        ({"messages": [HISTORY[0], Message("assistant", "x"), *NEXT.messages[2:]]}, "message", 2),
        ({}, "provider", 0),
    ],
)
def test_a_miss_names_the_first_part_that_changed_and_its_cost(change, cause, message):
    miss = after_first().note(replace(NEXT, **change), used(11_000, 2000), PRICE, 0)
    assert (miss.cause, miss.message, miss.tokens) == (cause, message, 8000)
    assert miss.cost == pytest.approx(8000 * (12.5 - 1) / 1e6)


def test_a_pause_is_named():
    assert after_first(600).note(NEXT, used(11_000, 0), PRICE, 0).cause == "pause"


def test_new_input_and_another_conversation_are_no_miss():
    watch = after_first()
    assert watch.note(Request(HISTORY[:1], "give a title"), used(5000, 0), PRICE, 0) is None
    assert watch.note(NEXT, used(50_000, 10_000), PRICE, 0) is None


def test_a_miss_is_explained_after_the_runtime_has_slept(ctx):
    with OpenVendor("anthropic").add_to(ctx) as vendor:
        (vendor.controls / "price").write_text("input=10\noutput=50\ncached=1\n")
        vendor.respond = lambda body: Say("Yes.", usage=(10_003, 1))
        agent = ctx.agent(model=vendor.model)
        ctx.ok(f"$R/agent/{agent} -s talk 'about zeppelins'; ctx down; ctx up")
        with ctx.talk(agent) as talk:
            talk.run("more", session="talk", system="Be brief.")
    first, second = ctx.json(f"ctx agent runs {agent} --json")
    assert (first["cache_misses"], second["cache_misses"]) == (0, 1)
    assert (second["cache_share"], second["cache_miss_cost"]) == (0.0003, 0.09)
    shown = ctx.ok(f"ctx agent runs {second['id']}")
    assert "missed 10,000 tokens, which cost 0.0900 more: the system prompt changed" in shown
    assert ctx.json("ctx usage --by run --json")[0]["cache_share"] == 0.0003
    stored = (ctx.session(agent, "talk") / "context/cache.json").read_text()
    assert json.loads(stored) and "zeppelin" not in stored
