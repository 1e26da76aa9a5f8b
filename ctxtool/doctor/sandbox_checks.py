"""The checks of `ctx doctor` that start a sandbox."""

import os
import tempfile
from pathlib import Path

import trio

from cortexfs.abi.errors import CtxError
from cortexfs.abi.policy import Right
from cortexfs.build_variables import own_variables
from cortexfs.copies.store import WorkspaceCopy, copies_folder
from cortexfs.copies.trials import trial_for
from cortexfs.mcp.client.sandbox import no_tools, running
from cortexfs.sandbox import restrictions
from cortexfs.sandbox.process import Sandbox
from cortexfs.sandbox.spec import SandboxPolicy, SessionEnvironment
from cortexfs.service.instance import Instance, require
from cortexfs.tools.protocol import Invocation, Result

_AGENT = "_doctor"


def _run(instance: Instance, command: str, workspace: str = "", copy: str = "") -> None:
    rights = {Right("mount", "toolchain", "read")}
    if workspace:
        rights |= {Right("mount", "workspace", "read"), Right("mount", "workspace", "write")}

    environment = SessionEnvironment(workspace, own_variables(), persistent_home=False, copy=copy)
    call = Invocation("shell.exec", "core", "shell", {"cmd": command}, workspace or "/")

    async def attempt() -> Result:
        box = Sandbox(instance, SandboxPolicy(_AGENT, frozenset(rights)), environment, no_tools)
        async with running(box):
            return await box.call(call)

    result = trio.run(attempt)
    if result.error:
        raise CtxError("ENXIO", f"a command failed in a sandbox: {result.content}")


def sandbox(instance: Instance) -> str:
    _run(instance, "true")
    return "a command ran in a sandbox"


def private_copy(instance: Instance) -> str:
    """Change a file in a private copy of a tiny project, and look at both trees."""
    os.makedirs(copies_folder(require()), 0o700, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="cortexfs-doctor-") as folder:
        project = os.path.realpath(folder)
        Path(project, "file").write_text("a")
        with trial_for(instance, WorkspaceCopy(project, _AGENT, "doctor", False), None) as copy:
            _run(instance, "printf b >> file", project, os.path.basename(copy.folder))
            found = [Path(tree, "file").read_text() for tree in (project, copy.tree)]
    if found != ["a", "ab"]:
        raise CtxError("EIO", "a change in a private copy did not stay in it", "please report this")
    if restrictions.can_premount(instance):
        return "a command changed a private copy"
    detail = (
        "a command changed a private copy; only bwrap may make a namespace here, so large ignored"
        " folders are copied, and agents download packages into caches of their own"
    )
    if restrictions.apparmor_restricts():
        detail += f"; to share them instead: {restrictions.LIFT_APPARMOR}"
    return detail
