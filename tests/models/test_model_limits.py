"""Where a model's input types and output limit come from, and what the front does with them."""

import base64
import json

import pytest
from models.test_vendor_rules import rig  # noqa: F401

from cortexfs.abi.controls import ModelFile
from cortexfs.abi.messages import PDF, Image, NativeRequest
from cortexfs.models import known_models
from cortexfs.models.drivers.registry import driver_named
from cortexfs.models.presets import PRESETS
from cortexfs.models.protocol import ListedModel
from harness.vendor import Vendor, pdf_with

YES, NO = {"supported": True}, {"supported": False}
ROUTED = {
    "architecture": {"input_modalities": ["file", "text", "audio"]},
    "top_provider": {"max_completion_tokens": 900},
}


@pytest.mark.parametrize(
    ("driver", "facts", "max_output", "inputs"),
    [
        ("openai-chat", ROUTED, 900, "text pdf"),
        ("openai-chat", {"capabilities": {"vision": True}}, None, "text image"),
        ("openai-chat", {"top_provider": [], "architecture": {"input_modalities": 1}}, None, ""),
        ("anthropic", {"max_tokens": 128_000, "capabilities": None}, 128_000, ""),
        ("anthropic", {"capabilities": {"image_input": NO, "pdf_input": YES}}, None, "text pdf"),
        ("gemini", {"outputTokenLimit": 65_536}, 65_536, ""),
    ],
)
def test_a_providers_list_gives_them(driver, facts, max_output, inputs):
    entries = [{"id": "m", "name": "m"} | facts]
    [model], _ = driver_named(driver).parse_list({"data": entries, "models": entries})
    assert (model.max_output, model.inputs) == (max_output, inputs.split())


@pytest.mark.parametrize(
    ("preset", "model_id", "max_output", "inputs"),
    [
        ("openai", "gpt-5.5", 128_000, "text image pdf"),
        ("openai", "gpt-5.2-chat-latest", 16_384, "text image pdf"),
        ("openai", "o3-mini", 100_000, "text"),
        ("openai", "gpt-3.5-turbo", None, ""),
        ("vllm", "gpt-5.5", None, ""),
    ],
)
def test_a_known_family_fills_in_what_a_list_lacks(preset, model_id, max_output, inputs):
    known_models.complete(PRESETS[preset], [model := ListedModel(model_id)])
    assert (model.max_output, model.inputs) == (max_output, inputs.split())


def test_a_refresh_follows_the_server_until_the_user_edits_the_file(ctx):
    with Vendor.of("ollama", ["m"], key="") as server:
        server.facts = {"m": {"capabilities": ["completion"], "max_completion_tokens": 700}}
        ctx.ok(f"ctx provider add ollama --base-url {server.url}")
        folder = "$R/model/ollama/m.d"
        show = f"grep -hv '#' {folder}/input {folder}/max_output"
        assert ctx.ok(show).split() == ["text", "700"]
        server.facts = {"m": {"capabilities": ["vision"], "max_completion_tokens": 800}}
        edit = f"echo 500 > {folder}/max_output; ctx provider refresh ollama > /dev/null"
        assert ctx.ok(f"{edit}; {show}").split() == ["text", "image", "500"]
        assert ctx.sh(f"echo smell > {folder}/input").returncode


@pytest.mark.parametrize("client", ["openai-chat", "anthropic"])
@pytest.mark.parametrize("inputs", ["", "text", "text image", "text pdf"])
def test_the_front_sends_text_for_what_the_model_does_not_take(rig, client, inputs):  # noqa: F811
    b = rig("openrouter", "m")
    b.model.write(ModelFile.input, inputs)
    files = [Image("image/png", b"pixels"), Image(PDF, pdf_with("forty airships"))]
    encoded = [base64.b64encode(file.data).decode() for file in files]
    body = {"stream": True, "messages": [{"role": "user", "content": " ".join(encoded)}]}
    b.ask(files=files, native=NativeRequest(client, body, {}))
    [sent] = map(json.dumps, b.server.requests)
    has_image, has_pdf = (not inputs or kind in inputs for kind in ("image", "pdf"))
    assert (encoded[0] in sent, "image is left out" in sent) == (has_image, not has_image)
    assert (encoded[1] in sent, "forty airships" in sent) == (has_pdf, not has_pdf)


@pytest.mark.parametrize(
    ("max_output", "window", "sent"),
    [("", "", 128_000), ("8192", "", 8192), ("", "400000", 128_000), ("", "100000", 98_304)],
)
def test_a_translated_request_asks_for_no_more_than_fits(rig, max_output, window, sent):  # noqa: F811
    b = rig("vllm", "m")
    b.model.write(ModelFile.max_output, max_output)
    b.model.write(ModelFile.window, window)
    b.ask(options={"max_tokens": 128_000}, native=NativeRequest("anthropic", {}, {}))
    assert [body["max_tokens"] for body in b.server.requests] == [sent] and not b.warnings
