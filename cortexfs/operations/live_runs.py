"""The runs in progress. This loads much less than what reads the finished ones."""

from cortexfs.abi.names import check_name, is_name, socket_key
from cortexfs.abi.runtime_status import RunStatus
from cortexfs.client.object_folders import names_in, own_uid
from cortexfs.host import files
from cortexfs.service import status_reader
from cortexfs.service.instance import Instance, require


def agent_names() -> list[str]:
    """Return the agents that may have runs. A removed agent keeps its sessions."""
    instance = require()
    known = {*names_in(f"{instance.root}/agent"), *files.visible_names(f"{instance.home()}/agent")}
    return sorted(filter(is_name, known))


def live_runs(instance: Instance, agent: str) -> list[RunStatus]:
    """Return the runs that an agent is doing or has queued. This does not wake it."""
    folder = instance.status_folder(own_uid(instance, check_name(agent, "agent")))
    status = status_reader.read(folder, socket_key(f"agent/{agent}"))
    return status.runs if status else []
