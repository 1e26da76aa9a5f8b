"""The options that a model uses to find, read, edit and review code."""

import json

from harness.instance import calls


def results(ctx, agent, project, *pairs):
    events = ctx.ok(f"$R/agent/{agent} --json", input=calls(*pairs), cwd=project).splitlines()
    return [e["content"] for e in map(json.loads, events) if e["type"] == "tool_result"]


def test_edits_are_whole_or_not_at_all_and_broken_syntax_is_named(ctx):
    project = ctx.folder()
    (project / "a.py").write_bytes(b"x = 1\r\ny = 2\r\n")
    first, second = {"old": "x = 1\n", "new": "x = (\n"}, {"old": "2", "new": "3"}
    failed, unchanged, broken, numbered, deleting, bad_json, still_bad = results(
        *(ctx, ctx.agent(), project),
        ("fs.replace", {"path": "a.py", "edits": [first, {"old": "z", "new": ""}]}),
        ("fs.read", {"path": "a.py"}),
        ("fs.replace", {"path": "a.py", "edits": [first, second]}),
        ("fs.read", {"path": "a.py", "lines": "2-", "numbers": True}),
        ("fs.replace", {"path": "a.py", "old": "y"}),
        ("fs.write", {"path": "a.json", "content": "{,}"}),
        ("fs.write", {"path": "a.json", "content": "{,,}"}),
    )
    assert failed.startswith("no edit was made, since in edit 2")
    assert (unchanged, numbered) == ("x = 1\r\ny = 2\r\n", "2\ty = 3\r\n")
    assert "give old and new" in deleting
    assert ["syntax error" in text for text in (broken, bad_json, still_bad)] == [True, True, False]


def test_the_reviewer_sees_a_change_and_finds_files_and_text(ctx):
    project = ctx.folder()
    commit = "git add .; git -c user.name=u -c user.email=u@v commit -qm a"
    files = "git init -q; mkdir d; printf 'a\\nOld\\nc\\n' > d/f.py; echo d/x.py > .gitignore"
    ctx.ok(f"{files}; {commit}; sed -i s/Old/New/ d/f.py; touch new d/x.py", cwd=project)
    patch, option, listed, found = results(
        *(ctx, ctx.agent(source="reviewer"), project),
        ("git.diff", {}),
        ("git.diff", {"base": "--output=/tmp/x"}),
        ("fs.list", {"glob": "*.py"}),
        ("fs.search", {"pattern": "new", "context": 1, "ignore_case": True}),
    )
    assert "-Old\n+New\n" in patch and patch.endswith("fs.read]\nnew\n")
    assert "--output" in option and "+New" not in option
    assert (listed, found) == ("d/f.py\n", "d/f.py-1-a\nd/f.py:2:New\nd/f.py-3-c\n")
