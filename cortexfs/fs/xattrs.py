"""Extended attributes: our read-only ones under `user.cortexfs`, and users' own on plain files."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from cortexfs.abi import tokens
from cortexfs.abi.layout import MAX_LAST_RECORDS, Kind
from cortexfs.abi.limits import KIB
from cortexfs.fs import generated
from cortexfs.fs.nodes import Credentials, Node, Nodes, fail, names_in
from cortexfs.fs.tree import Tree
from cortexfs.host.files import closing_fd

PREFIX = "user.cortexfs."
NAMES = (
    "origin",
    "storage",
    "kind",
    "abi_path",
    "bytes",
    "token_estimate",
    "tokenizer",
    "cache_bytes",
    "cache_entries",
)
# A handler must be quick, so a larger file is estimated from its start.
_SAMPLE_BYTES = 256 * KIB
_MIXED = (Kind.ROOT, Kind.MODELS, Kind.PROVIDER, Kind.COLLECTION, Kind.CONTROLS)


def is_users_own(node: Node, attribute: str) -> bool:
    """Whether the attribute is stored with the backing file. The kernel checks the permissions."""
    is_users = attribute.startswith("user.") and not attribute.startswith(PREFIX)
    return is_users and node.info.kind is Kind.PLAIN


@contextmanager
def backing_file(nodes: Nodes, node: Node) -> Iterator[str]:
    """Yield a path that leads to the node's backing file, and through no link in the tree."""
    with closing_fd(nodes.backing_path(node).open(os.O_PATH)) as fd:
        yield f"/proc/self/fd/{fd}"


def last_records(nodes: Nodes, folder: Node, count: str) -> bytes:
    """Answer `layout.LAST_RECORDS`. The kernel has checked that the caller may list the folder."""
    is_count = count.isascii() and count.isdigit() and 0 < int(count) <= MAX_LAST_RECORDS
    if not is_count or folder.info.kind is not Kind.PLAIN:
        raise fail(errno.ENODATA)
    names = names_in(nodes.folder(folder))
    records = sorted(name for name in names if name.endswith(".md") and not name.startswith("."))
    return os.fsencode("/".join(records[-int(count) :]))


def names(nodes: Nodes, node: Node) -> list[str]:
    stored: list[str] = []
    if node.info.kind is Kind.PLAIN:
        with backing_file(nodes, node) as path, suppress(OSError):
            stored = [name for name in os.listxattr(path) if is_users_own(node, name)]
    return [*(PREFIX + name for name in NAMES), *stored]


def _origin(node: Node) -> str:
    if node.generated or node.info.kind is Kind.BIN:
        return "virtual"
    return "overlay" if node.info.kind in _MIXED else "disk"


async def _token_estimate(tree: Tree, node: Node, size: int, caller: Credentials) -> int:
    if not size:
        return 0
    handle = tree.open(node, os.O_RDONLY, caller)
    try:
        sample = handle.read(0, _SAMPLE_BYTES)
    finally:
        await handle.release()
    return round(tokens.estimate(sample.decode(errors="replace")) * size / max(1, len(sample)))


async def read(tree: Tree, node: Node, attribute: str, caller: Credentials) -> str:
    """Return the value of an attribute, or raise ENODATA if there is no such attribute."""
    name = attribute.removeprefix(PREFIX)
    if name == attribute or name not in NAMES:
        raise fail(errno.ENODATA)
    entry = tree.attributes(node, caller)
    size = entry.st_size if stat.S_ISREG(entry.st_mode) else 0
    info = node.info
    match name:
        case "origin":
            return _origin(node)
        case "storage":
            return "memory" if _origin(node) == "virtual" and info.kind is not Kind.LOG else "disk"
        case "kind" if info.kind is Kind.PLAIN:
            return "directory" if stat.S_ISDIR(entry.st_mode) else "file"
        case "kind":
            return info.label
        case "abi_path":
            return node.path or "."
        case "bytes":
            return str(size)
        case "token_estimate":
            return str(await _token_estimate(tree, node, size, caller))
        case "tokenizer":
            return tokens.TOKENIZER
    info = node.link[0].classify_child(node.link[1]) if node.links else info
    if info.family != "tool" or info.kind is not Kind.EXECUTABLE:
        return "0"
    entries, used = generated.residency(tree.instance, info.name, caller.uid)
    return str(entries if name == "cache_entries" else used)
