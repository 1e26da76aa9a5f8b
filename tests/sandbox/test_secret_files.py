"""Secrets are masked by name and by content, wherever and whenever they appear, and no further."""

import base64
import hashlib
import json
import subprocess

import pytest

from cortexfs.agents.programs.masked_command import masked_command
from cortexfs.sandbox.workspace import dotenv, secret_content
from harness.instance import unique, wait_for

SECRET = "Zq7rT2mXw9Lk"
TOKEN = "ghp_" + SECRET * 3
BODY = SECRET + base64.b64encode(hashlib.sha512(b"made up").digest()).decode()[:52]
COMMIT = "git init -q; git add -A; git -c user.name=a -c user.email=a@example.org commit -qm one"


def pem(label, body=BODY):
    return f"-----BEGIN {label}-----\n{body}\n-----END {label}-----\n"


KEY = pem("OPENSSH PRIVATE KEY")
CERTIFICATE = pem("CERTIFICATE", "QUJD" * 16)


def folder_with(ctx, files):
    folder = ctx.folder()
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def shell(ctx, agent, cmd, project, flags="", **options):
    return ctx.call(agent, "shell.exec", {"cmd": cmd}, flags, cwd=project, **options)["content"]


@pytest.mark.parametrize("flags", ["", "--isolate"])
def test_the_usual_secret_files_are_masked(ctx, flags):
    names = """.env~ .env-prod #.env# prod.env.bak .dev.vars secrets.yaml .streamlit/secrets.toml
        credentials.json client_secret_1.json terraform.tfstate terraform.tfstate.backup kubeconfig
        .htpasswd .my.cnf .s3cfg .vault_pass.txt release.jks a.ppk"""
    files = dict.fromkeys(names.split(), f"db={SECRET}\n") | {
        "deploy_key": KEY,
        "ops/AuthKey.p8": pem("PRIVATE KEY"),
        "k8s/secrets.yml": f"db: {SECRET}\n{CERTIFICATE}",
        "noted.pem": f"password: {SECRET}\n{CERTIFICATE}",
        "both.pem": CERTIFICATE + KEY,
        "app-4711.json": json.dumps({"type": "service_account", "private_key": KEY}),
        "token.json": json.dumps({"refresh_token": SECRET * 3}),
        "setenv.sh": f"export GH={TOKEN}\n",
        "config.yml": f"retries: 3\ngithub: {TOKEN}\n",
    }
    cmd = f"grep -rl {SECRET} . ; cat config.yml"
    output = shell(ctx, ctx.agent(), cmd, folder_with(ctx, files), flags)
    assert output.startswith("retries: 3\ngithub: \n[") and "more of the hidden files" in output


def test_a_private_key_is_masked_under_any_extension(ctx):
    project = folder_with(ctx, dict.fromkeys(("deploy.2024", "a.sshkey", "host.eu"), KEY))
    start = bytes.fromhex("302e020100300506032b657004220420")
    (project / "signer.der").write_bytes(start + SECRET.encode().ljust(32))
    (project / "notes.log").write_text(f"an ordinary line with {SECRET}\n")
    said = shell(ctx, ctx.agent(), f"grep -rl {SECRET} .", project)
    assert said.startswith("./notes.log\n[")


@pytest.mark.parametrize("right", ["read", "write"])
def test_a_shared_space_is_masked_also_while_the_sandbox_runs(ctx, right):
    space, project = unique("space"), ctx.folder()
    ctx.ok(f"ctx shared new {space}")
    agent, data = ctx.agent(f"shared:{space} {right}"), ctx.root / "shared" / space / "data"
    ctx.ok(f"echo customers.csv >> $R/agent/{agent}.d/hide")
    for name, text in {"customers.csv": SECRET, "deploy": KEY, "plan": f"open {SECRET}"}.items():
        (data / name).write_text(text)
    cmd = f"cd /ctx/shared/{space}/data; grep -rl {SECRET} .; touch new 2>/dev/null ||:"
    assert shell(ctx, agent, cmd, project, "-s one").startswith("./plan\n[")
    ctx.ok(f"mkdir sub; echo PASSWORD={SECRET} | tee sub/.env x; mv x customers.csv", cwd=data)
    assert shell(ctx, agent, cmd, project, "-s one").startswith("./plan\n[")
    assert (data / "new").exists() == (right == "write")


def test_a_file_found_by_content_names_the_line_that_shows_it(ctx):
    agent, project = ctx.agent(), folder_with(ctx, {"deploy_key": KEY})
    assert "`!/deploy_key`" in shell(ctx, agent, "cat deploy_key", project)
    ctx.ok(f"echo '!/deploy_key' >> $R/agent/{agent}.d/hide")
    assert shell(ctx, agent, "cat deploy_key", project) == KEY


@pytest.mark.parametrize("flags", ["", "--isolate"])
def test_source_certificates_and_committed_fixtures_are_shown(ctx, flags):
    files = {
        "ca.pem": f"# Issuer: a\n{CERTIFICATE}",
        "keys.py": f'KEY = """{KEY}"""\n',
        "tests/certs/server.key": KEY,
        "tests/host_key": KEY,
        "google-services.json": json.dumps({"current_key": "AIza" + SECRET * 3}),
        "chart/secrets.yaml": 'password: "{{ .Values.password }}"\n',
        ".env.test": "STRICT=1\nFLAVOUR=pedantic\n",
    }
    ctx.ok(COMMIT, cwd=(project := folder_with(ctx, files)))
    cmd = f"cat {' '.join(files)}; touch {' '.join(files)}"
    assert shell(ctx, ctx.agent(), cmd, project, flags) == "".join(files.values())


def test_a_key_among_fixtures_is_masked_unless_it_is_the_committed_one(ctx):
    other = pem("PRIVATE KEY", "QUJD" * 16)
    project = folder_with(ctx, {"tests/a.key": other, "tests/b": other, "deploy_key": KEY})
    ctx.ok(f"{COMMIT}; tee tests/a.key tests/b tests/new < deploy_key", cwd=project)
    assert SECRET not in shell(ctx, ctx.agent(), "cat tests/* deploy_key", project)


def test_a_line_of_the_users_hides_a_file_whole(ctx):
    agent, project = ctx.agent(), folder_with(ctx, {".env": "STRICT=1\n"})
    ctx.ok(f"echo /.env >> $R/agent/{agent}.d/hide")
    assert "STRICT" not in shell(ctx, agent, "cat .env", project)


def test_harmless_values_stay_and_every_read_of_a_mask_is_noted(ctx):
    agent, project = ctx.agent(), folder_with(ctx, {".env": f"STRICT=1\nAPI_KEY={SECRET}\n"})
    flags = f"-s {unique('session')}"
    for _ in range(2):
        output = shell(ctx, agent, ". ./.env; echo $STRICT $API_KEY", project, flags)
        assert output.startswith("1 hidden\n") and "`!/.env`" in output
    assert shell(ctx, agent, "ls -A", project, flags) == ".env\n"


def test_the_history_of_a_dotenv_file_is_not_printed(ctx):
    text = f"API_KEY={SECRET}\n"
    project = folder_with(ctx, {".env": text, "old.env": text, ".env.test": "STRICT=1\n"})
    ctx.ok(f"{COMMIT}; rm old.env; {COMMIT}", cwd=project)
    output = shell(ctx, ctx.agent(), "git log -p", project)
    assert SECRET not in output and "+STRICT=1" in output


def test_a_secret_that_the_user_saves_during_a_run_is_masked(ctx):
    project = folder_with(ctx, {".env.example": "API_KEY=fill-in\n"})
    script = """cp .env.example .env.local; touch began; read go
        timeout 10 sh -c "until grep -q hidden last.env; do sleep 0.05; done"
        cat .env .env.local deploy_key last.env"""
    with ctx.popen(f"ctx run sh -c '{script}'", cwd=project, stdin=subprocess.PIPE) as run:
        wait_for((project / "began").exists)
        (project / "deploy_key").write_text(KEY)
        for name in (".env", ".env.local", "last.env"):
            (project / name).write_text(f"API_KEY={SECRET}\n")
        output, notes = run.communicate("\n", timeout=30)
    assert output.startswith("API_KEY=hidden\n" * 2) and SECRET not in output
    assert "is hidden" in notes


def test_what_the_sandbox_writes_or_copies_stays_usable(ctx):
    project = folder_with(ctx, {".env.example": f"API_KEY={SECRET}\n"})
    cmd = """set -e; cp .env.example .env; echo DB_PASSWORD=dev4711 >> .env
        openssl genpkey -algorithm ed25519 -out tls.key"""
    agent, flags = ctx.agent(), f"-s {unique('session')}"
    assert shell(ctx, agent, cmd, project, flags) == ""
    output = shell(ctx, agent, "cat .env; openssl pkey -in tls.key -noout", project, flags)
    assert output == f"API_KEY={SECRET}\nDB_PASSWORD=dev4711\n"


def test_hide_holds_in_a_repository_on_the_path(ctx):
    files = {
        "bin/tool": "",
        "deploy/.env": f"A={SECRET}\n",
        "deploy/key": KEY,
        "deploy/a": "seen\n",
    }
    ctx.ok("git init -q", cwd=(ops := folder_with(ctx, files)))
    env = {"PATH": f"{ops}/bin:{ctx.env['PATH']}"}
    output = shell(
        ctx,
        ctx.agent(),
        f"cat {ops}/deploy/a {ops}/deploy/.env {ops}/deploy/key",
        ctx.folder(),
        env=env,
    )
    assert output.startswith("seen\nA=hidden\n") and SECRET not in output


@pytest.mark.parametrize("flags", ["", "--isolate"])
def test_a_links_target_stays_masked_once_the_link_is_gone(ctx, flags):
    agent, project = ctx.agent(), folder_with(ctx, {"conf/dev.vals": f"A={SECRET}\n"})
    (project / ".env").symlink_to("conf/dev.vals")
    assert shell(ctx, agent, "rm .env", project, f"-s one {flags}") == ""
    ctx.ok(f"ctx agent stop {agent}")
    assert shell(ctx, agent, "cat conf/dev.vals", project, "-s one").startswith("A=hidden\n")


def test_a_links_target_is_masked_in_a_copy_that_starts_before_the_link(ctx):
    project = folder_with(ctx, {".gitignore": "conf\n", "conf/dev.vals": f"A={SECRET}\n"})
    ctx.ok(f"{COMMIT}; ln -s conf/dev.vals .env", cwd=project)
    output = shell(ctx, ctx.agent(), "cat conf/dev.vals", project, "--isolate --from HEAD")
    assert output.startswith("A=hidden\n")


def test_a_token_in_a_command_line_is_stored_nowhere(ctx):
    project = ctx.folder()
    assert ctx.ok(f"ctx run env GH_TOKEN={TOKEN} printenv GH_TOKEN | wc -c", cwd=project) == "41\n"
    ctx.ok(f"ctx run -s typed env GH_TOKEN={TOKEN[:-1]}y true", cwd=project)
    assert "GH_TOKEN=[secret]" in ctx.ok("ctx agent runs coder --json", cwd=project)
    assert ctx.sh(f"grep -rlas {TOKEN[:-1]}y {ctx.state} {ctx.runtime}").stdout == ""


@pytest.mark.parametrize(
    "typed,stored",
    [
        ("env DB_PASSWORD=abc make", "env DB_PASSWORD=[secret] make"),
        ("tool --api-key abc --token=def x", "tool --api-key [secret] --token=[secret] x"),
        ("curl -u me:abc123 localhost", "curl -u me:[secret] localhost"),
        ("env MAX_TOKENS=5 pytest -k token", "env MAX_TOKENS=5 pytest -k token"),
    ],
)
def test_a_command_line_loses_only_its_secrets(typed, stored):
    assert masked_command(typed.encode().split()) == stored


@pytest.mark.parametrize(
    "text",
    [
        "# Settings\nexport STRICT=1 # on\r\nNODE_ENV=production\nPORT=8080\nAUTH_ENABLED=false\n",
        'API_URL="http://localhost:3000/api"\nAWS_REGION=eu-west-1\nAPI_KEY=\nB=${A}\n',
        "DATABASE_URL=postgres://app:${PASSWORD}@localhost:5432/app\n",
    ],
)
def test_a_harmless_dotenv_file_is_shown_as_it_is(text):
    assert dotenv.to_show(text) == text


@pytest.mark.parametrize(
    "text,secret",
    [
        ("DB=correcthorse", "horse"),
        ("PIN=4711", "4711"),
        ('DB_CONNECTION="host=db password=horse"', "horse"),
        ("APP_FLAGS=--password horse", "horse"),
        ("DATABASE_URL=postgres://me:horse@db/app", "horse"),
        (f"HOOK_URL=https://example.org/{SECRET}", SECRET),
        ("# OLD_PASSWORD=horse", "horse"),
        ("# the password is horse", "horse"),
        (f"A=1 # was {SECRET}", SECRET),
        ('KEY="one\nMODE=horse\n"', "horse"),
        ("KEY=one\\\nMODE=horse", "horse"),
        ("KEY=-----BEGIN X-----\nHORSE=\n-----END X-----", "HORSE"),
    ],
)
def test_a_dotenv_file_loses_whatever_may_be_secret(text, secret):
    shown = dotenv.to_show(f"STRICT=1\n{text}\n")
    assert shown.startswith("STRICT=1\n") and secret not in shown


def test_a_file_that_changes_is_examined_again(tmp_path):
    (path := tmp_path / "key").write_text("a" * len(KEY))
    assert not secret_content.is_secret_file(str(path))
    path.write_text(KEY)
    assert secret_content.is_secret_file(str(path))
