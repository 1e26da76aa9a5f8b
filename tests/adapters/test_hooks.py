"""The hooks that adapted coding agents call."""

import json
import shlex

import pytest

from cortexfs.adapters import hooks


@pytest.mark.parametrize(
    "event,said",
    [
        ({"error": "no such file"}, "no such file"),
        ({"error": "stopped", "is_interrupt": True}, ""),
        ({"error_message": "denied"}, "denied"),
        ({"tool_response": {"error": {"message": "bad path"}}}, "bad path"),
        ({"tool_response": {"llmContent": "Output: boom\nExit Code: 2"}}, "boom\nExit Code: 2"),
        ({"tool_response": {"llmContent": "Output: fine\nExit Code: 0"}}, ""),
        ({"tool_response": "Exit Code: 2", "tool_name": "read_file"}, ""),
        ({"extra": {"result": '{"output": "boom", "exit_code": 1}'}}, "boom\nexit status 1"),
        ({"tool_response": [1], "extra": 2}, ""),
    ],
)
def test_only_a_failed_call_counts(event, said):
    assert hooks.failure_in({"tool_name": "run_shell_command"} | event) == said


def test_a_commands_status_is_read_from_the_transcript_of_codex(tmp_path):
    items = ({"id": f"call_{status}", "exit_code": status} for status in (0, 2))
    lines = "".join(json.dumps({"payload": {"item": item}}) + "\n" for item in items)
    (transcript := tmp_path / "rollout.jsonl").write_text(f'{lines}{{"torn": "call_2')
    event = {"turn_id": "t", "transcript_path": str(transcript), "tool_response": "said"}
    said = [hooks.failure_in(event | {"tool_use_id": f"call_{n}"}) for n in (0, 1, 2)]
    assert said == ["", "", "said\nexit status 2"]


def test_the_hooks_as_written_give_the_brief_and_feed_reflection(ctx):
    project = ctx.folder()
    ctx.ok("ctx handoff write --done lexer --next 'the parser'; ctx adapt claude-code", cwd=project)
    written = json.loads((project / ".claude/settings.json").read_text())["hooks"]

    def fire(name, **event):
        line = shlex.quote(written[name][0]["hooks"][0]["command"])
        event = json.dumps(event | {"cwd": str(project)})
        return ctx.json(f"env -i HOME=$HOME sh -c {line}", input=event, cwd="/")

    assert "the parser" in fire("SessionStart")["hookSpecificOutput"]["additionalContext"]
    for session in ("../a", "b"):
        call = {"tool_name": "Bash", "tool_input": {"command": "make", "other": "private"}}
        fire("PostToolUseFailure", session_id=session, error="Exit code 2\ncc: not found", **call)
    [found] = ctx.json("ctx lesson reflect --json", cwd=project)
    assert found["lesson"] == "Bash `make` keeps failing: cc: not found"
    assert "private" not in ctx.ok("cat $R/home/$UID/agent/claude-code/session/*/events.jsonl")
    assert "not valid JSON" in ctx.fails(0, "echo nonsense | ctx hook claude-code tool")
    assert "limit of 16 MiB" in ctx.fails(0, "ctx hook claude-code tool < /dev/zero")


@pytest.mark.parametrize(
    "event,paths",
    [
        ({"tool_name": "Edit", "tool_input": {"file_path": "/a/b.py"}}, ["/a/b.py"]),
        ({"tool_name": "Read", "tool_input": {"file_path": "/a/b.py"}}, []),
        ({"tool_input": {"command": "*** Update File: a b\r\n+x\n*** Add File: c"}}, ["a b", "c"]),
        ({"tool_name": "write", "tool_input": [1]}, []),
    ],
)
def test_the_files_of_an_edit_are_found(event, paths):
    assert hooks.edited_in(event) == paths


def test_hooks_capture_a_turn_recall_it_once_and_hold_back_an_edit_once(ctx):
    project = ctx.folder()

    def fire(hook, session, **event):
        event = json.dumps(event | {"cwd": str(project), "session_id": session})
        return ctx.json(f"ctx hook claude-code {hook}", input=event).get("hookSpecificOutput", {})

    assert fire("prompt", "one", prompt="Staging moved to port 6543, password: hunter2") == {}
    fire("answer", "one", last_assistant_message="I have changed deploy.toml.")
    recalled = fire("prompt", "two", prompt="Which port is staging on?")["additionalContext"]
    assert "6543" in recalled and "deploy.toml" in recalled and "claude-code/one" in recalled
    assert fire("prompt", "two", prompt="And staging's port again?") == {}
    ctx.ok(
        "! grep -r hunter2 $R/home/$UID; ctx lesson teach Run make after editing a.sql.",
        cwd=project,
    )
    edit = {"tool_name": "Write", "tool_input": {"file_path": "db/a.sql"}}
    assert "Run make" in fire("edit", "two", **edit)["permissionDecisionReason"]
    assert fire("edit", "two", **edit) == {}
    files = "".join(f"*** Update File: {name}/a.sql\n" for name in "xyz")
    patch = {"tool_name": "apply_patch", "tool_input": {"command": f"*** Begin Patch\n{files}"}}
    assert fire("edit", "two", **patch)["permissionDecisionReason"].count("Run make") == 1
    assert fire("edit", "two", **patch) == {}
    assert (
        ctx.ok("ctx agent sessions claude-code rm one >&2; ctx memory search 6543", cwd=project)
        == ""
    )
