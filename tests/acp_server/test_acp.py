"""`ctx acp`, driven by the protocol's own client library as an editor would."""

import asyncio
from contextlib import asynccontextmanager

import acp
import pytest
from acp import schema

from harness import web
from harness.instance import BIN, SLEEP, sleeping, wait_for
from harness.provider import Say, tsh


class Editor:
    def __init__(self):
        self.updates, self.asked, self.choices = [], [], []

    async def session_update(self, session_id, update, **_):
        self.updates.append(update)

    async def request_permission(self, session_id, tool_call, options, **_):
        self.asked.append(tool_call)
        if not self.choices:
            await asyncio.Event().wait()
        kind = self.choices.pop(0)
        chosen = next(option.option_id for option in options if kind in (option.kind, option.name))
        outcome = schema.AllowedOutcome(outcome="selected", option_id=chosen)
        return schema.RequestPermissionResponse(outcome=outcome)

    def of(self, kind):
        return [update for update in self.updates if update.session_update == kind]

    def text(self, kind="agent_message_chunk"):
        return "".join(update.content.text for update in self.of(kind))


@asynccontextmanager
async def connected(ctx, agent):
    editor, command = Editor(), (str(BIN / "ctx"), "acp", agent)
    async with acp.spawn_agent_process(editor, *command, env=ctx.env) as (link, _):
        hello = await link.initialize(acp.PROTOCOL_VERSION)
        assert hello.agent_capabilities.load_session
        yield editor, link


def said(text):
    return [schema.TextContentBlock(type="text", text=text)]


def test_an_editor_sees_text_diffs_and_the_plan_approves_and_loads_again(ctx, provider):
    project, agent = ctx.folder(), ctx.agent(model=provider.model)
    (project / "a.txt").write_text("old\n")
    ctx.ok(f"echo fs.write shell.exec > $R/agent/{agent}.d/approval")
    provider.script += [
        Say("Planning. ", [tsh("plan.update", steps=["write", "test"], done=1)]),
        Say(calls=[tsh("fs.write", path="a.txt", content="newer\n")]),
        Say(calls=[tsh("fs.replace", path="a.txt", old="newer", new="new")]),
        Say(calls=[tsh("shell.exec", cmd="rm a.txt")]),
        Say("It is done."),
    ]
    file = {"uri": f"file://{project}/b%20c.txt", "text": "attached words"}
    block = schema.EmbeddedResourceContentBlock(type="resource", resource=file)
    odd = schema.ResourceContentBlock(type="resource_link", name="x", uri="zed://[no-url")

    async def first():
        async with connected(ctx, agent) as (editor, link):
            editor.choices = ["allow_once", "reject_once"]
            name = (await link.new_session(str(project), mcp_servers=[])).session_id
            answer = await link.prompt(name, [*said("change it"), block, odd])
            assert answer.stop_reason == "end_turn"
            return editor, name

    editor, name = asyncio.run(first())
    assert editor.text() == "Planning. It is done." and len(editor.of("agent_message_chunk")) > 3
    assert [e.status for e in editor.of("plan")[0].entries] == ["completed", "in_progress"]
    write, replace, remove = editor.of("tool_call")
    diffs = [(d.path, d.old_text, d.new_text) for d in (*write.content, *replace.content)]
    assert diffs == [(f"{project}/a.txt", "old\n", "newer\n"), (f"{project}/a.txt", "newer", "new")]
    assert [call.tool_call_id for call in editor.asked] == [write.tool_call_id, remove.tool_call_id]
    assert [u.status for u in editor.of("tool_call_update")] == ["completed", "completed", "failed"]
    assert (remove.kind, remove.title) == ("execute", "rm a.txt")
    assert (project / "a.txt").read_text() == "new\n"
    assert f'{project}/b c.txt">\nattached words' in provider.requests[0]["messages"][-1]["content"]
    assert odd.uri in provider.requests[0]["messages"][-1]["content"]

    async def second():
        async with connected(ctx, agent) as (editor, link):
            (listed,) = (await link.list_sessions(str(project))).sessions
            assert listed.session_id == name and listed.title.startswith("change it")
            await link.load_session(str(project), name, mcp_servers=[])
            await link.set_session_mode(name, "plan")
            await link.prompt(name, said("and now?"))
            for bad, words in (
                (link.load_session(str(project), "missing", mcp_servers=[]), "no session"),
                (link.new_session("relative", mcp_servers=[]), "absolute"),
                (link.prompt(name, said(" ")), "empty"),
            ):
                with pytest.raises(acp.RequestError, match=words):
                    await bad
            return editor

    editor = asyncio.run(second())
    assert editor.text("user_message_chunk").startswith("change it")
    assert editor.text() == "Planning. It is done.you said: and now?"
    assert len(editor.of("tool_call")) == 3 and "read-only" in str(provider.requests[-1])


def test_cancel_ends_a_command_and_an_open_approval(ctx):
    agent = ctx.agent()
    ctx.ok(f"echo fs.write > $R/agent/{agent}.d/approval")

    async def drive():
        async with connected(ctx, agent) as (editor, link):
            name = (await link.new_session(str(ctx.folder()), mcp_servers=[])).session_id
            for task, has_begun in (
                (f'shell.exec {{"cmd": "{SLEEP}"}}', sleeping),
                ('fs.write {"path": "a", "content": ""}', lambda: editor.asked),
            ):
                turn = asyncio.create_task(link.prompt(name, said(task)))
                await asyncio.to_thread(wait_for, has_begun)
                await link.cancel(name)
                assert (await turn).stop_reason == "cancelled" and not sleeping()
            assert [update.status for update in editor.of("tool_call_update")] == ["failed"] * 2

    asyncio.run(drive())


def test_the_thread_says_once_that_the_editors_servers_are_left_out(ctx):
    agent = ctx.agent(model="debug/echo")
    server = schema.McpServerStdio(name="tickets", command="/bin/false", args=[], env=[])

    async def talk():
        async with connected(ctx, agent) as (editor, link):
            session = await link.new_session(cwd=str(ctx.folder()), mcp_servers=[server])
            for text in ("one", "two"):
                await link.prompt(session_id=session.session_id, prompt=said(text))
            return editor.text()

    text = asyncio.run(talk())
    assert text.count("tickets") == 1 and f"ctx mcp add NAME --allow {agent}" in text


def test_a_host_is_allowed_for_the_project(ctx):
    project, agent = ctx.folder(), ctx.agent()

    async def fetch(at):
        async with connected(ctx, agent) as (editor, link):
            editor.choices = ["Allow for this project"]
            name = (await link.new_session(str(project), mcp_servers=[])).session_id
            await link.prompt(name, said(f'shell.exec {{"cmd": "curl -sf http://{at}/"}}'))
            return editor

    with web.serving("127.0.0.2") as server:
        editor = asyncio.run(fetch(server.at))
    assert [call.title for call in editor.asked] == [f"Connect to {server.at}"] and server.requests
    assert f"network:{server.at} connect" in (project / ".ctx/project.toml").read_text()
