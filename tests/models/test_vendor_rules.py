"""The gateway against what particular models refuse or get wrong. It runs in the test's process."""

import json
from contextlib import aclosing

import pytest
import trio

from cortexfs.abi.controls import ModelFile, ProviderFile
from cortexfs.abi.errors import CtxError
from cortexfs.abi.events import Delta, Notice, Usage
from cortexfs.abi.messages import PDF, Image, Message, Request
from cortexfs.client.model_catalog import ModelObject
from cortexfs.models import listed_values
from cortexfs.models.model_caller import ModelCaller
from cortexfs.models.presets import PRESETS
from cortexfs.models.pricing import cost_of
from cortexfs.models.stop_filter import StopFilter
from cortexfs.models.upstream import Upstream
from cortexfs.models.usage_log import CallRecord, UsageLog, today
from cortexfs.service.instance import Instance
from harness.dialects import Thought, sse
from harness.drivers import SCHEMA, TOOLS, encoded
from harness.model_rules import check_anthropic_schema
from harness.provider import Raw, Say, error
from harness.vendor import Drip, Vendor, pdf_with


class GatewayRig:
    """One model of a preset on a strict server, and a gateway's parts around it."""

    def __init__(self, folder, preset, model_id):
        self.server = Vendor.of(preset, [model_id], key="")
        instance = Instance(str(folder), str(folder), str(folder))
        self.model = ModelObject("model", f"{folder}/model/{preset}/m", f"model/{preset}/m")
        (folder / f"model/{preset}").mkdir(parents=True)
        settings = {ProviderFile.url: self.server.url, ProviderFile.driver: PRESETS[preset].driver}
        self.model.provider.create(settings | {ProviderFile.options: PRESETS[preset].options})
        self.model.create({ModelFile.id: model_id})
        self.log = UsageLog(instance)
        self._upstream = Upstream(instance, None)

    def ask(self, text="hi", files=(), agent="", **fields):
        """Return the reply. `shown` and `warnings` then hold what the caller was sent."""
        events = []

        async def emit(more):
            events.extend(more)

        async def call():
            request = Request([Message("user", text, list(files))], **fields)
            async with aclosing(self._upstream._transport):
                caller = ModelCaller(self._upstream, self.log)
                return await caller.generate([self.model], request, emit, agent)

        reply = trio.run(call)
        self.shown = "".join(event.text for event in events if isinstance(event, Delta))
        self.notices = [event.text for event in events if isinstance(event, Notice)]
        self.warnings = [text for text in self.notices if text.startswith("warning")]
        return reply


@pytest.fixture
def rig(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    made = []
    yield lambda *names: made.append(GatewayRig(tmp_path, *names)) or made[-1]
    for one in made:
        one.server.__exit__()


@pytest.mark.parametrize(
    ("preset", "model", "options", "sent", "warning"),
    [
        ("anthropic", "claude-sonnet-5", {"temperature": 0.0}, "", "temperature=0; left out"),
        ("anthropic", "claude-sonnet-5", {"temperature": 1.0, "top_p": 0.5}, "", "top_p=0.5"),
        ("anthropic", "claude-sonnet-5-5", {"effort": "none"}, '"between_tools"', ""),
        ("anthropic", "claude-fable-5", {"effort": "none"}, '"low"', "using effort=minimal"),
        ("anthropic", "claude-haiku-4-5", {"effort": "low"}, '"budget_tokens": 2048', ""),
        ("anthropic", "claude-haiku-4-5", {"effort": "max"}, '"budget_tokens": 4096', ""),
        ("anthropic", "claude-haiku-4-5", {"temperature": 1.0, "top_p": 0.5}, "temper", "top_p"),
        ("google", "gemini-3.8-flash", {"effort": "minimal"}, '"LOW"', "using effort=low"),
        ("google", "gemini-3.8-flash", {"effort": "xhigh"}, '"HIGH"', "using effort=high"),
        ("openai", "gpt-6.2-sol", {"temperature": 0.0, "seed": 1}, "", "seed=1"),
    ],
)
def test_a_refused_option_is_adapted_once_and_any_loss_is_told(
    rig, preset, model, options, sent, warning
):
    b = rig(preset, model)
    for _ in range(2):
        b.server.declined.clear()
        assert b.ask(options=options).stop == "end" and sent in json.dumps(b.server.requests[-1])
        assert [warning in text for text in b.warnings] == [True] * bool(warning)
    assert not b.server.declined and len(b.server.requests) == 2


def test_an_agent_is_warned_once_and_a_bad_value_is_still_an_error(rig):
    b = rig("anthropic", "claude-sonnet-5")
    for count in (1, 0):
        b.ask(options={"temperature": 0.0}, agent="coder")
        assert len(b.warnings) == count
    b.server.models[0] = "m"
    b.model.write(ModelFile.id, "m")
    b.server.script.append(error(400, "temperature: range: 0..1"))
    with pytest.raises(CtxError, match="range"):
        b.ask(options={"temperature": 1.5})


def test_mistral_gets_its_own_name_for_the_seed_and_its_errors_name_the_field(rig):
    b = rig("mistral", "mistral-medium-latest")
    b.ask(options={"seed": 7})
    assert b.server.requests[0]["random_seed"] == 7 and not b.warnings
    b.model.provider.write(ProviderFile.options, "")
    b.ask(options={"seed": 7})
    assert "seed=7" in b.warnings[0]


@pytest.mark.parametrize(
    ("preset", "model"), [("openai", "m"), ("xai", "grok-4.7"), ("anthropic", "claude-sonnet-5")]
)
def test_a_stop_that_the_model_lacks_is_applied_here(rig, preset, model):
    b = rig(preset, model)
    b.server.script.append(Say("one two\n\nthree"))
    reply = b.ask(options={"stop": r"\n\n"})
    assert reply.message.content == b.shown == "one two" and not b.warnings


@pytest.mark.parametrize("text", ["aab END c", "EN EN", "xEND", "ENDx", "no", "ab<|>"])
def test_a_stop_sequence_may_be_split_anywhere(text):
    stops, shown = StopFilter(["END", "<|>"]), ""
    for at, char in enumerate(text, 1):
        if not stops.has_stopped:
            shown += "".join(event.text for event in stops.feed([Delta(char)], at == len(text)))
    assert shown == stops.text == text.partition("END")[0].partition("<|>")[0]


RICH = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "properties": {
        "n": {"type": "integer", "minimum": 3},
        "minimum": {"oneOf": [{"type": "string", "maxLength": 2}, {"$ref": "#/$defs/list"}]},
    },
    "$defs": {"list": {"type": "array", "minItems": 2, "items": {"enum": [1, "a"]}}},
}


def test_anthropic_gets_the_part_of_a_schema_that_it_takes_and_we_check_the_rest(rig):
    b = rig("anthropic", "claude-sonnet-5")
    b.server.script += [Say('{"n": 1}'), Say('Here:\n```json\n{"n": 3}\n```\n')]
    reply = b.ask(schema=RICH)
    assert (reply.stop, reply.message.content, b.shown) == ("end", '{"n": 3}', '{"n": 3}')
    first, second = b.server.requests
    sent = first["output_config"]["format"]["schema"]["properties"]
    assert sent["n"] == {"type": "integer", "description": '{"minimum":3}'}
    assert "1 is less than the minimum of 3" in json.dumps(second["messages"][-1])
    assert len(list(b.log.read(today(), CallRecord))) == 2
    with pytest.raises(AssertionError):
        check_anthropic_schema(RICH)


@pytest.mark.parametrize("schema", [{}, {"type": "object"}, {"type": "array", "items": True}])
def test_a_schema_that_anthropic_cannot_express_goes_into_the_prompt(schema):
    body = encoded("anthropic", Request([Message("user", "hi")], schema=schema))
    assert "output_config" not in body and "JSON Schema" in body["system"]


def test_a_misfit_is_asked_for_again_only_once(rig):
    b = rig("deepseek", "deepseek-flash")
    b.model.provider.write(ProviderFile.options, "")
    b.server.script += [Say("first"), Say("second")]
    assert (b.ask(schema=SCHEMA).stop, b.shown, len(b.server.requests)) == ("misfit", "first", 2)
    sent = b.server.requests[0]
    assert sent["response_format"] == {"type": "json_object"}
    assert "integer" in sent["messages"][0]["content"]


def test_openrouters_own_cost_counts_unless_the_user_has_set_a_price(rig):
    b = rig("openrouter", "openrouter/auto")
    usage = {"prompt_tokens": 1_000_000, "completion_tokens": 0, "cost": 0.25}
    own_key = {"is_byok": True, "cost_details": {"upstream_inference_cost": 1}}

    def cost(**more):
        chunk = {"choices": [{"delta": {"content": "x"}, "finish_reason": "stop"}]}
        b.server.script.append(Raw(200, sse(chunk | {"usage": usage | more}, "[DONE]")))
        return b.ask(system="Be brief.").usage.cost

    b.model.write(ModelFile.limits, "cost=100")
    assert (cost(), cost(**own_key), cost(cost="free")) == (0.25, 1.25, None)
    assert b.server.requests[0]["cache_control"] == {"type": "ephemeral"}
    b.model.write(ModelFile.price, listed_values.marked(["input=2", "output=2"]))
    assert cost() == 0.25
    b.model.write(ModelFile.price, "input=2\noutput=2")
    assert cost() == 2


def test_a_long_input_is_priced_at_its_own_rate():
    price = {"input": 1, "output": 10, "long_after": 1e6, "long_input": 2, "long_output": 15}
    assert [cost_of(Usage(n, 10**6), price) for n in (10**6, 2 * 10**6)] == [11, 19]


def test_geminis_malformed_call_is_asked_for_again_and_then_reported(rig):
    b = rig("google", "m")
    garbled = Say("I will look.", finish="MALFORMED_FUNCTION_CALL")
    b.server.script += [garbled, Say(calls=[("tsh", {})]), *[garbled] * 3]
    assert b.ask(tools=TOOLS).message.tool_calls
    assert "MALFORMED_FUNCTION_CALL" in b.ask(tools=TOOLS).incomplete_error().cause
    assert len(b.server.requests) == 5


def test_anthropics_refusal_gives_its_explanation(rig):
    b = rig("anthropic", "m")
    why = "This request was declined because it could enable serious harm to computer systems."
    delta = {"stop_reason": "refusal", "stop_details": {"type": "refusal", "explanation": why}}
    b.server.script.append(Raw(200, sse({"type": "message_delta", "delta": delta})))
    assert why in b.ask().incomplete_error().cause


@pytest.mark.parametrize("options", [{}, {"effort": "high"}, {"effort": "none"}])
def test_sonnets_remarks_between_calls_are_shown(rig, options):
    b = rig("anthropic", "claude-sonnet-5-5")
    b.server.script.append(Thought(calls=[("tsh", {})], thought="Now the tests."))
    reply = b.ask(tools=TOOLS, options=options)
    assert b.shown == reply.message.content == "Now the tests.\n"
    assert [block["type"] for block in reply.message.opaque.data["state"]] == [
        "thinking",
        "tool_use",
    ]
    assert b.server.requests[0]["thinking"].get("display") != "summarized"


def test_ollamas_context_is_read_and_input_that_it_would_drop_is_refused(rig):
    b = rig("ollama", "llama3")
    with pytest.raises(CtxError, match=r"context of 4096\n.*OLLAMA_CONTEXT_LENGTH=\d+") as refusal:
        b.ask("some words " * 16_000)
    assert refusal.value.code == "E2BIG" and not b.server.requests
    assert b.model.read(ModelFile.window) == 4096
    b.server.context_length = 131072
    b.server.script.append(Say("ok", usage=(32_000, 1)))
    b.ask("some words " * 16_000)
    assert b.model.read(ModelFile.window) == 131072 and not b.warnings


def test_a_count_far_below_what_was_sent_and_an_unknown_window_are_told(rig):
    b = rig("vllm", "m")
    b.server.script.append(Say("ok", usage=(4096, 1)))
    b.ask("some words " * 16_000)
    unknown, dropped = b.notices
    assert "window of vllm/m is unknown" in unknown and "counted 4096 input tokens" in dropped


@pytest.mark.parametrize("preset", ["vllm", "openai", "anthropic", "google"])
@pytest.mark.parametrize("kind", ["text", "call"])
def test_an_answer_has_a_limit(rig, preset, kind):
    b, big = rig(preset, "m"), "x" * (1 << 20)
    b.server.script.append(
        Say(f"{big} " * 5) if kind == "text" else Say(calls=[("tsh", {"a": big})] * 5)
    )
    with pytest.raises(CtxError, match="limit of 4 MiB"):
        b.ask(tools=TOOLS)


@pytest.mark.parametrize(
    "piece", [b": keep-alive\n\n", sse({"choices": [{"delta": {"content": ""}}]})]
)
def test_keep_alives_alone_do_not_keep_a_call_open(rig, piece):
    b = rig("vllm", "m")
    b.model.provider.write(ProviderFile.options, "content_timeout=0.2")
    b.server.script.append(Drip(piece))
    with pytest.raises(
        CtxError, match=r"nothing of the answer for 0\.2 seconds\n.*content_timeout"
    ):
        b.ask()


@pytest.mark.parametrize("preset", ["openrouter", "openai", "anthropic", "google"])
def test_a_pdf_goes_as_a_file_where_the_api_takes_one(rig, preset):
    b = rig(preset, "m")
    b.ask(files=[Image(PDF, pdf_with("Due on Friday"))])
    assert "JVBERi" in (sent := json.dumps(b.server.requests[0])) and PDF in sent


def test_a_pdf_goes_as_its_text_elsewhere(rig):
    b = rig("ollama", "m")
    for options in ("", "pdf=file"):
        b.model.provider.write(ProviderFile.options, options)
        b.ask(files=[Image(PDF, pdf_with("Due on Friday"))])
        assert "[page 1]\nDue on Friday" in b.server.requests[-1]["messages"][0]["content"]
    with pytest.raises(CtxError, match="may be a scan"):
        b.ask(files=[Image(PDF, pdf_with(""))])
