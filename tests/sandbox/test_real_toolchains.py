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


def test_pnpm_adds_a_package_from_its_store_and_the_users_pnpm_goes_on(build):
    prepare = _tools(npm="pnpm@10") + "npm init -y; pnpm add is-number is-odd; pnpm remove is-odd"
    use = "node -p \"require('is-odd')(1)\""
    cmd = f"pnpm add -s --offline is-odd && {use} && test ! -e .pnpm-store"
    afterwards = f"pnpm add -s is-even; {use}"
    assert build(prepare, cmd, afterwards) == "true\ntrue\n"


def _tools(pip="", npm=""):
    """Return a script that puts these packages' programs on the PATH."""
    script = "rm -rf ~/.local/bin; mkdir -p ~/.local/bin\n"
    if pip:
        script += f"{sys.executable} -m venv ~/py; ~/py/bin/pip install -q {pip}\n"
        script += "".join(f"ln -s ~/py/bin/{name} ~/.local/bin\n" for name in pip.split())
    if npm:
        script += (
            f"npm i -s --prefix ~/tools {npm}; ln -s ~/tools/node_modules/.bin/* ~/.local/bin\n"
        )
    return script


def test_a_commit_passes_the_hooks_that_pre_commit_has_installed(build):
    prepare = f"""{_tools(pip="pre-commit")}
        git config --global user.name U; git config --global user.email u@example.org
        git init -q ~/hooks; cd ~/hooks; echo 'def main(): print("hooked")' > hook.py
        printf '[project]\\nname="hook"\\nversion="1"\\nscripts.hook="hook:main"' > pyproject.toml
        echo '[{{id: h, name: h, entry: hook, language: python}}]' > .pre-commit-hooks.yaml
        git add -A; git commit -qm hooks; git tag v1; cd -; git init -q
        echo "repos: [{{repo: $HOME/hooks, rev: v1, hooks: [{{id: h, verbose: true}}]}}]" \\
            > .pre-commit-config.yaml
        git add -A; pre-commit install --install-hooks; git commit -qm first; rm -rf ~/hooks"""
    assert "hooked" in build(
        prepare, "echo > a; git add a; git commit -m second", flags="--isolate"
    )


_USE_ODD = "-e \"console.log(require('is-odd')(1) + '!')\""


@pytest.mark.parametrize(
    ("tools", "prepare", "cmd"),
    [
        pytest.param(
            {"npm": "@yarnpkg/cli-dist"},
            "echo {} > package.json; export YARN_NPM_REGISTRY_SERVER=$(npm get registry)"
            "; yarn add is-odd",
            f"yarn install --immutable && yarn node {_USE_ODD}",
            id="yarn",
        ),
        pytest.param(
            {"npm": "bun"},
            "echo {} > package.json; bun add is-odd; rm -r node_modules",
            f"bun install --frozen-lockfile && bun {_USE_ODD}",
            id="bun",
        ),
        pytest.param(
            {"npm": "deno"},
            "export NPM_CONFIG_REGISTRY=$(npm get registry) DENO_TLS_CA_STORE=system"
            "; echo \"import odd from 'npm:is-odd'; console.log(odd(1) + '!')\" > a.js"
            "; deno run a.js",
            "deno run --cached-only a.js",
            id="deno",
        ),
        pytest.param(
            {"pip": "poetry"},
            "poetry init -n --name app; poetry run pip install -q six",
            "poetry run python -c 'import six; print(\"true!\")'",
            id="poetry",
        ),
        pytest.param(
            {"pip": "pipx"},
            "pipx install -q pyflakes",
            "pyflakes --version && echo true!",
            id="pipx",
        ),
        pytest.param(
            {"pip": "ruff mypy tox nox"},
            "printf '[testenv]\\nskip_install=true\\ndeps=six\\ncommands=python -c \"import six\"'"
            " > tox.ini; tox; printf 'import nox\\n\\n\\n@nox.session\\ndef a(s):\\n    pass\\n'"
            " > noxfile.py; echo 'x = 1' > a.py",
            "ruff check a.py && mypy a.py && tox && nox && echo true!",
            id="ruff-mypy-tox-nox",
        ),
        pytest.param(
            {},
            "echo 'int a;' > a.c; touch -d yesterday a.c; ccache gcc -c a.c",
            "ccache gcc -c a.c && ccache --print-stats | grep -P '^direct.*hit\\t1' && echo true!",
            id="ccache",
        ),
    ],
)
def test_a_tool_works_offline_from_its_own_store(build, tools, prepare, cmd):
    assert "true!" in build(_tools(**tools) + prepare, cmd)


def test_playwright_drives_the_systems_chromium_and_one_in_its_own_folder(build):
    prepare = """npm init -y; npm i -s playwright-core; cat > click.js <<'END'
        const {chromium} = require('playwright-core');
        (async () => {
            const html = '<button onclick="this.textContent = 6 * 7">go</button>';
            const server = require('http').createServer((_, reply) => reply.end(html)).listen(0);
            for (const executablePath of ['/usr/bin/chromium', chromium.executablePath()]) {
                const browser = await chromium.launch({executablePath});
                const page = await browser.newPage();
                await page.goto(`http://localhost:${server.address().port}/`);
                await page.click('button', {delay: 5000});
                console.log(await page.textContent('button'));
                await browser.close();
            }
            server.close();
        })();\nEND
        own=$(node -p "require('playwright-core').chromium.executablePath()")
        mkdir -p $(dirname $own); ln -sf /usr/bin/chromium $own"""
    assert build(prepare, "node click.js", flags="--isolate") == "42\n42\n"


def test_no_login_that_a_real_tool_has_cached_shows(build, tmp_path):
    class Private(SimpleHTTPRequestHandler):
        def end_headers(self):
            self.send_header("Vary", "Authorization")
            self.send_header("Cache-Control", "max-age=999")
            super().end_headers()

    with ThreadingHTTPServer(("127.0.0.2", 0), partial(Private, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever).start()
        at = "{}:{}".format(*server.server_address)
        url = f"http://user:s3cr3tw0rd@{at}"
        prepare = f"""{_tools(pip="uv pre-commit")} export no_proxy=127.0.0.2; cd {tmp_path}
            ~/py/bin/pip download -q --no-deps six==1.16.0; npm pack -s is-number@7.0.0
            git init -q h; echo '[]' > h/.pre-commit-hooks.yaml; git -C h add -A
            git -C h -c user.name=U -c user.email=u@a commit -qm h; git -C h tag v1
            git -C h update-server-info; cd $(mktemp -d -p ~); git init -q
            wheel={url}/six-1.16.0-py2.py3-none-any.whl
            ~/py/bin/pip install -q --cache-dir ~/.cache/pip --trusted-host {at} -t one $wheel
            uv pip install -q --python ~/py/bin/python --target two $wheel
            npm init -y; npm i -s {url}/is-number-7.0.0.tgz
            echo "repos: [{{repo: '{url}/h/.git', rev: v1, hooks: []}}]" > .pre-commit-config.yaml
            pre-commit install-hooks"""
        search = "grep -rlaE 's3cr3tw0rd|dXNlcjpzM2NyM3R3MHJk' {0}/.cache {0}/.npm/_cacache || true"
        try:
            home = "$(dirname $npm_config_cache)"
            shown = build(prepare, f"{search.format(home)}; echo outside:", search.format("~"))
        finally:
            server.shutdown()
    assert shown.startswith("outside:") and "pre-commit/db.db" in shown, shown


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
