"""Unit files that version 0.1 installed keep working, since pip does not rewrite them."""

import os
import sys

import pytest

from cortexfs.abi.names import socket_key
from cortexfs.service import sockets


@pytest.mark.parametrize(
    "command,socket_name,executable",
    [
        ("cortexfs.models.door", "gateway.sock", "model/debug/echo"),
        ("cortexfs.agents.door {key}", "agent/{key}.sock", "agent/coder"),
    ],
)
def test_the_module_that_an_old_unit_names_serves_a_call(fresh, command, socket_name, executable):
    key = socket_key("agent/coder")
    path = str(fresh.runtime / socket_name.format(key=key))
    os.unlink(path)  # From here on, only the service below can answer.
    start = f"exec {sys.executable} -I -m {command.format(key=key)} --managed 3<&0 </dev/null"
    with sockets.listen(path, 0o600) as listener:
        service = fresh.popen(f"LISTEN_FDS=1 LISTEN_PID=$$ {start}", stdin=listener)
    try:
        assert "hello" in fresh.ok(f"$R/{executable} hello")
    finally:
        service.terminate()
        errors = service.communicate(timeout=30)[1]
    assert "Traceback" not in errors, errors
