"""ctx mcp serve, driven by the SDK's client and by the Inspector."""

import json
import shutil
import subprocess

import pytest
import trio
from mcp import Client, MCPError, StdioServerParameters

from harness import npm, odd_server
from harness.instance import BIN, SLEEP, sleeping, wait_for


def client(ctx, project, *words, **options):
    command = str(BIN / "ctx")
    words = ["mcp", "serve", *words]
    server = StdioServerParameters(command=command, args=words, env=ctx.env, cwd=project)
    return Client(server, **options)


async def said(session, tool, is_error=False, **given):
    result = await session.call_tool(tool, given)
    assert result.is_error == is_error, result
    return result.content[0].text


async def test_a_client_shares_memory_with_coder_and_stays_in_the_project(ctx):
    project = ctx.folder()
    ctx.ok(
        """git init -q; echo 'def greet(name): return name' > 'a b.py'; echo TOKEN=k7q2 > .env
        echo private > ../diary; ln -s ../diary link; mkdir -p .agents/skills/deploy
        printf -- '---\\ndescription: Ship it.\\n---\\nRun make.' > .agents/skills/deploy/SKILL.md
        ln -sfn debug/tool $R/model/main; ctx down""",
        cwd=project,
    )
    async with client(ctx, project, "--name", "codex") as session:
        tools = {tool.name: tool for tool in (await session.list_tools()).tools}
        assert " ".join(sorted(tools)) == (
            "fs_map fs_outline fs_read fs_refs handoff_read handoff_write lesson_propose"
            " memory_add memory_read memory_search msg_read msg_send skill_read"
        )
        assert "deploy: Ship it." in tools["skill_read"].description
        assert await said(session, "skill_read", name="deploy") == "Run make."

        await said(session, "memory_add", text="The staging port is 8443.")
        found = ctx.call("coder", "memory.search", {"query": "staging"}, cwd=project)["content"]
        assert "8443" in found
        ctx.call("coder", "memory.add", {"text": "Releases leave on Tuesdays."}, cwd=project)
        assert "Tuesdays" in await said(session, "memory_search", query="releases")
        assert "8443" not in ctx.sh("ctx memory search staging", cwd=ctx.folder()).stdout

        lesson = (await said(session, "lesson_propose", text="Always run make first.")).split()[0]
        assert "not been accepted" in await said(session, "memory_read", True, id=lesson)
        await said(session, "handoff_write", done="the parser", next="the printer")
        brief = (await session.get_prompt("brief")).messages[0].content.text
        assert "the printer" in brief and "make first" not in brief

        await said(session, "msg_send", to="user", text="Done.")
        assert "agent:codex" in ctx.ok("ctx msg read; ctx msg send codex Thanks", cwd=project)
        assert "Thanks" in await said(session, "msg_read")

        assert "return name" in await said(session, "fs_read", path=f"{project}/a b.py")
        assert "a b.py" in await said(session, "fs_refs", symbol="greet")
        assert "k7q2" not in await said(session, "fs_read", path=".env")
        for path in ("../diary", "link", "/workspace/link", "/etc/passwd"):
            assert "outside the project" in await said(session, "fs_read", True, path=path)
        assert "no tool 'fs_write'" in await said(session, "fs_write", True, path="x", content="")
        assert "query: Field required" in await said(session, "memory_search", True)

        [resource] = (await session.list_resources()).resources
        for uri in (str(resource.uri), "cortexfs://outline/a%20b.py"):
            assert "greet" in (await session.read_resource(uri)).contents[0].text
        with pytest.raises(MCPError, match="outside the project"):
            await session.read_resource("cortexfs://outline/..%2Fdiary")


async def test_with_an_agent_it_offers_that_agents_tools_sandbox_policy_and_terminal(ctx):
    project, agent = ctx.folder(), ctx.agent()
    odd = shutil.copy(odd_server.__file__, ctx.base / "odd.py")
    ctx.ok(f"ctx mcp add odd --allow {agent} -- python3 {odd}")
    allowed = ctx.call(agent, "tools", {}, "--temp")["content"].replace(".", "_").split()
    async with client(ctx, project, "--agent", agent, mode="legacy") as session:
        assert sorted(tool.name for tool in (await session.list_tools()).tools) == sorted(allowed)
        await said(session, "bash", cmd="kept=yes; echo made > made.txt")
        assert (await said(session, "bash", cmd="echo $kept $PWD")).strip() == f"yes {project}"
        assert (project / "made.txt").read_text() == "made\n"
        await said(session, "shell_exec", True, cmd=f"ls {ctx.state}")
        assert (await session.call_tool("odd_leak")).structured_content["key"] == "no key"
        with ctx.talk(agent) as talk:
            talk.send(op="watch", directory=str(project))
            assert "echo made > made.txt" in talk.until("output")[-1]["text"]

        async with trio.open_nursery() as nursery:
            nursery.start_soon(session.call_tool, "shell_exec", {"cmd": SLEEP})
            await trio.to_thread.run_sync(wait_for, sleeping)
            nursery.cancel_scope.cancel()
        await trio.to_thread.run_sync(wait_for, lambda: not sleeping())

        ctx.ok(f"""ctx policy revoke {agent} tool:fs.write execute; ctx agent stop {agent}
            echo bash > $R/agent/{agent}.d/approval""")
        assert "no tool" in await said(session, "fs_write", True, path="x", content="")
        assert "approval" in await said(session, "bash", True, cmd="true")
        assert await said(session, "fs_read", path="made.txt") == "made\n"


async def test_a_clients_calls_are_a_run_with_limits_undo_and_savings(ctx):
    project, agent = ctx.folder(), ctx.agent()
    source = "".join(f"def f{n}():\n" + "    x = 1 + 2 + 3\n" * 30 for n in range(100))
    (project / "big.py").write_text(source)
    ctx.ok(f"echo steps=3 > $R/agent/{agent}.d/limits")
    async with client(ctx, project, "--agent", agent, mode="legacy") as session:
        assert "f99" in await said(session, "fs_read", path="big.py")
        for name in "ab":
            await said(session, "shell_exec", cmd=f"touch {name}")
        for _ in range(2):
            assert "steps=3" in await said(session, "shell_exec", True, cmd="touch c")

    def runs():
        return ctx.json(f"ctx agent runs {agent} --json", cwd=project)

    [run] = wait_for(lambda: [run for run in runs() if run["end"]])
    assert run["files"] == 2
    ctx.ok(f"ctx agent undo {agent}", cwd=project)
    assert [path.name for path in project.iterdir()] == ["big.py"]
    [row] = [row for row in ctx.json("ctx usage --by agent --json") if row["agent"] == agent]
    assert row["saved_tokens"] > 1000


def test_a_killed_server_leaves_no_process_and_lets_its_agent_sleep(ctx):
    agent = ctx.agent()
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}}
    hello["clientInfo"] = {"name": "x", "version": "1"}
    call = {"name": "bash", "arguments": {"cmd": f"{SLEEP} &"}}
    with ctx.popen(f"exec ctx mcp serve --agent {agent}", stdin=subprocess.PIPE) as server:
        for method, params in (("initialize", hello), ("tools/call", call)):
            request = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
            print(json.dumps(request), file=server.stdin, flush=True)
            assert "result" in json.loads(server.stdout.readline())
        wait_for(sleeping)
        server.kill()
    wait_for(lambda: not sleeping())
    ctx.ok(f"echo idle=1 > $R/agent/{agent}.d/limits")
    # The limit is read when a connection ends, and the server's may have ended before the edit.
    with ctx.talk(agent) as talk:
        talk.send(op="ping")
        assert talk.read() == {"type": "pong"}
    wait_for(lambda: ctx.ok(f"cat $R/agent/{agent}.d/status") == "sleeping\n")


def test_the_inspector_calls_a_tool(ctx):
    project, build = ctx.folder(), npm.modules() / "@modelcontextprotocol/inspector-cli/build"
    # It looks for its own package.json from the current directory.
    answer = ctx.ok(
        f"""node cli.js --cli ctx mcp serve --workspace {project} \\
        --method tools/call --tool-name memory_add --tool-arg 'text=The cache is Redis.'""",
        cwd=build,
    )
    identity = json.loads(answer)["content"][0]["text"]
    assert "Redis" in ctx.ok(f"ctx memory show {identity}", cwd=project)
