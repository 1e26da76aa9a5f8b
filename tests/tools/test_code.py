"""fs.outline, fs.map, fs.refs and the parts of fs.read, as agents and users call them."""

import json

import pytest

from cortexfs.abi.tokens import estimate
from harness.provider import Say, tsh

BODY = "".join(f"        total += {n} * step  # One more line of work.\n" for n in range(120))
LARGE = f'''import os


class Shop:
    """Sells things."""

    # Rounds down.
    def price(self, step: int = 1) -> int:
        total = 0
{BODY}        return total

    def stock(self, step):
        total = self.price()
{BODY}        return total


def tiny():
    return Shop().stock(2)
'''
LARGE += "# Enough lines for an outline.\n" * 300


@pytest.fixture
def project(ctx):
    folder = ctx.folder()
    (folder / "shop.py").write_text(LARGE)
    return folder


def test_an_agent_gets_the_outline_of_a_large_file_and_then_any_part_or_all(ctx, project):
    agent = ctx.agent()

    def read(**given):
        return ctx.call(agent, "fs.read", {"path": "shop.py"} | given, "-s one", cwd=project)

    outline = read()["content"]
    assert "8-130 def price(self, step: int = 1) -> int\n" in outline and "total" not in outline
    assert all(word in outline for word in ("an outline", "symbol", "lines", "raw: true"))
    assert read(raw=True)["content"] == LARGE
    assert read(lines="4")["content"] == "class Shop:\n"
    assert read(symbol="tiny")["content"] == (
        "[tiny, lines 257-258]\ndef tiny():\n    return Shop().stock(2)\n"
    )


def test_a_user_and_a_program_get_the_real_bytes(ctx, project):
    assert ctx.ok("$R/tool/fs.read shop.py", cwd=project) == LARGE
    assert ctx.ok("tsh fs.read shop.py", cwd=project) == LARGE
    given = {"cmd": "tsh fs.read shop.py | cmp - shop.py && cat shop.py"}
    assert ctx.call(ctx.agent(), "shell.exec", given, cwd=project)["content"] == LARGE


@pytest.mark.parametrize(
    "tool,given,expected",
    [
        ("fs.outline", {"path": "shop.py", "docs": True}, "4-254 class Shop  # Sells things.\n"),
        ("fs.map", {"budget": 100}, "shop.py: Shop 4"),
        ("fs.refs", {"symbol": "Shop.price"}, "shop.py:133 Shop.stock -> price\n"),
    ],
)
def test_a_tool_answers_a_user_and_a_reviewer_alike(ctx, project, tool, given, expected):
    direct = ctx.ok(f"$R/tool/{tool}", input=json.dumps(given), cwd=project)
    assert expected in direct
    assert ctx.call(ctx.agent(source="reviewer"), tool, given, cwd=project)["content"] == direct


def test_usage_shows_what_outlines_saved_less_what_was_fetched_anyway(ctx, project):
    agent = ctx.agent()
    (project / "other.py").write_text(LARGE)

    def tokens(tool, session="one", **given):
        return estimate(ctx.call(agent, tool, given, f"-s {session}", cwd=project)["content"])

    def saved():
        rows = ctx.json("ctx usage --by agent --json")
        return next(row["saved_tokens"] for row in rows if row["agent"] == agent)

    tokens("fs.outline", path="shop.py")
    tokens("fs.read", path="shop.py", lines="1-50")
    assert saved() == 0
    expected = estimate(LARGE) - tokens("fs.read", path="shop.py")
    tokens("fs.read", path="other.py", raw=True)
    tokens("fs.read", "two", path="shop.py", raw=True)
    tokens("shell.exec", cmd="wc -l shop.py")
    assert saved() == expected > 3000
    expected -= tokens("fs.read", path="./shop.py", symbol="Shop.price")
    expected -= tokens("shell.exec", cmd="sed -n 1,9p shop.py")
    expected -= tokens("fs.read", path="shop.py")
    assert saved() == expected > 0
    expected -= tokens("fs.read", path="shop.py", raw=True)
    assert saved() == expected < 0
    shown = ctx.ok("ctx usage --by agent")
    assert "SAVED" in shown and f" {expected:,} " in shown and "outlines saved about" in shown


def test_a_saving_is_no_more_than_the_read_would_have_given(ctx, provider, project):
    agent = ctx.agent(model=provider.model)
    ctx.ok(f"echo 8000 > $R/model/{provider.model}.d/window")
    provider.script += [Say(calls=[tsh("fs.read", path="shop.py")]), Say("Read.")]
    ctx.ok(f"$R/agent/{agent} --temp look", cwd=project)
    outline = provider.requests[-1]["messages"][-1]["content"]
    (row,) = (row for row in ctx.json("ctx usage --by agent --json") if row["agent"] == agent)
    assert estimate(LARGE) > 3000 and row["saved_tokens"] == 8000 // 4 - estimate(outline)
