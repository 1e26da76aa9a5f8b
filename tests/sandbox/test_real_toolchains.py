"""Builds that work in the user's shell work in the sandbox, offline, from the user's caches.

Each test first downloads its dependencies on the host, from the registries that this machine uses.
"""

import os
import sys

import pytest

from cortexfs import relay

pytestmark = [pytest.mark.toolchains, pytest.mark.timeout(900)]

_POM = """<project><modelVersion>4.0.0</modelVersion>
<groupId>a</groupId><artifactId>app</artifactId><version>1</version>
<properties><maven.compiler.source>8</maven.compiler.source>
<maven.compiler.target>8</maven.compiler.target></properties></project>"""


@pytest.fixture
def build(ctx):
    """Return a function that prepares a project on the host, and runs a command in the sandbox."""
    env = {name: value for name, value in relay.environment().items() if name != "HOME"}
    env["PATH"] = f"{ctx.home}/.local/bin:{os.environ['PATH']}:{ctx.env['PATH']}"
    env.setdefault("RUSTUP_HOME", os.path.expanduser("~/.rustup"))

    def run(prepare, cmd, afterwards="true"):
        project = ctx.folder()
        ctx.ok(prepare, cwd=project, env=env, timeout=600)
        result = ctx.call(ctx.agent(), "shell.exec", {"cmd": cmd}, cwd=project, env=env)
        assert not result["is_error"], result["content"]
        return result["content"] + ctx.ok(afterwards, cwd=project, env=env)

    return run


def test_uv_and_a_tool_that_it_installed(build):
    prepare = f"""{sys.executable} -m venv ~/uv; ~/uv/bin/pip install -q uv
        mkdir -p ~/.local/bin; cp ~/uv/bin/uv ~/.local/bin; export UV_NATIVE_TLS=1
        uv tool install -q pyflakes; uv init -q --name app; uv add -q six; uv remove -q six"""
    use = "uv run -q --offline python -c 'import six; print(six.PY3)'"
    cmd = f"uv add -q --offline six && pyflakes . && {use}"
    assert build(prepare, cmd, afterwards=use) == "True\nTrue\n"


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


def test_cargo(build):
    prepare = "cargo init -q --name app; cargo add -q itoa; cargo fetch -q; rm -r ~/.cargo/*/src"
    assert build(prepare, "cargo run -q --offline") == "Hello, world!\n"


def test_go(build):
    prepare = """go mod init app; mkdir -p ~/go/pkg/mod; go env -w GOFLAGS=-tags=own
        printf '//go:build own\\npackage main\\nfunc main() { println(3) }' > main.go; go build"""
    assert build(prepare, "go run . && go vet && go env GOMODCACHE").startswith("3\n/")


def test_maven(build):
    prepare = f"""echo '{_POM}' > pom.xml; mkdir -p src/main/java
        echo 'class A {{ public static void main(String[] a) {{ System.out.println(3); }} }}' \\
          > src/main/java/A.java
        mvn -q -B -Duser.home=$HOME -Dmaven.repo.local=$HOME/.m2/repository compile; rm -r target"""
    assert build(prepare, "mvn -q -B -o compile > log && java -cp target/classes A") == "3\n"
