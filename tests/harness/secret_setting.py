"""An agent that has a secret for a private host."""

import io
import zipfile

import pytest

from harness.copies import project_in
from harness.instance import unique
from harness.private_host import TOKEN, PrivateHost, basic


class Setting:
    """A private host, a secret for it, and an agent with a rule for that."""

    def __init__(self, ctx, host):
        self.ctx, self.host, self.name = ctx, host, unique("secret")
        self.project, self.agent = project_in(ctx), ctx.agent()
        self.env = {"SSL_CERT_FILE": str(host.authority)}

    def add(self, flags="", permission="read", value=TOKEN):
        add = f"ctx secret add {self.name} --host {self.host.at} {flags}"
        self.ctx.ok(add, input=value + "\n", cwd=self.project, env=self.env)
        if permission:
            self.ctx.ok(f"ctx policy allow {self.agent} secret:{self.name} {permission}")
        return self

    def shell(self, cmd, flags=""):
        given = {"cmd": cmd, "timeout": 110}
        options = {"cwd": self.project, "env": self.env}
        return self.ctx.call(self.agent, "shell.exec", given, f"-s s {flags}", **options)["content"]


@pytest.fixture
def setting(ctx):
    with PrivateHost(ctx.folder()) as host:
        yield Setting(ctx, host)


def serve_wheel(host):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as wheel:
        wheel.writestr("inhouse.py", "print('ours')")
        info = "inhouse-1.0.dist-info"
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: inhouse\nVersion: 1.0\n")
        wheel.writestr(
            f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        wheel.writestr(f"{info}/RECORD", "")
    name = "inhouse-1.0-py3-none-any.whl"
    host.pages |= {
        "/simple/inhouse/": f'<a href="/{name}">{name}</a>'.encode(),
        f"/{name}": data.getvalue(),
    }
    host.accepts = lambda headers: headers.get("authorization") == basic("ann")
