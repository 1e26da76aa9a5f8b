import os
import socket

import pytest

from cortexfs.models.presets import PRESETS
from harness.dialects import DIALECTS
from harness.instance import unique
from harness.vendor import Vendor


def models(ctx, name):
    rows = ctx.json(f"ctx provider ls {name} --json")
    return {row["model"].partition("/")[2]: row["id"] for row in rows}


def test_the_first_provider_takes_the_aliases_and_gives_them_back(ctx):
    with Vendor("openai-responses", models=["o3", "gpt-5.2", "gpt-5.10", "gpt-5.10-pro"]) as server:
        said = ctx.ok(f"ctx provider add openai --base-url {server.url}/responses")
        assert "main now leads to openai/gpt-5.10\n" in said and "helper now leads" in said
        assert "now leads" not in ctx.ok(f"ctx provider add second --base-url {server.url}")
        assert "already" in ctx.fails(2, f"ctx provider add openai --base-url {server.url}")
    assert ctx.ok("ctx provider rm openai >/dev/null; $R/model/main hi") == "hi\n"


@pytest.mark.parametrize("preset", PRESETS)
def test_a_preset_and_one_key_are_all_it_takes(ctx, preset):
    name, variable = unique("p"), PRESETS[preset].key_variables[0]
    with Vendor(PRESETS[preset].driver, "sk-preset-key", ["a", "b", "c"]) as server:
        add = f"ctx provider add {name} --preset {preset} --base-url {server.url} --key-from-env"
        said = ctx.ok(f"{add}; $R/model/{name}/c hi", env={variable: server.key})
    assert "has 3 models: a, b, c" in said and said.endswith(f"{server.dialect.name} answers\n")


def test_every_id_gets_a_name_or_a_mention(ctx):
    long = "x" * 70
    ids = ["org/llama3:8b", "org-llama3-8b", "../up", "a.d", long, f"{long}y", "tts-1", "a\nb"]
    with Vendor(models=ids) as server:
        said = ctx.ok(f"ctx provider add odd --base-url {server.url.removesuffix('/v1')}")
        assert "cannot chat: tts-1" in said and "can hold: a b" in said
        assert models(ctx, "odd") == {
            "org-llama3-8b": "org-llama3-8b",
            "org-llama3-8b-2": "org/llama3:8b",
            "up": "../up",
            "a-d": "a.d",
            "x" * 64: long,
            "x" * 62 + "-2": f"{long}y",
        }
        ctx.ok("$R/model/odd/org-llama3-8b-2 hi; echo 99 > $R/model/odd/up.d/window")
        assert server.requests[0]["model"] == "org/llama3:8b"
        server.models = ["../up", "new"]
        assert "no longer lists odd/a-d" in ctx.sh("ctx provider refresh odd").stderr
        ctx.ok("ctx provider refresh odd --model tts-1")
    assert {"a-d", "new", "tts-1"} < set(models(ctx, "odd"))
    assert (ctx.root / "model/odd/up.d/window").read_text() == "99\n"


@pytest.mark.parametrize(
    ("driver", "known", "mute"),
    [
        ("anthropic", {"max_input_tokens": 1000}, {"lifecycle": "retired"}),
        ("gemini", {"inputTokenLimit": 1000}, {"supportedGenerationMethods": ["embedContent"]}),
    ],
)
def test_a_vendors_list_gives_the_window(ctx, driver, known, mute):
    with Vendor(driver, models=["m", "mute"]) as server:
        server.facts = {"m": known, "mute": mute}
        rows = ctx.json(f"ctx provider ls {server.add_to(ctx).name} --json")
    assert rows == [{"model": server.model, "id": "m", "window": 1000}]


def test_a_failed_add_leaves_nothing(ctx):
    before = os.listdir(ctx.root / "model")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        add = f"ctx provider add deaf --base-url http://127.0.0.1:{deaf.getsockname()[1]}/v1"
        assert "refused" in ctx.fails(69, f"{add} --key-from-env K", env={"K": "sk-12345678"})
    for arguments in ("nameless", "main --driver debug", "x --base-url ftp://h", "x --gguf none"):
        ctx.fails(2, f"ctx provider add {arguments}")
    assert os.listdir(ctx.root / "model") == before and not (ctx.state / "secrets/deaf").exists()


def test_a_private_provider_is_stored_in_the_home(ctx):
    with Vendor(next(iter(DIALECTS)), "sk-private-key") as server:
        ctx.ok(f"ctx provider add mine --private --base-url {server.url}")
        ctx.ok("ctx provider secret set mine", input=server.key)
        assert ctx.ok(f"{ctx.own_home}/model/mine/m hi") == "openai-chat answers\n"
    assert not (ctx.root / "model/mine").exists() and not (ctx.state / "secrets/mine").exists()
    ctx.ok("ctx provider rm mine; ctx which model main")
