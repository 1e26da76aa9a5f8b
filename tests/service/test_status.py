"""What services publish about themselves: status files and debug lines."""

from pathlib import Path

from cortexfs.abi.runtime_status import RunStatus
from cortexfs.service import status_reader
from cortexfs.service.status_files import StatusFile


def test_a_status_is_typed_and_a_malformed_one_is_ignored(tmp_path):
    folder = str(tmp_path)
    StatusFile(folder, "good").publish(status="busy", runs=[{"session": "s"}])
    StatusFile(folder, "bad").publish(resident=[{"bytes": "many"}])
    assert status_reader.read(folder, "good").runs == [RunStatus("s")]
    assert status_reader.read(folder, "bad") is status_reader.read(folder, "absent") is None
    assert list(status_reader.read_all(folder)) == ["good"]


def test_a_wake_is_logged_only_while_debugging_is_on(fresh):
    runtime = Path(fresh.env["CTX_RUNTIME"])
    fresh.ok("$R/agent/coder --help")
    assert "waking" not in (runtime / "log").read_text()
    (runtime / "debug").touch()
    fresh.ok("$R/agent/reviewer --help")
    assert "waking cortexfs.agents.main" in (runtime / "log").read_text()
