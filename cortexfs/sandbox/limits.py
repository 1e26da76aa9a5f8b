"""Limits on a sandbox's memory, processes and temporary space."""

from cortexfs.sandbox.spec import SandboxSpec


def add(spec: SandboxSpec) -> None:
    spec.tmpfs_bytes = dict(spec.policy.limits).get("tmp", spec.tmpfs_bytes)


def sandbox_limits(files: list[dict[str, float]]) -> tuple[tuple[str, int], ...]:
    """Combine the `limits` files of an agent and its ancestors."""
    return ()
