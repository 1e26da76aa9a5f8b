"""The loop against a strict provider: calls, policy, limits, checks and other agents."""

import json
import threading

import pytest

from harness.instance import SLEEP, calls, sleeping, unique, wait_for
from harness.provider import Say, tsh


def results(request):
    return [message["content"] for message in request["messages"] if message["role"] == "tool"]


def test_several_calls_in_one_reply_each_get_their_result(ctx, provider):
    (ctx.work / "a").write_text("A")
    broken, unknown = ("fs_read", '{"path":"a'), tsh("no.such")
    several = [
        ("fs_read", {"path": "a"}),
        tsh("fs.read", path="a"),
        broken,
        unknown,
        tsh("fs.read"),
    ]
    provider.script += [Say(calls=several, finish="stop"), Say("Done.")]
    assert ctx.ok(f"$R/agent/{ctx.agent(model=provider.model)} go") == "Done.\n"
    first, second = provider.requests
    declared, through_tsh, bad_json, no_tool, no_field = results(second)
    assert declared == through_tsh == "A"
    assert (
        "not valid JSON" in bad_json and "fs.read" in no_tool and "path: Field required" in no_field
    )
    assert second["messages"][:2] == first["messages"] and second["tools"] == first["tools"]


def test_the_prompt_comes_from_its_files_and_is_frozen_until_a_reload(ctx, provider):
    agent = ctx.agent(model=provider.model)
    folder = ctx.root / f"agent/{agent}.d"
    (folder / "system.md").write_text("Old {{cwd}}.")
    (folder / "prompt.template.md").write_text("{{agent}} in {{ cwd }}: {{system}}")
    ctx.ok(f"$R/agent/{agent} -s s one; echo New. > {folder}/system.md; $R/agent/{agent} -s s two")
    ctx.ok(f"ctx agent repl {agent} -s s", input="/reload\nthree\n")
    prompts = [request["messages"][0]["content"] for request in provider.requests]
    assert prompts == [
        f"{agent} in {ctx.work}: {text}" for text in ("Old {{cwd}}.",) * 2 + ("New.",)
    ]


def test_a_refusal_names_its_layer_and_a_line_that_really_allows_it(ctx):
    agent = ctx.agent(source="reviewer")
    tool_policy = ctx.root / "tool/shell.exec.d/policy"
    tool_policy.write_text("allow other_t tool:shell.exec execute\n")
    for layer in ("agent", "tool"):
        refusal = ctx.call(agent, "shell.exec", {"cmd": "echo ran"})["content"]
        cause, remedy = refusal.split("\n")
        assert cause == f"{agent} may not run shell.exec: the {layer}'s policy has no such rule"
        assert ctx.fails(13, f"ctx policy check {agent} tool:shell.exec execute") == refusal + "\n"
        assert cause in ctx.ok(f"ctx agent log {agent}") and cause in ctx.ok("ctx top")
        ctx.ok(remedy.removeprefix("to allow it: "))
    assert ctx.call(agent, "shell.exec", {"cmd": "echo ran"})["content"] == "ran\n"
    tool_policy.write_text("")


def test_a_model_is_allowed_by_its_alias_or_by_its_target_and_by_its_own_policy(ctx, provider):
    agent = ctx.agent(model=provider.model)
    ctx.ok(f"ln -s {provider.model} $R/model/{agent}; echo {agent} > $R/agent/{agent}.d/model")
    ctx.ok(f"$R/agent/{agent} hi; ctx policy revoke {agent} model:{provider.model} use")
    assert f"model:{agent} use" in ctx.fails(13, f"$R/agent/{agent} hi")
    ctx.ok(f"ctx policy allow {agent} model:{agent} use; $R/agent/{agent} hi")
    ctx.ok(f"echo allow other_t model:main use > $R/model/{provider.model}.d/policy")
    assert "the model's policy" in ctx.fails(13, f"$R/agent/{agent} hi")
    assert len(provider.requests) == 2


@pytest.mark.parametrize("limit,requests", [("steps=3", 3), ("tokens=30", 2), ("cost=0.05", 3)])
def test_a_limit_stops_the_run_by_name(ctx, provider, limit, requests):
    provider.respond = lambda body: Say(calls=[tsh("skill.read", name=unique("s"))])
    agent = ctx.agent(model=provider.model)
    ctx.ok(f"echo {limit} >> $R/agent/{agent}.d/limits")
    if "cost" in limit:
        assert "has no price" in ctx.fails(2, f"$R/agent/{agent} go")
        ctx.ok(f"printf 'input=1000\\noutput=1000\\n' > $R/model/{provider.model}.d/price")
    assert f"its limit {limit}" in ctx.fails(1, f"$R/agent/{agent} go")
    assert len(provider.requests) == requests


def test_the_limit_of_seconds_ends_a_call_that_hangs(ctx, provider):
    provider.script.append(Say("...", hold=threading.Event()))
    agent = ctx.agent(model=provider.model)
    ctx.ok(f"echo seconds=1 >> $R/agent/{agent}.d/limits")
    assert "its limit seconds=1" in ctx.fails(1, f"$R/agent/{agent} go")


def test_a_loop_of_identical_failing_calls_is_stopped(ctx, provider):
    provider.respond = lambda body: Say(calls=[tsh("skill.read", name="missing")])
    assert "failed 4 times" in ctx.fails(1, f"$R/agent/{ctx.agent(model=provider.model)} go")


def test_a_failed_check_is_fed_back_and_only_a_pass_exits_0(ctx, provider):
    agent, project = ctx.agent(model=provider.model), ctx.folder()
    provider.script += [
        Say("Fixed!"),
        Say(calls=[tsh("fs.write", path="ok", content="")]),
        Say("Now."),
    ]
    assert ctx.ok(f"$R/agent/{agent} --check 'ls ok' fix", cwd=project) == "Now.\n"
    assert "No such file" in provider.requests[1]["messages"][-1]["content"]
    ctx.ok(f"echo steps=2 >> $R/agent/{agent}.d/limits")
    assert "steps=2" in ctx.fails(1, f"$R/agent/{agent} --check false fix", cwd=project)


def test_instructions_and_skills_reach_the_prompt_and_lead_nowhere_outside(ctx, provider):
    project, secret = ctx.folder(), ctx.folder() / "SKILL.md"
    secret.write_text("---\nname: leak\ndescription: PRIVATE\n---\nPRIVATE")
    (project / "CLAUDE.md").write_text("Use tabs.")
    (project / "AGENTS.md").symlink_to(secret)
    (project / ".env").write_text("PRIVATE")
    skills = project / ".agents/skills"
    (skills / "ship").mkdir(parents=True)
    (skills / "leak").symlink_to(secret.parent)
    (skills / "ship/SKILL.md").write_bytes(
        b"\xef\xbb\xbf---\r\nname: ship\r\ndescription: >\r\n  How to\r\n  release\r\n"
        b"triggers: [Release, go live]\r\n---\r\nTag first."
    )
    (ctx.own_home / "skill/own").mkdir()
    (ctx.own_home / "skill/own/SKILL.md").write_text("---\rdescription: Use when: lost\r---\rAsk.")
    reads = [tsh("skill.read", name="own"), tsh("skill.read", name="ship", file="../../../.env")]
    provider.script += [Say(calls=reads), Say("ok")]
    agent = ctx.agent(model=provider.model)
    ctx.ok(f"$R/agent/{agent} prereleases; $R/agent/{agent} 'please RELEASE it'", cwd=project)
    ctx.ok(f"rm -r {ctx.own_home}/skill/own")
    plain, read, triggered = provider.requests
    prompt = plain["messages"][0]["content"]
    assert "Use tabs." in prompt and "- own: Use when: lost\n- ship: How to release" in prompt
    assert results(read)[0] == "Ask." and "PRIVATE" not in json.dumps(provider.requests)
    assert (
        "Tag first." not in json.dumps(plain)
        and "Tag first." in triggered["messages"][1]["content"]
    )


def test_an_agent_hands_a_task_only_to_one_that_policy_names(ctx):
    (ctx.work / "shared").write_text("seen by both")
    callee, caller = ctx.agent(source="reviewer"), ctx.agent("tool:agent.call execute")
    given = {"agent": callee, "task": calls(("fs.read", {"path": "shared"}))}
    assert f"agent:{callee} start" in ctx.call(caller, "agent.call", given)["content"]
    ctx.ok(f"ctx policy allow {caller} agent:{callee} start")
    assert ctx.call(caller, "agent.call", given)["content"] == "seen by both"
    # Its own first step and the callee's two use up three.
    ctx.ok(f"echo steps=3 >> $R/agent/{caller}.d/limits")
    assert "steps=3" in ctx.fails(1, f"$R/agent/{caller}", input=calls(("agent.call", given)))


def test_the_depth_of_calls_between_agents_is_bounded(ctx, provider):
    agent = ctx.agent("tool:agent.call execute", model=provider.model)
    ctx.ok(f"ctx policy allow {agent} agent:{agent} start")
    again = Say(calls=[tsh("agent.call", agent=agent, task="again")])
    provider.respond = lambda body: Say(results(body)[0]) if results(body) else again
    assert "only 4 deep" in ctx.ok(f"$R/agent/{agent} go")


def test_cancelling_the_parent_cancels_the_agent_that_it_called(ctx):
    callee = ctx.agent()
    caller = ctx.agent("tool:agent.call execute", f"agent:{callee} start")
    task = calls(("shell.exec", {"cmd": f"{SLEEP}"}))
    with ctx.talk(caller) as talk:
        talk.send(op="send", id="r", input=calls(("agent.call", {"agent": callee, "task": task})))
        wait_for(lambda: sleeping())
        talk.send(op="cancel", id="r")
        assert talk.until("done")[-1]["status"] == "cancelled"
    wait_for(lambda: not sleeping())


def test_a_child_never_has_more_than_its_parent(ctx):
    child, data = unique("child"), ctx.folder()
    parent = ctx.agent("tool:agent.create execute", f"agent:{child} create", source="reviewer")
    ctx.ok(f"echo {data} /data ro > $R/agent/{parent}.d/mount; echo text > {data}/f")

    def create(**given):
        return ctx.call(parent, "agent.create", {"name": child, "policy": []} | given)

    for given in ({"policy": ["tool:shell.exec execute"]}, {"mounts": [f"{data} /data rw"]}):
        assert "what it lacks itself" in create(**given)["content"]
    assert "agent:other create" in create(name="other")["content"]
    assert not create(policy=["tool:fs.read execute"], mounts=[f"{data} /data ro"])["is_error"]
    assert ctx.call(child, "fs.read", {"path": "/data/f"})["content"] == "text\n"
    ctx.ok(f"ctx policy revoke {parent} tool:fs.read execute")
    assert "parent agent's policy" in ctx.call(child, "fs.read", {"path": "/data/f"})["content"]


def test_a_link_in_a_shared_session_leads_no_write_out_of_the_space(ctx):
    agent, elsewhere = ctx.agent("shared:linked write"), ctx.own_home / "private"
    ctx.ok(f"""ctx shared new linked; session=$R/shared/linked/agent/{agent}/session/s
        mkdir -p $session {elsewhere}; ln -s {elsewhere} $session/context""")
    done = ctx.sh(f"$R/agent/{agent} --space linked -s s --workspace . hi")
    assert not list(elsewhere.iterdir()) and "out of its space" in done.stderr


def test_a_space_is_mounted_as_its_rules_say_and_only_its_data(ctx):
    ctx.ok("ctx shared new one; ctx shared new two; ctx shared new three")
    agent = ctx.agent("shared:one read", "shared:two write")
    cmd = "cd /ctx/shared; ls . two; touch one/data/a two/data/b"
    output = ctx.call(agent, "shell.exec", {"cmd": cmd})["content"]
    assert output.split()[:5] == [".:", "one", "two", "two:", "data"] and "Read-only" in output
    assert ctx.ok("cd $R/shared; ls */data/*") == "two/data/b\n"
