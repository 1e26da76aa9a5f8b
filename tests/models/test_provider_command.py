import os
import socket
import subprocess

import pytest

from cortexfs.models import known_models
from cortexfs.models.presets import PRESETS
from cortexfs.models.protocol import ListedModel
from harness.dialects import DIALECTS
from harness.vendor import Vendor


def models(ctx, name):
    rows = ctx.json(f"ctx provider ls {name} --json")
    return {row["model"].partition("/")[2]: row["id"] for row in rows}


def test_the_first_provider_takes_the_aliases_and_gives_them_back(ctx):
    with Vendor("openai-responses", models=["o3", "gpt-5.4", "gpt-5.10", "gpt-5.10-pro"]) as server:
        said = ctx.ok(f"ctx provider add openai --base-url {server.url}/responses")
        assert "main now leads to openai/gpt-5.10\n" in said and "helper now leads" in said
        assert "now leads" not in ctx.ok(f"ctx provider add second --base-url {server.url}")
        assert "already" in ctx.fails(2, f"ctx provider add openai --base-url {server.url}")
    assert ctx.ok("ctx provider rm openai >/dev/null; $R/model/main hi") == "hi\n"


@pytest.mark.parametrize(
    ("preset", "ids", "chosen"),
    [
        ("openai", "gpt-5.5 gpt-6.2-astra gpt-6.2-sol gpt-6.2-sol-healthcare gpt-6.3-astra", 2),
        ("openai", "gpt-6.2-sol gpt-17-astra gpt-17-sol gpt-17-mini gpt-6.2-astra", 2),
        ("google", "gemini-3.8-flash gemini-4-argon gemini-4-hydrogen gemini-4-live", 2),
        ("anthropic", "claude-opus-5-5 claude-sonnet-4-5-20250929 claude-sonnet-17", 2),
        ("xai", "grok-4.20 grok-4.3 grok-4.7 grok-voice-latest", 2),
        ("vllm", "a b", 0),
    ],
)
def test_main_is_the_newest_model_of_the_middle_tier(preset, ids, chosen):
    listed = [
        ListedModel(name) for name in ["claude-sonnet-5"] * (preset == "anthropic") + ids.split()
    ]
    known_models.complete(PRESETS[preset], listed)
    assert known_models.pick(PRESETS[preset], listed).id == ids.split()[chosen]


@pytest.mark.parametrize("preset", ["vertex", "bedrock-claude"])
def test_a_provider_that_lists_nothing_gets_a_priced_model_from_the_data(preset):
    [model] = known_models.default_models(PRESETS[preset])
    assert model.price["output"] > model.price["input"] > 0


def test_known_prices_and_windows_are_filled_in_and_the_users_own_stay(ctx):
    with Vendor("openai-responses", models=["gpt-5", "gpt-5-mini", "o3", "novel"]) as server:
        said = ctx.ok(f"ctx provider add work --preset openai --base-url {server.url}")
        assert "NAME.d/window, for: novel\n" in said and "NAME.d/price, for: novel\n" in said
        assert "work/gpt-5\n" in said and "gpt-5 costs 1.25 in and 10 out" in said
        ctx.ok("""cd $R/model/work; echo output=3 >> o3.d/price; echo 99 > o3.d/window
            sed -i s/=10/=77/g gpt-5.d/price; : > gpt-5-mini.d/price; : > gpt-5-mini.d/window
            ctx provider refresh work""")
    rows = {row["id"]: row for row in ctx.json("ctx provider ls work --json")}
    assert [rows[name]["output"] for name in server.models] == [10, 2, 3, None]
    assert [rows[name]["window"] for name in server.models] == [400_000, 400_000, 99, None]
    ctx.ok("ctx provider rm work")


def test_a_preset_with_an_address_of_the_accounts_own_asks_for_it(ctx):
    assert "export AZURE_OPENAI_ENDPOINT" in ctx.fails(2, "ctx provider add azure")
    address = PRESETS["azure"].address({"AZURE_OPENAI_ENDPOINT": "https://me.example.com/openai/"})
    assert address == "https://me.example.com/openai/v1"
    assert ".eu-west-1." in PRESETS["bedrock"].address({"AWS_DEFAULT_REGION": "eu-west-1"})


def test_a_closed_pipe_leaves_an_add_and_a_removal_whole(ctx):
    reading, writing = os.pipe()
    os.close(reading)
    with Vendor() as server:
        add = f"ctx provider add piped --base-url {server.url}"
        for command, target in ((add, "piped/m"), ("ctx provider rm piped", "debug/echo")):
            subprocess.run(ctx.command(command), env=ctx.env, stdout=writing)
            assert {os.readlink(ctx.root / "model" / name) for name in ("main", "helper")} == {
                target
            }
            assert (ctx.root / "model" / target).exists()
    os.close(writing)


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
    assert rows == [
        {"model": server.model, "id": "m", "window": 1000, "input": None, "output": None}
    ]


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
