"""Store each provider's API key in a private file outside the mount.

A key is stored with the origin that it was given for, and is never sent to another. So someone who
can edit a provider's URL, which takes only a write to the mount, cannot redirect the key.

Only this code loads keys:

- The gateway, to call providers with the user's own keys.
- The key broker of a shared instance, which runs as root, to pass the machine's key to the proxy
  that calls the provider, after it has checked the caller.
- `ctx exec`, while the instance is down, to call a provider itself, with a stored key or the
  vendor's usual variable.
- `ctx provider` and `ctx doctor`, to store, reuse and check the user's own keys; neither prints a
  key.
"""

import os
from urllib.parse import urlsplit

import msgspec

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.client.objects import Object
from cortexfs.host import files
from cortexfs.service.instance import Instance


class Secret(msgspec.Struct):
    """An API key, and the only origin that it may be sent to. Its repr omits the key."""

    key: str
    origin: str
    """Empty until the key's provider has been added."""

    def __repr__(self) -> str:
        return f"Secret(origin={self.origin!r})"


def origin_of(url: str) -> str:
    """Return SCHEME://HOST:PORT for a URL, or "" for an empty one."""
    parts = urlsplit(url)
    port = parts.port or {"http": 80, "https": 443}.get(parts.scheme)
    host = f"[{parts.hostname}]" if ":" in (parts.hostname or "") else parts.hostname
    return f"{parts.scheme}://{host}:{port}" if url else ""


def _path(instance: Instance, provider: Object) -> str:
    private = provider.path.startswith(f"{instance.root}/home/")
    return f"{instance.private() if private else instance.state}/secrets/{provider.name}"


def check_key(key: str) -> str:
    if not key:
        raise invalid("the key is empty", "pipe it in, or type it at the prompt")
    if len(key) > 16384 or not all("!" <= char <= "~" for char in key):
        raise invalid("a key is one line of ASCII without spaces", "copy the key alone")
    return key


def key_from_environment(variables: tuple[str, ...]) -> str:
    """Return the key in the first of the variables that is set."""
    if not variables:
        raise invalid("this provider has no usual key variable", "name one: --key-from-env NAME")
    for name in variables:
        if key := os.environ.get(name, "").strip():
            return check_key(key)
    # Do not print the name: a user who typed $NAME has passed the key itself.
    raise invalid("the variable for --key-from-env is not set", "export it, and name it without $")


def save(instance: Instance, provider: Object, key: str, url: str) -> None:
    path = _path(instance, provider)
    os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
    data = msgspec.json.encode(Secret(check_key(key), origin_of(url)))
    files.replace(path, data, durable=True, mode=0o600)


def load(instance: Instance, provider: Object) -> Secret | None:
    try:
        with open(_path(instance, provider), "rb") as file:
            return msgspec.json.decode(file.read(), type=Secret)
    except FileNotFoundError:
        return None
    except msgspec.DecodeError:
        raise CtxError(
            "EIO",
            f"the stored key of {provider.name} is damaged",
            f"store it again: ctx provider secret set {provider.name}",
        ) from None


def is_stored(instance: Instance, provider: Object) -> bool | None:
    """Return whether a key is stored, or None if the store is root's and this user cannot tell."""
    try:
        return bool(os.stat(_path(instance, provider)))
    except OSError as error:
        return None if isinstance(error, PermissionError) else False


def belongs_to_root(instance: Instance) -> bool:
    """Return whether the instance's providers and keys belong to root and not to this user."""
    return instance.shared and os.getuid() != 0


def restore(instance: Instance, provider: Object, secret: Secret | None) -> None:
    """Restore the state that an earlier `load` returned."""
    if secret:
        save(instance, provider, secret.key, secret.origin)
    else:
        remove(instance, provider)


def remove(instance: Instance, provider: Object) -> None:
    files.remove_if_exists(_path(instance, provider))


def key_for(secret: Secret | None, provider: Object, url: str) -> str:
    """Return the key to send to `url`, or "" if there is none.

    Raise if it is for another origin.
    """
    if secret and secret.origin != origin_of(url):
        raise CtxError(
            "EACCES",
            f"the key of {provider.name} was not stored for {origin_of(url)}",
            f"if that address is right, store it again: ctx provider secret set {provider.name}",
        )
    return secret.key if secret else ""
