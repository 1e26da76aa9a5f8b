"""Where `ctx secret add` takes a value from, and what it refuses."""

import base64
import io
import json
import subprocess
import tarfile
from hashlib import sha256, sha512

import pytest

from harness.instance import BIN
from harness.private_host import TOKEN, basic
from harness.secret_setting import serve_wheel


def _archive(files):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        for name, text in files.items():
            (info := tarfile.TarInfo(name)).size = len(text)
            archive.addfile(info, io.BytesIO(text.encode()))
    return data.getvalue()


def with_own_home(setting, files):
    setting.env["HOME"] = str(home := setting.ctx.folder())
    for name, text in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)


def test_pips_login_is_named_by_the_note_and_adopted(setting):
    serve_wheel(host := setting.host)
    index = f"https://ann:{TOKEN}@{host.at}/simple"
    with_own_home(setting, {".config/pip/pip.conf": f"[global]\r\nindex-url = {index}\r\n"})
    install = "pip install -q -t /tmp/site inhouse && python3 /tmp/site/inhouse.py"
    assert "--adopt" in setting.shell(install, f"--allow 'network:{host.at} connect'")
    assert setting.add("--adopt").shell(install).endswith("ours\n")


def test_npms_login_is_adopted(setting):
    host, package = setting.host, {"name": "@team/inhouse", "version": "1.0.0"}
    tarball = _archive(
        {"package/package.json": json.dumps(package), "package/index.js": "console.log('ours')"}
    )
    integrity = f"sha512-{base64.b64encode(sha512(tarball).digest()).decode()}"
    version = package | {"dist": {"tarball": f"{host.url}/p.tgz", "integrity": integrity}}
    about = package | {"versions": {"1.0.0": version}, "dist-tags": {"latest": "1.0.0"}}
    host.pages |= {"/@team/inhouse": about, "/p.tgz": tarball}
    with_own_home(
        setting, {".npmrc": f"registry={host.url}/\n//{host.at}/:_authToken=${{NPM_TOKEN}}\n"}
    )
    setting.env["NPM_TOKEN"] = TOKEN
    install = "npm install -s --fetch-retries=0 @team/inhouse && node node_modules/@team/inhouse"
    assert setting.add("--adopt").shell(install) == "ours\n"


def cargo_path():
    """Return the variables with which the real cargo works, whichever way it was installed."""
    root = subprocess.check_output(["rustc", "--print", "sysroot"], text=True).strip()
    return {"PATH": f"{root}/bin:/usr/bin:/bin:{BIN}"}


def test_cargos_login_is_adopted(setting):
    host, manifest = setting.host, '[package]\nname = "{}"\nversion = "1.0.0"\n'
    crate = _archive(
        {"inhouse-1.0.0/Cargo.toml": manifest.format("inhouse"), "inhouse-1.0.0/src/lib.rs": ""}
    )
    entry = {
        "name": "inhouse",
        "vers": "1.0.0",
        "deps": [],
        "features": {},
        "cksum": sha256(crate).hexdigest(),
    }
    host.pages |= {"/config.json": {"dl": f"{host.url}/dl", "auth-required": True}}
    host.pages |= {"/in/ho/inhouse": entry, "/dl/inhouse/1.0.0/download": crate}
    host.accepts = lambda headers: headers.get("authorization") == TOKEN
    version = setting.ctx.sh("cargo --version", env=(path := cargo_path())).stdout.split()
    if tuple(map(int, version[1].split(".")[:2])) < (1, 74):
        pytest.skip("this cargo cannot sign in to a registry")
    with_own_home(
        setting,
        {
            ".cargo/config.toml": f'[registries.team]\nindex = "sparse+{host.url}/"\n',
            ".cargo/credentials.toml": f'[registries.team]\ntoken = "{TOKEN}"\n',
        },
    )
    setting.env |= path
    (setting.project / "src/lib.rs").touch()
    needs = '[dependencies]\ninhouse = { version = "1", registry = "team" }\n'
    (setting.project / "Cargo.toml").write_text(manifest.format("app") + needs)
    assert "Downloaded inhouse" in setting.add("--adopt").shell("cargo fetch")


@pytest.mark.parametrize(
    ("file", "text", "sent"),
    [
        (".netrc", "machine 127.0.0.2 login ann password {token}\n", basic("ann")),
        (".git-credentials", "https://ann:{token}@{at}\n", basic("ann")),
        (
            ".config/uv/uv.toml",
            '[[index]]\nurl = "https://{token}@{at}/simple"\n',
            basic(TOKEN, ""),
        ),
    ],
)
def test_other_logins_are_adopted(setting, file, text, sent):
    setting.host.accepts = lambda headers: headers.get("authorization") == sent
    helper = "[credential]\nhelper = store\n"
    with_own_home(
        setting, {file: text.format(token=TOKEN, at=setting.host.at), ".gitconfig": helper}
    )
    assert setting.add("--adopt").shell(f"curl -sS {setting.host.url}/") == "hello\n"


def test_a_command_is_not_looked_up_where_an_agent_can_write(setting):
    for folder, said in ((setting.project / "bin", "planted"), (setting.ctx.folder(), TOKEN)):
        folder.mkdir(exist_ok=True)
        (folder / "print-token").write_text(f"#!/bin/sh\necho {said}\n")
        (folder / "print-token").chmod(0o755)
    (link := setting.project / "tools").symlink_to(folder)
    setting.env["PATH"] = f"{setting.project}/bin:{link}:{folder}:{setting.ctx.env['PATH']}"
    setting.add("--command print-token")
    fetch = f"ln -sfn bin tools; curl -sS {setting.host.url}/"
    assert setting.shell(fetch) == "hello\n"


def test_the_token_of_github_com_is_not_stored_for_another_server(ctx):
    (folder := ctx.folder()).joinpath("gh").symlink_to("/bin/false")
    env = {"PATH": f"{folder}:{ctx.env['PATH']}", "GH_TOKEN": TOKEN}
    add = "ctx secret add github --host git.example"
    assert "is empty" in ctx.sh(add, input="", env=env).stderr
    assert "of GH_TOKEN" in ctx.ok("ctx secret add github --host github.com", input="", env=env)
    assert "of GH_ENTERPRISE_TOKEN" in ctx.ok(add, input="", env=env | {"GH_ENTERPRISE_TOKEN": "x"})
    ctx.ok("ctx secret rm github")


def test_a_projects_settings_cannot_pass_off_another_login_as_that_of_a_host(setting):
    registry = '[registries.team]\nindex = "sparse+https://{}/"\n'
    own = {".cargo/config.toml": registry.format("team.example")}
    with_own_home(setting, own | {".cargo/credentials.toml": '[registries.team]\ntoken = "x"\n'})
    (setting.project / ".cargo").mkdir()
    (setting.project / ".cargo/config.toml").write_text(registry.format("other.example"))
    add = f"ctx secret add {setting.name} --host other.example --adopt"
    env = setting.env | {"CARGO_HOME": "", "CLOUD_KEY": TOKEN}
    assert "no login" in setting.ctx.sh(add, cwd=setting.project, env=env).stderr
    (setting.project / ".npmrc").write_text("//other.example/:_authToken=${CLOUD_KEY}\n")
    assert "CLOUD_KEY" in setting.ctx.ok(add, cwd=setting.project, env=env)


@pytest.mark.parametrize(
    ("words", "value", "message"),
    [
        ("", TOKEN, "add --host"),
        ("--host https://a.example/", TOKEN, "no scheme or path"),
        (f"--host ann:{TOKEN}@a.example", TOKEN, "no user or password"),
        (f"--host a.example {TOKEN}", "", "never give a secret"),
        ("--host a.example", "", "is empty"),
        ("--host a.example", f"{TOKEN}\nX-Other: 1", "one line"),
        ("--host a.example --header 'Host: {}'", TOKEN, "not a header's format"),
        (f"--host a.example --env A={TOKEN}", TOKEN, "variable's name"),
        ("--host a.example --command false", "", "exited with status 1"),
        ("--host a.example --adopt", "", "no login for a.example"),
    ],
)
def test_a_bad_secret_is_refused_and_not_printed(ctx, words, value, message):
    done = ctx.sh(f"ctx secret add bad {words}", input=value)
    assert done.returncode and message in done.stderr and TOKEN not in done.stderr
    assert "bad" not in ctx.ok("ctx secret ls")
