"""Read the status files of running agents as typed values."""

from typing import Any

import msgspec

from cortexfs.abi.runtime_status import RuntimeStatus
from cortexfs.service import status_files


def _parse(fields: dict[str, Any]) -> RuntimeStatus | None:
    try:
        return msgspec.convert(fields, RuntimeStatus) if fields else None
    except msgspec.ValidationError:
        return None


def read(folder: str, key: str) -> RuntimeStatus | None:
    """Return a runtime's status, or None if it is not running or its file is malformed."""
    return _parse(status_files.read(folder, key))


def read_all(folder: str) -> dict[str, RuntimeStatus]:
    """Return the status of every running process by key. Only a runtime sets `object`."""
    published = status_files.read_all(folder)
    return {key: status for key, fields in published.items() if (status := _parse(fields))}
