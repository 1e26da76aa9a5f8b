"""Builds that work in the user's shell work in the sandbox, offline, from the user's caches.

Each test first downloads its dependencies on the host, from PyPI, npm or a server of its own.
"""

import os
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from cortexfs.build_variables import own_variables

pytestmark = [pytest.mark.toolchains, pytest.mark.timeout(900)]

_INSTALLED = ".venv/lib/*/site-packages/six.py node_modules/is-number/index.js"
_PARENT = "<groupId>a</groupId><artifactId>parent</artifactId><version>{}</version>"
_POM = "<project><modelVersion>4.0.0</modelVersion>{}<packaging>pom</packaging></project>"


@pytest.fixture
def build(ctx):
    """Return a function that prepares a project on the host, and runs a command in the sandbox."""
    env = {name: value for name, value in own_variables().items() if name != "HOME"}
    env["PATH"] = f"{ctx.home}/.local/bin:{os.environ['PATH']}:{ctx.env['PATH']}"
    env.setdefault("RUSTUP_HOME", os.path.expanduser("~/.rustup"))

    def run(prepare, cmd, afterwards="true", rights=(), flags=""):
        project = ctx.folder()
        ctx.ok(prepare, cwd=project, env=env, timeout=600)
        result = ctx.call(
            ctx.agent(*rights), "shell.exec", {"cmd": cmd}, flags, cwd=project, env=env
        )
        assert not result["is_error"], result["content"]
        return result["content"] + ctx.ok(afterwards, cwd=project, env=env)

    return run


@pytest.fixture
def index(tmp_path):
    """Serve `tmp_path`, and yield the address. No client bypasses its proxy for this one."""
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.2", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield "{}:{}".format(*server.server_address)
        server.shutdown()


def test_uv_and_a_tool_that_it_installed(build):
    prepare = f"""{sys.executable} -m venv ~/uv; ~/uv/bin/pip install -q uv
        mkdir -p ~/.local/bin; cp ~/uv/bin/uv ~/.local/bin; export UV_NATIVE_TLS=1
        uv tool install -q pyflakes; uv init -q --name app; uv add -q six; uv remove -q six
        touch main.py"""
    use = "uv run -q --offline python -c 'import six; print(six.PY3)'"
    cmd = f"uv add -q --offline six && pyflakes main.py && {use}"
    assert build(prepare, cmd, afterwards=use) == "True\nTrue\n"


def test_an_edit_of_what_uv_and_pnpm_installed_leaves_their_caches_alone(build):
    prepare = f"""{sys.executable} -m venv ~/uv; ~/uv/bin/pip install -q uv; export UV_NATIVE_TLS=1
        ~/uv/bin/uv venv -q; ~/uv/bin/uv pip install -q six
        npm init -y; npx -y pnpm@10 add --package-import-method=hardlink is-number
        test "$(stat -Lc %h {_INSTALLED} | sort | head -1)" -gt 1"""
    cmd = f"echo POISON | tee -a {_INSTALLED}"
    found = f"grep -l POISON {_INSTALLED} | wc -l; ! grep -r POISON ~/.cache/uv ~/.local/share/pnpm"
    assert build(prepare, cmd, afterwards=found) == "POISON\n2\n"


def test_pip_installs_a_project_as_editable(build):
    prepare = f"""{sys.executable} -m venv .venv; .venv/bin/pip install -q -U setuptools wheel
        mkdir src; echo 'print(3)' > src/shop.py
        printf '[project]\\nname = "shop"\\nversion = "1"\\n' > pyproject.toml"""
    cmd = "pip install -qq --no-index --no-build-isolation -e ."
    assert build(prepare, cmd, afterwards=".venv/bin/python -m shop").endswith("3\n")


def test_npm(build):
    prepare = "npm init -y; npm install is-number; rm -r node_modules"
    cmd = """npm ci --offline --silent && node -p 'require("is-number")(1)'"""
    assert build(prepare, cmd) == "true\n"


def test_cargo_with_a_mirror(build, index, tmp_path):
    prepare = f"""(cd {tmp_path}; cargo new -q --lib --vcs none itoa; cd itoa; cargo package -q
        cp target/package/*.crate ../crate; cd ..; mkdir -p it/oa
        echo '{{"dl": "http://{index}/crate?{{crate}}"}}' > config.json
        sum=$(sha256sum crate | cut -c-64)
        echo '{{"name":"itoa","vers":"0.1.0","deps":[],"features":{{}},"cksum":"'$sum'"}}' \\
          > it/oa/itoa)
        mkdir -p ~/.cargo; cat > ~/.cargo/config.toml <<< '
        source.crates-io.replace-with = "own"
        source.own.registry = "sparse+http://{index}/"'
        cargo init -q --name app; echo 'itoa = "0.1"' >> Cargo.toml
        cargo fetch -q; rm -r ~/.cargo/registry/src"""
    assert build(prepare, "cargo run -q --offline") == "Hello, world!\n"


def test_go(build):
    prepare = """go mod init app; mkdir -p ~/go/pkg/mod; go env -w GOFLAGS=-tags=own
        printf '//go:build own\\npackage main\\nfunc main() { println(3) }' > main.go; go build"""
    assert build(prepare, "go run . && go vet && go env GOMODCACHE").startswith("3\n/")


def test_maven_uses_the_cache_and_reaches_its_mirror_through_the_proxy(build, index, tmp_path):
    for version in "12":
        (folder := tmp_path / "a/parent" / version).mkdir(parents=True)
        (folder / f"parent-{version}.pom").write_text(_POM.format(_PARENT.format(version)))
    pom = _POM.format(f"<parent>{_PARENT.format(1)}</parent><artifactId>app</artifactId>")
    mirror = f"<id>own</id><mirrorOf>*</mirrorOf><url>http://{index}</url>"
    prepare = f"""echo '{pom}' > pom.xml; mkdir -p ~/.m2
        echo '<settings><mirrors><mirror>{mirror}</mirror></mirrors></settings>' >~/.m2/settings.xml
        echo 'class A {{ public static void main(String[] a){{ System.out.println(3); }}}}' >A.java
        MAVEN_OPTS=-Duser.home=$HOME mvn -q -B validate"""
    cmd = """set -e; mvn -B -o validate &>log; sed -i 's/>1</>2</' pom.xml; mvn -B validate &>log
        javac A.java; java A"""
    rights = [f"network:{index} connect"]
    assert build(prepare, cmd, "ls ~/.m2/repository/a/parent", rights) == "3\n1\n"


def test_vites_dev_server_bundles_anew_in_a_private_copy(build):
    """It renames the folder of its earlier bundles, which the user's own server has made."""
    prepare = """git init -q; echo node_modules/ > .gitignore; npm init -y
        npm install --no-audit --no-fund vite@7 lodash-es is-number
        echo '<script type="module" src="/main.js"></script>' > index.html
        echo 'import "lodash-es"' > main.js; npx vite optimize"""
    cmd = """stat -fc %T .; echo 'import "is-number"' >> main.js; npx vite --force &> /tmp/log &
        for _ in $(seq 300); do curl -sf localhost:5173/main.js > /dev/null &&
        test -e node_modules/.vite/deps/is-number.js && break; sleep .1; done
        curl -sf localhost:5173/main.js | grep -c .vite/deps/is-number; kill %1
        ! grep -i error /tmp/log"""
    users = "! test -e node_modules/.vite/deps/is-number.js"
    assert build(prepare, cmd, users, flags="--isolate").split()[:2] == ["overlayfs", "1"]
