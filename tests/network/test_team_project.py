"""A second member of a team clones its project, and a task does real work with one secret."""

import json
import os
import subprocess

from harness.instance import running, wait_for
from harness.private_host import TOKEN, PrivateHost
from harness.provider import Provider, Say, tsh
from harness.secret_setting import serve_wheel
from harness.users import unprivileged

PAGE = "<p id=p></p><script>p.textContent = 6 * 7</script>"
BROWSER = "chromium --headless --no-sandbox --no-proxy-server"


def test_a_task_reads_an_issue_installs_tests_and_pushes_once_it_may():
    with (
        unprivileged() as user,
        running(user) as ctx,
        PrivateHost(ctx.folder()) as host,
        Provider() as provider,
    ):
        serve_wheel(host)
        host.pages["/issues/412"] = {"title": "The page shows no answer"}
        settings = f"""check = "{BROWSER} --dump-dom page.html | grep '>42<'"
            setup = "pip install -q -t site inhouse"
            allow = ["secret:work read"]
            env = {{ PIP_INDEX_URL = "{host.url}/simple" }}"""
        ctx.env["SSL_CERT_FILE"] = str(host.authority)
        first = f"""git config --global user.name U; git config --global user.email u@example.org
            git init -q; mkdir .ctx; cat > .ctx/project.toml; echo site > .gitignore
            git add -A; git commit -qm first; git clone -q --bare . {host.folder}/app.git"""
        ctx.ok(first, input=settings, cwd=ctx.folder())
        # git serves only a repository of the server's own user.
        subprocess.run(["chown", "-R", str(os.getuid()), host.folder / "app.git"], check=True)
        push = "git push -q origin HEAD:refs/heads/fix && echo pushed"
        commands = [
            f"curl -sS {host.url}/issues/412; python3 site/inhouse.py",
            f"echo '{PAGE}' > page.html; git add -A; git commit -qm fix; {push}",
            "",
            f"{push}; env; cat /proc/*/environ; grep -rs t0ken-tha[t] . /run /tmp /etc /home",
            "",
        ]

        def respond(body):
            cmd = commands.pop(0)
            return Say(calls=[tsh("shell.exec", cmd=cmd)]) if cmd else Say("Done.")

        provider.add_to(ctx).respond = respond
        clone = ctx.folder()
        remote = f"https://ann:{TOKEN}@{host.at}/app.git"
        ctx.ok(f"GIT_SSL_CAINFO=$SSL_CERT_FILE git clone -q {remote} {clone}")
        ctx.ok(f"ctx project trust --yes; ctx secret add work --host {host.at} --adopt", cwd=clone)
        ctx.ok(f"ctx task new fix --with coder@{provider.model} fix the flaky checkout", cwd=clone)
        wait_for(lambda: ctx.json("ctx task ls --json", cwd=clone)["check"] == "passed", 120)
        row = ctx.json("ctx task ls --json", cwd=clone)
        assert row["question"] == "May it change something with the secret work?"
        assert not (host.folder / "app.git/refs/heads/fix").exists()
        ctx.ok("ctx task answer fix yes; ctx task wait fix; ctx task take fix", cwd=clone)

        assert (host.folder / "app.git/refs/heads/fix").exists()
        assert ctx.ok("cat page.html", cwd=clone) == PAGE + "\n"
        seen = json.dumps(provider.requests)
        assert all(text in seen for text in ("shows no answer", "ours", "pushed\\n"))
        assert TOKEN not in seen
        holding = ctx.ok(f"grep -rls {TOKEN} $CTX_STATE $CTX_RUNTIME").split()
        assert holding == [f"{ctx.state}/user/{ctx.uid}/proxy-secrets/work"]
