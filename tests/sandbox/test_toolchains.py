"""The sandbox is the caller's machine, less the secrets: programs, caches, settings and /etc."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest

from cortexfs.abi.paths import within
from cortexfs.build_variables import for_builds
from cortexfs.host.files import version
from cortexfs.sandbox import etc, redaction
from cortexfs.sandbox.toolchains import certificates, installations
from harness.instance import calls, wait_for


def _run(ctx, cmd, agent=None, flags="", **options):
    return ctx.call(agent or ctx.agent(), "shell.exec", {"cmd": cmd}, flags, **options)["content"]


def _write(ctx, files):
    """Write files below the home. A text that starts with `-> ` is a link."""
    for name, text in files.items():
        (path := ctx.home / name).parent.mkdir(parents=True, exist_ok=True)
        if text.startswith("-> "):
            path.symlink_to(text[3:])
        else:
            path.write_text(text)
            path.chmod(0o755 if text.startswith("#!") else 0o644)
    ctx.give(ctx.home)


def _path(ctx, *folders):
    return {"PATH": ":".join([*(str(ctx.home / folder) for folder in folders), ctx.env["PATH"]])}


def test_the_processor_and_the_installed_packages_are_known_and_read_only(either):
    facts = "lscpu -p=CPU,CORE; dpkg -s bash || rpm -q bash || pacman -Q bash"
    assert _run(either, facts) == either.ok(f"exec 2>&1; {facts}")
    rest = "find /sys /var/lib -writable ! -type l 2>/dev/null; ls /sys /sys/devices/*"
    assert _run(either, rest).split() == ["/sys:", "devices", "/sys/devices/system:", "cpu"]


def test_unknown_toolchains_run_and_nothing_around_them_is_seen(either):
    home, own_data = either.home, '#!/bin/sh\ncat "$(dirname "$(readlink -f "$0")")/../data"\n'
    _write(
        either,
        {
            ".vm/shims/one": "#!/bin/sh\nexec ~/.vm/installs/1/one\n",
            ".vm/installs/1/one": "#!/bin/sh\necho one\n",
            ".vm/credentials": "PRIVATE",
            ".vm/config.yml": "access_token: PRIVATE\n",
            ".local/bin/two": "-> ../share/two/current/bin/two",
            ".local/share/two/current": "-> 2.0",
            ".local/share/two/2.0/bin/two": own_data,
            ".local/share/two/2.0/data": "two\n",
            ".local/share/other/notes": "PRIVATE",
            "bin/three": '#!/bin/sh\nexec "$HOME/.three/bin/three"\n',
            ".three/bin/three": own_data,
            ".three/data": "three\n",
            "bin/four": '#!/bin/sh\ncat "$FOUR_ROOT/data"\n',
            "sdk four/data": "four\n",
            "bin/five": f"#!{home}/shell/bin/sh\necho five\n",
            "shell/bin/sh": "-> /bin/sh",
            "bin/deploy": f"#!/bin/sh\nTOKEN=ghp_{'a' * 30} # PRIVATE\n",
            "code/bin/six": "#!/bin/sh\necho six\n",
            "code/other/.git/HEAD": "PRIVATE",
            "notes/diary": "PRIVATE",
        },
    )
    env = _path(either, ".vm/shims", ".local/bin", "bin", "code/bin", "")
    env |= {"FOUR_ROOT": f"{home}/sdk four", "NOTES_DIR": f"{home}/notes"}
    cmd = f"one; two; three; four; five; six; echo $NOTES_DIR; grep -Rs PRIVATE {home} ~; true"
    for flags in ("", "--temp"):
        output = _run(either, cmd, flags=flags, cwd=either.folder(), env=env)
        assert output == "one\ntwo\nthree\nfour\nfive\nsix\n\n"


def test_a_broad_folder_stays_hidden_where_a_link_or_a_variable_has_moved_it(ctx):
    _write(
        ctx,
        {
            "moved/.local": "-> ../disk/local",
            "disk/local/bin/one": "#!/bin/sh\necho one\n",
            "disk/local/share/other/notes": "PRIVATE",
            "disk/config/kit/bin/two": "#!/bin/sh\necho two\n",
            "disk/config/other/notes": "PRIVATE",
        },
    )
    env = _path(ctx, "moved/.local/bin", "disk/config/kit/bin")
    env |= {"HOME": f"{ctx.home}/moved", "XDG_CONFIG_HOME": f"{ctx.home}/disk/config"}
    cmd = f"one; two; grep -Rs PRIVATE {ctx.home}/disk; true"
    assert _run(ctx, cmd, cwd=ctx.folder(), env=env) == "one\ntwo\n"


def test_links_and_scripts_in_the_workspace_or_the_home_lead_nowhere(ctx):
    project, agent, outside = ctx.folder(), ctx.agent(), ctx.folder()
    _write(ctx, {"private/bin/x": "#!/bin/sh\n# PRIVATE\n", ".tools/a/bin/a": "#!/bin/sh\n"})
    private = ctx.home / "private"
    plant = f"""mkdir bin; ln -s {private}/bin/x bin; ln -s {private}/bin linked
        echo '#!{private}/bin/x' > bin/y; chmod +x bin/y; ln -s {private} sdk; ln -s {private} cache
        ln -s {outside} ~/.tools"""
    _run(ctx, plant, agent, cwd=project)
    env = _path(ctx, project / "bin", project / "linked", ".tools/a/bin")
    env |= {"SDK_HOME": f"{project}/sdk", "UV_CACHE_DIR": f"{project}/cache"}
    assert (
        _run(ctx, f"grep -rs PRIVATE {private}; echo ran", agent, cwd=project, env=env) == "ran\n"
    )
    assert not list(outside.iterdir())


def test_a_cache_can_be_read_and_written_and_the_users_does_not_change(either):
    _write(either, {".cache/pip/old/a": "user\n", ".cache/pip/b": "user\n", ".npm/_logs/x": "x"})
    agent, project, cache = either.agent(), either.folder(), either.home / ".cache/pip"
    change = f"""cd $PIP_CACHE_DIR; cat old/a; rm -r old; echo agent > b
        ls $npm_config_cache; touch $npm_config_cache/_cacache/new; cd {project}
        touch started; until [ -e finish ]; do sleep 0.05; done"""
    task = shlex.quote(calls(("shell.exec", {"cmd": change})))
    with either.popen(f"$R/agent/{agent} {task}", cwd=project) as first:
        try:
            wait_for((project / "started").exists)
            # A second sandbox of the agent must not mount the layer that is in use.
            assert _run(either, "cat $PIP_CACHE_DIR/b", agent, cwd=project) == "user\n"
        finally:
            (project / "finish").touch()
        assert first.communicate()[0].split() == ["user", "_cacache", "_npx"]
    either.ok("ctx down; ctx up")
    look = "cd $PIP_CACHE_DIR; cat b; ls; echo again > b"
    assert _run(either, look, agent, cwd=project) == "agent\nb\n"
    assert _run(either, look, agent, "--temp", cwd=project) == "user\nb\nold\n"
    assert (cache / "b").read_text() == (cache / "old/a").read_text() == "user\n"
    assert os.listdir(either.home / ".npm") == ["_logs"]


def test_the_users_index_and_authority_hold_without_their_credentials(fresh):
    make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=own -keyout - -out -"
    both = subprocess.run(make.split(), capture_output=True, text=True, check=True).stdout
    login = "https://me:hunter2@index.example"
    _write(
        fresh,
        {
            "own.pem": both,
            ".config/pip/pip.conf": f"[global]\nindex-url = {login}/pip\ncert = ~/own.pem\n",
            ".npmrc": f"registry={login}/npm\n@a:registry={login}/a\n@b:registry={login}/b\n"
            "//index.example/:_authToken=hunter2\n; old token hunter2\n",
            "work/.npmrc": "@b:registry=https://project.example/\n",
            "work/package.json": "{}",
            ".config/go/env": f"GOPROXY={login}/go,direct\n",
            ".m2/settings.xml": "<settings><servers><server><password>hunter2</password></server>"
            f"</servers><mirrors><mirror><url>{login}/m2</url></mirror></mirrors></settings>",
        },
    )
    env = {"UV_INDEX_URL": f"{login}/uv", "NPM_TOKEN": "hunter2", "CFLAGS": "-O1"}
    env |= {"https_proxy": "http://me:hunter2@127.0.0.1:9"}
    cmd = """for key in registry @a:registry @b:registry; do npm config get $key; done
        sed -n 's/^index-url = //p' ~/.config/pip/pip.conf; cat ~/.config/go/env
        echo $UV_INDEX_URL $CFLAGS $https_proxy; grep -rho 'https:.*/m2' /run/cortexfs/settings
        env | grep hunter2; grep -Rs -e hunter2 -e 'PRIVATE KEY' /run/cortexfs/{settings,*.pem} ~
        tail -n 3 $NODE_EXTRA_CA_CERTS"""
    output = _run(fresh, cmd, fresh.agent("network:default connect"), env=env)
    assert output.replace("https://index.example", "").split() == [
        *("/npm", "/a", "https://project.example/", "/pip", "GOPROXY=/go,direct", "/uv", "-O1"),
        *("http://127.0.0.1:9", "/m2", *" ".join(both.splitlines()[-3:]).split()),
    ]
    fresh.ok(f"! grep -rs hunter2 {fresh.state}/tree --include=session.json")


def test_a_failure_names_what_would_allow_it_and_tells_nothing_about_the_host(ctx):
    _write(ctx, {"data/there": "found\n", "kit/bin/kit": "#!/bin/sh\n"})
    agent, env = ctx.agent(), _path(ctx, "kit/bin")
    there, absent = (_run(ctx, f"cat {ctx.home}/data/{name}", agent) for name in ("there", "none"))
    assert there == absent.replace("data/none", "data/there")
    refused = _run(ctx, f"touch {ctx.home}/kit/new 2>&1 | tail", agent, env=env)
    for output in (there, refused):
        ctx.ok("echo " + output.partition(": echo ")[2].partition("]")[0])
    cmd = f"cat {ctx.home}/data/there; touch {ctx.home}/kit/new; kit"
    assert _run(ctx, cmd, agent, env=env) == "found\n"
    assert "the user" not in _run(ctx, "cat $PWD/x /tmp/x /usr/x ~/x; typo", agent)
    ctx.ok(f"ctx policy revoke {agent} mount:toolchain read")
    output = _run(ctx, "echo [$CFLAGS] $TZ; typo", agent, env={"CFLAGS": "-O1", "TZ": "UTC"})
    assert output.startswith("[] UTC\n") and "mount:toolchain read" in output


def test_a_suggested_command_writes_one_line_in_any_shell(ctx):
    path, agent = rf"{ctx.home}/a\nb\tc", ctx.agent()
    output = _run(ctx, f"printf %s 'no such file: {path}'; false", agent)
    command = output.partition("can show it: ")[2].partition(" >> ")[0]
    assert subprocess.check_output(["sh", "-c", command], text=True) == f"{path}\t{path}\tro\n"


def test_a_read_only_line_holds_inside_the_workspace_and_above_a_toolchains_links(ctx):
    _write(ctx, {"kits/now": "-> 1", "kits/1/bin/kit": "#!/bin/sh\necho kit\n"})
    agent, project = ctx.agent(), ctx.folder()
    ctx.ok(f"""mkdir {project}/in
        for path in {project}/in ~/kits; do echo $path $path ro; done > $R/agent/{agent}.d/mount""")
    output = _run(ctx, "kit; touch in/x", agent, cwd=project, env=_path(ctx, "kits/now/bin"))
    assert output.startswith("kit\n") and "Read-only" in output


def test_etc_is_the_hosts_without_its_users(either):
    agent, extra = either.agent(), either.folder()
    either.ok(f"touch {extra}/x; echo '{extra} /etc/extra/deep ro' > $R/agent/{agent}.d/mount")
    cmd = """cat /etc/shells; cut -d: -f1 /etc/passwd; ls /etc/extra/deep
        ls /etc | grep -e shadow -e subuid -e passwd-; getent ahosts localhost | grep -c STREAM"""
    assert _run(either, cmd, agent) == Path("/etc/shells").read_text() + "agent\nnobody\nx\n2\n"


def test_the_copy_of_etc_follows_changes_and_holds_no_credential(tmp_path):
    def copied():
        top = Path(etc.update_copy(str(source), str(tmp_path / "copy")))
        return {str(p.relative_to(top)): p.read_text() for p in top.rglob("*") if p.is_file()}

    (source := tmp_path / "etc").mkdir()
    (source / "tool").mkdir()
    files = {
        "tool/a": "password = x\nb = /home/ann/c\n",
        "key": "-----BEGIN PRIVATE KEY",
        "own": "",
    }
    for name, text in files.items():
        (source / name).write_text(text)
    (source / "own").chmod(0o600)
    assert copied() == {"tool/a": "password = \nb = /home/agent/c\n", "key": ""}
    (source / "tool").chmod(0o750)
    (source / "key").write_text("plain")
    assert copied() == {"key": "plain"}


def _settle(*folders):
    """Wait until the folders are old enough for their listings to be remembered."""
    wait_for(lambda: all(version(str(f)) == version(str(f)) for f in folders))


def test_the_copy_of_etc_follows_a_link_that_is_replaced_and_a_file_that_is_edited(tmp_path):
    def copied():
        _settle(source)
        top = Path(etc.update_copy(str(source), str(tmp_path / "copy")))
        return os.readlink(top / "link"), (top / "file").read_text()

    (source := tmp_path / "etc").mkdir()
    (source / "link").symlink_to("one")
    (source / "file").write_text("old")
    assert copied() == ("one", "old")
    (source / "file").write_text("new")
    assert copied() == ("one", "new")
    subprocess.run(["ln", "-sf", "two", source / "link"], check=True)
    assert copied() == ("two", "new")


def test_a_systems_program_is_followed_again_when_its_alternative_changes(tmp_path, monkeypatch):
    def shown():
        _settle(*(system / name for name in ("", "bin", "alternatives", "lib")))
        bounds, folders = ("/nowhere", (), ()), [f"{system}/bin"]
        return installations.programs_on_path(bounds, folders, str(tmp_path / "cache")).shown

    system, kit = tmp_path / "usr", tmp_path / "kit"
    monkeypatch.setattr(installations, "_PACKAGED", (f"{system}/bin",))
    monkeypatch.setattr(installations, "is_system", lambda path: within(path, str(system)))
    script = """mkdir -p usr/{bin,alternatives,lib} kit/bin; touch usr/lib/tool kit/bin/tool
        chmod +x usr/lib/tool kit/bin/tool
        ln -s ../alternatives/tool usr/bin; ln -s ../lib/tool usr/alternatives"""
    subprocess.run(["bash", "-ec", script], cwd=tmp_path, check=True)
    assert shown() == set()
    subprocess.run(["ln", "-sf", kit / "bin/tool", system / "alternatives"], check=True)
    assert shown() == {str(kit)}


@pytest.mark.parametrize(
    ("name", "path", "expected"),
    [
        ("SSL_CERT_FILE", "/etc/ssl/certs/ca-certificates.crt", "unset"),
        ("SSL_CERT_FILE", "/opt/own.pem", certificates.BUNDLE),
        ("NODE_EXTRA_CA_CERTS", "/etc/ssl/certs/ca-certificates.crt", certificates.BUNDLE),
    ],
)
def test_node_gets_the_bundle_only_where_that_adds_an_authority(ctx, name, path, expected):
    env = {"PIP_CONFIG_FILE": "/dev/null", "npm_config_globalconfig": "/dev/null", name: path}
    assert _run(ctx, "echo ${NODE_EXTRA_CA_CERTS-unset}", env=env).strip() == expected


@pytest.mark.parametrize(
    ("name", "value", "passed"),
    [
        ("ZIG_LIB_DIR", "/opt/zig", "/opt/zig"),
        ("RUSTFLAGS", "-C opt-level=2", "-C opt-level=2"),
        ("FEATURE_X", "1", "1"),
        ("GOPROXY", "https://a:b@one.example|https://c@two.example,direct", None),
        ("PIP_INDEX_URL", "https://me:p/w@d@i.example/s?token=x", "https://i.example/s"),
        ("all_proxy", "me:pw@127.0.0.1:9", "127.0.0.1:9"),
        ("PIP_INDEX_URL", "https://me:p,w@i.example/s", ""),
        ("PIP_INDEX_URL", "https://i.example/a1b2c3d4e5f6g7h8/simple", ""),
        ("MAVEN_OPTS", "-Xmx1g -Dhttp.proxyPassword=x", ""),
        ("MY_ARGS", "--token x", ""),
        ("CARGO_REGISTRY_TOKEN", "x", ""),
        ("npm_config__auth", "x", ""),
        ("UV_INDEX_OWN_PASSWORD", "1", ""),
        ("DATABASE_URL", "postgres://db/x", ""),
        ("SHLVL", "1", ""),
    ],
)
def test_which_variables_a_service_is_told(name, value, passed):
    expected = "https://one.example|https://two.example,direct" if passed is None else passed
    assert for_builds({name: value}).get(name, "") == expected


@pytest.mark.parametrize(
    "text",
    [
        'index = { url = "https://me:hunter2@i.example" }',
        'token = """\nhunter2\n"""',
        '{"auths": {"x": {"auth": "hunter2"}}}',
        "<password>hunter2</password>",
        "npmAuthToken: hunter2",
        r'token = "a\"hunter2"',
        r"token = 'hunter2\'",
        'password = hunter2\ntoken = "' + "\\" * 80,  # This must not take exponential time.
        "export MY_API_KEY='hunter2'",
        'Acquire::http::Proxy "http://me:a,hunter2@p.example";',
    ],
)
def test_a_credential_is_found_and_removed(text):
    assert redaction.holds_credential(text)
    assert (left := redaction.redact(text)) and "hunter2" not in left


def test_a_sibling_folder_and_a_write_outside_the_workspace_are_explained(ctx):
    agent, project, sibling = ctx.agent(), ctx.folder(), ctx.folder()
    for cmd in (f"ls ../{sibling.name}", f"sh -c 'cd ../{sibling.name}'"):
        assert f"echo {sibling} {sibling} ro >>" in _run(ctx, cmd, agent, cwd=project)
    # The tests' own folders are in /tmp, which the sandbox can write.
    assert "echo /media /media rw >>" in _run(ctx, "mkdir /media", agent, cwd=project)


def test_a_missing_dependency_or_program_outside_names_what_to_show(ctx):
    agent, project, lib = ctx.agent(), ctx.folder(), ctx.folder()
    cargo = f"failed to read \\`{lib}/Cargo.toml\\`\n\nCaused by:\n  No such file or directory"
    assert f"echo {lib} {lib} ro >>" in _run(ctx, f'echo "{cargo}"; false', agent, cwd=project)
    told = ctx.fails(127, f"ctx run --agent {agent} {lib}/tool", cwd=project)
    assert f"echo {lib}/tool {lib}/tool ro >>" in told
