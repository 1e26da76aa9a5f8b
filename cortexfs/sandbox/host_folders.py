"""The host folders that hold the files which we generate for each sandbox."""

import glob
import os
import shutil
import tempfile
import time
from contextlib import suppress

from cortexfs.abi.errors import CtxError
from cortexfs.abi.names import socket_key
from cortexfs.sandbox.launch import START_SECONDS
from cortexfs.service import sockets
from cortexfs.service.instance import Instance


def _sandbox_folders(instance: Instance, agent: str) -> str:
    """Return where an agent's sandboxes keep their files. The runtime directory may be noexec."""
    return f"{instance.private()}/box/{socket_key(f'agent/{agent}')}"


def new_folder(instance: Instance, agent: str) -> str:
    """Make a folder for files that the agent's sandboxes see. `remove_leftovers` removes it."""
    os.makedirs(parent := _sandbox_folders(instance, agent), 0o700, exist_ok=True)
    return tempfile.mkdtemp(dir=parent)


def remove_leftovers(instance: Instance, agent: str) -> None:
    """Remove the files of an agent's sandboxes, when its runtime has none running."""
    shutil.rmtree(_sandbox_folders(instance, agent), ignore_errors=True)


def remove_abandoned(instance: Instance, agent: str) -> None:
    """Remove the folders of dead sandboxes, where other commands may have live ones."""
    for own_folder in glob.glob(f"{glob.escape(_sandbox_folders(instance, agent))}/*"):
        with suppress(OSError):
            if time.time() - os.stat(own_folder).st_mtime > START_SECONDS:
                try:
                    sockets.connect(f"{own_folder}/live/channel", timeout=0).close()
                except CtxError:
                    shutil.rmtree(own_folder)
