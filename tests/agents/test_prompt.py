"""What a model is told: the facts of its sandbox, its tools, instructions and skills."""

import json
from pathlib import Path

import skills_ref

from cortexfs import bootstrap
from harness.provider import Say, tsh

REPOSITORY = (
    "git init -qb work; echo a > a; git add a; git -c user.name=u -c user.email=u@v commit -qm a"
)


def prompt(request):
    return request["messages"][0]["content"]


def test_the_first_request_is_under_3000_tokens_and_far_less_for_a_small_window(ctx, provider):
    agent = ctx.agent(model=provider.model)
    for window, most in ((200_000, 3000), (8192, 900)):
        ctx.ok(
            f"echo {window} > $R/model/{provider.model}.d/window; ctx send {agent} -s {window} hi"
        )
        assert ctx.json(f"ctx agent pack {agent} -s {window} --json")["tokens"] < most
    assert ["How to work" in prompt(request) for request in provider.requests] == [True, False]


def test_every_shipped_tool_and_parameter_has_a_description():
    tools = {path: files for family, path, files in bootstrap._shipped() if family == "tool"}
    assert "tool/fs.read" in tools
    for path, files in tools.items():
        parameters = json.loads(files["schema"]).get("properties", {})
        assert files["description"] and all(p.get("description") for p in parameters.values()), path


def test_the_facts_follow_the_policy_and_reading_gits_state_runs_no_filter(ctx, provider):
    agent, project = ctx.agent(model=provider.model), ctx.folder()
    filtered = "git config filter.x=y.clean 'touch ../RAN'; echo 'a filter=x=y' > .gitattributes"
    ctx.ok(f"{REPOSITORY}; {filtered}; echo b > a; $R/agent/{agent} hi", cwd=project)
    ctx.ok(f"ctx policy allow {agent} network:index.example.org connect")
    ctx.ok(f"$R/agent/{agent} --allow 'mount:git write' hi", cwd=project)
    ctx.ok(f"$R/agent/{agent} --isolate hi", cwd=project)
    closed, opened, isolated = map(prompt, provider.requests)
    for fact in (
        "`work`, and the user had uncommitted changes in 2 paths",
        ".git is read-only",
        "no network",
        "- fs.list(path?, glob?)",
    ):
        assert fact in closed
    for fact in ("You may commit", "only index.example.org"):
        assert fact in opened and fact not in closed
    for fact in ("private copy", "you may commit, branch, stash and rebase"):
        assert fact in isolated and fact not in opened
    assert not (ctx.home / "RAN").exists()


def test_nested_imported_and_the_users_instructions_each_arrive_once(ctx, provider):
    agent, project = ctx.agent(model=provider.model), ctx.folder()
    files = """git init -q; mkdir -p api web docs; echo hush > .env; echo > web/x
        echo 'Top. See @docs/style.md, @.env and `@docs/no.md`.' > CLAUDE.md; echo No. > docs/no.md
        echo 'Style. @../CLAUDE.md' > docs/style.md; echo Api. > api/AGENTS.md
        echo Web. > web/AGENTS.md; echo Mine. > $R/home/$UID/AGENTS.md"""
    provider.script += [Say(calls=[tsh("fs.read", path="../web/x")] * 2), Say("ok")]
    ctx.ok(f"{files}; cd api; $R/agent/{agent} go; rm $R/home/$UID/AGENTS.md", cwd=project)
    first, last = prompt(provider.requests[0]), json.dumps(provider.requests[1])
    assert sorted(words := ["Mine.", "Top.", "Style.", "Api."], key=first.index) == words
    assert [last.count(word) for word in ("Web.", "Top.", "hush", "No.")] == [1, 1, 0, 0]


def test_no_import_or_skill_reads_what_the_sandbox_masks(ctx, provider):
    agent, project = ctx.agent(model=provider.model), ctx.folder()
    files = """git init -q; git init -q --separate-git-dir .other sub; mkdir -p .agents/skills/s
        for top in . sub; do git -C $top remote add origin https://me:hush@example.org/x; done
        echo hush > settings; ln -s settings .env; echo Go. > .agents/skills/s/SKILL.md
        echo 'Top. @.git/config @.other/config @.env' > AGENTS.md"""
    names = (".git/config", ".env", "settings")
    reads = [tsh("skill.read", name="s", file=f"../../../{name}") for name in names]
    provider.script += [Say(calls=reads), Say("ok")]
    ctx.ok(f"{files}; $R/agent/{agent} go", cwd=project)
    sent = json.dumps(provider.requests[1])
    assert "Top." in sent and "hush" not in sent and sent.count("has no readable file") == 3


def test_all_of_many_skills_are_listed_and_only_the_user_starts_a_manual_one(ctx, provider):
    agent, project = ctx.agent(model=provider.model), ctx.folder()
    fields = {f"skill{number}": f"description: {'long words ' * 90}" for number in range(30)}
    for name, field in (fields | {"deploy": "disable-model-invocation: true"}).items():
        (folder := project / ".claude/skills" / name).mkdir(parents=True)
        (folder / "SKILL.md").write_text(f"---\nname: {name}\n{field}\n---\nRun sh go.sh")
    (folder / "go.sh").touch()
    ctx.ok(f"ctx agent repl {agent}", input="/deploy now\n", cwd=project)
    listed = prompt(request := provider.requests[0])
    assert all(f"- {name}: " in listed for name in fields) and "deploy" not in listed
    assert f"relative to {folder}]" in json.dumps(request["messages"][1:])


def test_the_summariser_gets_the_users_words_whole(ctx, provider):
    agent, task = ctx.agent(model=provider.model), "Do this. " * 450 + "Never touch X"
    ctx.ok(f"ln -sfn {provider.model} $R/model/helper")
    ctx.ok(f"ctx agent repl {agent}", input=f"{task}\nmore\n/compact\n")
    assert task in provider.requests[-1]["messages"][-1]["content"]


def test_the_users_own_skills_are_found_through_links_and_their_scripts_run(ctx, provider):
    ctx.ok(
        f"""cd; mkdir -p dotfiles/{{a,b}}/scripts .agents/skills .claude/skills/b
        mkdir -p {ctx.own_home}/skill/c/scripts; ln -s {ctx.own_home}/skill/c dotfiles/c
        for name in a b c; do
          printf -- '---\\ndescription: Does %s.\\n---\\nGo.' $name > dotfiles/$name/SKILL.md
          echo "echo ran $name" > dotfiles/$name/scripts/go.sh; echo PRIVATE > dotfiles/$name/.env
          git init -q dotfiles/$name
          git -C dotfiles/$name remote add origin https://me:PRIVATE@example.org/skill
        done
        ln -s ~/dotfiles/a .agents/skills; ln -s ~/dotfiles/b/SKILL.md .claude/skills/b
        mkdir .agents/skills/leak; ln -s ~/dotfiles/a/.env .agents/skills/leak/SKILL.md
        echo 'Be terse.' > dotfiles/rules.md; ln -s ~/dotfiles/rules.md .claude/CLAUDE.md"""
    )
    cmd = "cd /ctx/home/skill; for s in *; do sh $s/scripts/go.sh; done"
    cmd += "; cat */.env */.git/config; touch a/x"
    reads = [tsh("skill.read", name="b"), tsh("skill.read", name="c", file=".env")]
    reads.insert(0, tsh("skill.read", name="a", file=".git/config"))
    provider.script += [Say(calls=[*reads, tsh("shell.exec", cmd=cmd)]), Say("ok")]
    ctx.ok(f"$R/agent/{ctx.agent(model=provider.model)} hi", cwd=ctx.folder())
    ctx.ok(f"cd; rm -r .agents .claude dotfiles {ctx.own_home}/skill/c")
    request = provider.requests[-1]
    body, _, ran = (message["content"] for message in request["messages"][-3:])
    assert "- a: Does a.\n- b: Does b.\n- c: Does c." in prompt(request)
    assert "Be terse." in prompt(request) and "PRIVATE" not in json.dumps(request)
    assert body == "Go.\n\n[Its paths are relative to /ctx/home/skill/b]"
    assert ran.startswith("ran a\nran b\nran c\n") and "Read-only file system" in ran


def test_the_starter_skills_pass_the_specifications_validator():
    starters = list(Path(bootstrap.__file__).parent.glob("data/skills/*"))
    assert starters and [skills_ref.validate(folder) for folder in starters] == [[]] * len(starters)


def test_the_model_is_told_when_its_rights_change_and_the_prompt_stays(ctx, provider):
    agent, project = ctx.agent(model=provider.model), ctx.folder()
    with ctx.talk(agent) as talk:
        run = {"session": "s", "workspace": str(project)}
        talk.run("plan", read_only=True, allow=["network:a.test connect"], **run)
        ctx.ok(f"ctx policy allow {agent} mount:git write")
        talk.run("do it", **run)
        talk.run("more", **run)
    first, second, third = provider.requests
    assert prompt(first) == prompt(third) and f"Your workspace is {project}" in prompt(first)
    told = "you now have mount:git write; you no longer have network:a.test connect"
    assert told in json.dumps(second) and json.dumps(third).count("changed your rights") == 1


def test_instructions_are_found_as_claude_code_users_write_them(ctx, provider):
    agent, project = ctx.agent(model=provider.model), ctx.folder()
    files = r"""mkdir -p .claude ~/.claude; echo Spaced. > 'my notes.md'; echo Whole. > whole.md
        echo "Top. @../my\ notes.md @$PWD/whole.md @~/outside.md" > .claude/CLAUDE.md
        echo '@~/.claude/rules.md @~/outside.md' > ~/.claude/CLAUDE.md
        echo Mine. > ~/.claude/rules.md; echo hush > ~/outside.md; echo Local. > CLAUDE.local.md"""
    ctx.ok(f"{files}; $R/agent/{agent} go; rm -r ~/.claude", cwd=project)
    words = ("Top.", "Spaced.", "Whole.", "Mine.", "Local.", "hush")
    assert [prompt(provider.requests[0]).count(word) for word in words] == [1, 1, 1, 1, 1, 0]


def test_many_added_tools_do_not_take_the_shipped_ones_descriptions(ctx, provider):
    agent = ctx.agent(model=provider.model)
    add = f"""for n in $(seq $1 $2); do d=$R/home/$UID/tool/extra$n.d; mkdir $d
        echo exec run > $d/entry; echo Extra. > $d/description
        echo "allow {agent}_t tool:extra$n execute" >> $R/agent/{agent}.d/policy; done
        $R/agent/{agent} go"""
    ctx.ok(f"add() {{ {add}; }}; add 1 30; add 31 41; rm -r $R/home/$UID/tool/extra*.d")
    some, many = map(prompt, provider.requests)
    assert "- extra30(): Extra." in some and "extra41()" in many and "Extra." not in many
    assert all("- fs.list(path?, glob?): List" in text for text in (some, many))
