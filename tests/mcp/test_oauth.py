"""A remote server made with the SDK: login, tokens, resources, prompts and the session's end."""

import json
import re
import urllib.request

import pytest
import trio
from mcp.shared.auth import OAuthClientInformationFull

from cortexfs.abi.errors import CtxError
from cortexfs.mcp.client import oauth
from cortexfs.mcp.client.server_definition import LOGIN_FILE, ServerDefinition, read_login
from harness import oauth_server
from harness.instance import calls, wait_for


def with_browser(ctx, command, **env):
    """Run a command, open the login page that it prints, and return its output."""
    with ctx.popen(command, env={"BROWSER": "true"} | env) as process:
        line = process.stderr.readline()
        url = re.search(r"http://127\.0\.0\.1:\S+", line)
        assert url, line + process.stderr.read()
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url[0]).close()
        out, err = process.communicate()
    assert process.returncode == 0, err
    return out


def test_a_login_serves_an_agent_renews_itself_and_stays_out_of_its_reach(ctx):
    agent = ctx.agent()

    def texts(*pairs):
        events = map(
            json.loads, ctx.ok(f"$R/agent/{agent} --json", input=calls(*pairs)).split("\n")[:-1]
        )
        return [event["content"] for event in events if event["type"] == "tool_result"]

    with oauth_server.serving() as issuer:
        add = f"ctx mcp add wiki --url {issuer.url} --allow {agent}"
        assert "needs a login\nrun this on a terminal or with --login" in ctx.fails(1, add)
        assert "wiki has 5 tools" in with_browser(ctx, f"{add} --login")
        issuer.access.clear()  # The token is now refused, and must be renewed in the sandbox.
        loaded, token, listed, page, prompts, prompt, found = texts(
            ("load", {"name": "wiki.token"}),
            ("wiki.token", {}),
            ("wiki.list_resources", {}),
            ("wiki.read_resource", {"uri": "wiki://page/tea"}),
            ("wiki.list_prompts", {}),
            ("wiki.get_prompt", {"name": "review", "arguments": {"topic": "tea"}}),
            (
                "shell.exec",
                {"cmd": "grep -rls 'oauth-[ar]' /run/cortexfs/mcp /ctx /home; echo end"},
            ),
        )
        assert loaded.endswith("Read the index first.]") and token == "you sent [key OAUTH_TOKEN]"
        assert "wiki://index" in listed and "wiki://page/{name}" in listed and "topic" in prompts
        assert (page, prompt, found) == ("The page tea.", "Review tea.", "end\n")
        [file] = ctx.ok(f"grep -rl oauth-refresh- {ctx.state} {ctx.runtime}").split()
        assert ctx.ok(f"stat -c %a {file}") == "600\n" and "/mcp/wiki/" in file

        ctx.ok(f"echo wiki.token >> $R/agent/{agent}.d/pin; $R/agent/{agent} -s pinned tools")
        assert "index first" in (ctx.session(agent, "pinned") / "context/prefix.json").read_text()

        issuer.requests.clear()
        ctx.ok(f"ctx agent stop {agent}")
        wait_for(lambda: ("DELETE", "/mcp") in issuer.requests)
        assert ctx.ok("ctx mcp login wiki --out") == "logged out of wiki\n" and not issuer.refresh
        assert "log in: ctx mcp login wiki" in texts(("wiki.token", {}))[0]
        assert with_browser(ctx, "ctx mcp login wiki") == "logged in to wiki\n"
        assert texts(("wiki.token", {}))[0].startswith("you sent")
        ctx.ok(f"ctx agent stop {agent}; ctx mcp rm wiki")
        assert not issuer.refresh and not ctx.sh(f"grep -rl oauth-refresh- {ctx.state}").stdout


@pytest.mark.mcp_servers
def test_a_server_that_registers_no_clients_takes_one_that_the_user_names(ctx):
    with oauth_server.serving(registers=False) as issuer:
        add = f"ctx mcp add own --url {issuer.url} --login"
        [redirect] = re.findall(r"redirect URI (\S+), and give --client-id", ctx.fails(13, add))
        issuer.clients["mine"] = OAuthClientInformationFull(
            client_id="mine",
            client_secret="a-client-secret",
            redirect_uris=[redirect],
            token_endpoint_auth_method="client_secret_basic",
        )
        with_browser(ctx, f"{add} --client-id mine --key SECRET", SECRET="a-client-secret")
        issuer.access.clear()
        assert ctx.ok("tsh own.read_resource wiki://index") == "All pages.\n"


def test_an_issuer_counts_only_after_a_login_and_only_for_that_url(tmp_path):
    with oauth_server.serving(registers=False) as issuer:
        server = ServerDefinition("own", url=issuer.url)
        with pytest.raises(CtxError, match="only OAuth clients that it knows"):
            trio.run(oauth.log_in, server, {}, str(tmp_path))
        assert not (tmp_path / LOGIN_FILE).exists()

        first = "http://127.0.0.1:1"
        login = {"server": issuer.url, "issuer": first, "token_endpoint": f"{first}/token"}
        (tmp_path / LOGIN_FILE).write_text(json.dumps(login))
        assert not read_login(ServerDefinition("own", url=f"{issuer.url}2"), str(tmp_path))
        server.client_id, server.client_secret = "mine", "a-client-secret"
        with pytest.raises(CtxError, match="not your client's issuer"):
            trio.run(oauth.log_in, server, {}, str(tmp_path))
