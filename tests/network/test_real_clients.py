"""The real gh, glab and uv use a secret through the proxy, over TLS, with servers on loopback."""

import os
import subprocess
from pathlib import Path

import pytest

from harness.private_host import TOKEN, PrivateHost
from harness.secret_setting import Setting, serve_wheel

pytestmark = [pytest.mark.toolchains, pytest.mark.timeout(900)]

FORGE = "127.0.0.9"
# Each would otherwise call its maker.
QUIET = {
    "GH_NO_UPDATE_NOTIFIER": "1",
    "GH_TELEMETRY": "false",
    "GLAB_CHECK_UPDATE": "false",
    "GLAB_SEND_TELEMETRY": "false",
}
LOOK = "env; cat /proc/*/environ; grep -rs t0ken-tha[t] /run /tmp /etc /home"


@pytest.fixture(scope="module")
def programs():
    script = Path(__file__).parents[2] / "packaging/conda-programs.sh"
    return subprocess.check_output(["sh", script], text=True).strip()


def setting_for(ctx, host, programs):
    setting = Setting(ctx, host)
    setting.env |= QUIET | {"PATH": f"{programs}:{ctx.env['PATH']}"}
    lines = "".join(f"{name}={value}\n" for name, value in QUIET.items())
    ctx.ok(f"cat >> $R/agent/{setting.agent}.d/env", input=lines)
    return setting


@pytest.fixture
def forge(ctx, programs):
    if os.getuid():
        pytest.skip("gh takes no port in a host's name, and only root can serve port 443")
    with PrivateHost(ctx.folder(), FORGE, port=443) as host:
        yield setting_for(ctx, host, programs)


def write_settings(setting, name, text):
    (path := setting.ctx.home / ".config" / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o600)


def add_from_login(setting, name):
    add = f"ctx secret add {name} --host {FORGE}"
    assert TOKEN not in setting.ctx.ok(add, cwd=setting.project, env=setting.env)
    setting.ctx.ok(f"ctx policy allow {setting.agent} secret:{name} read")


def test_uv_installs_from_a_private_index_with_an_adopted_login(ctx, programs):
    with PrivateHost(ctx.folder()) as host:
        serve_wheel(host)
        setting = setting_for(ctx, host, programs)
        setting.env["UV_DEFAULT_INDEX"] = f"https://ann:{TOKEN}@{host.at}/simple"
        install = "uv pip install -q --no-python-downloads --target /tmp/site inhouse"
        seen = setting.add("--adopt").shell(f"{install} && python3 /tmp/site/inhouse.py; {LOOK}")
    assert seen.startswith("ours\n") and "UV_DEFAULT_INDEX=" in seen and TOKEN not in seen


def test_gh_reads_an_issue_and_comments_only_with_the_rule_to_write(forge):
    login = (
        f"{FORGE}: {{oauth_token: {TOKEN}, user: ann, users: {{ann: {{oauth_token: {TOKEN}}}}}}}"
    )
    write_settings(forge, "gh/hosts.yml", login)
    write_settings(forge, "gh/config.yml", 'version: "1"')
    issue = {"__typename": "Issue", "id": "x", "number": 7, "title": "It is flaky"}
    found = {"data": {"repository": {"hasIssuesEnabled": True, "issue": issue}}}
    forge.host.pages["/api/graphql"] = found
    add_from_login(forge, "github")
    where = f"7 -R {FORGE}/team/app"
    seen = forge.shell(f"gh issue view {where} --json title; {LOOK}")
    assert "It is flaky" in seen and TOKEN not in seen

    def mutations():
        return [asked for asked in forge.host.requests if b"mutation" in asked.body]

    assert "secret:github write" in forge.shell(f"gh issue comment {where} -b hello")
    assert not mutations()
    forge.shell(f"gh issue comment {where} -b hello", "--allow 'secret:github write'")
    assert [asked.headers["authorization"] for asked in mutations()] == [f"Bearer {TOKEN}"]


def test_glab_reads_an_issue_and_may_not_close_it(forge):
    login = f"hosts: {{{FORGE}: {{token: {TOKEN}}}}}"
    write_settings(
        forge, "glab-cli/config.yml", f"check_update: false\ntelemetry: false\n{login}\n"
    )
    forge.host.pages["/api/v4/projects/team/app/issues/7"] = {"title": "It is flaky"}
    add_from_login(forge, "gitlab")
    call = f"GITLAB_HOST={FORGE} glab api projects/team%2Fapp/issues/7"
    seen = forge.shell(f"{call}; {LOOK}")
    assert "It is flaky" in seen and TOKEN not in seen
    assert "secret:gitlab write" in forge.shell(f"{call} -X PUT -f state_event=close")
    assert {asked.method for asked in forge.host.requests} == {"GET"}
