"""Whether we run in a container, where a remedy lies with whoever starts it."""

import os

_MARKS = ("/.dockerenv", "/run/.containerenv", "/run/systemd/container")
REMEDY = (
    "start the container with: --device /dev/fuse --cap-add SYS_ADMIN --security-opt"
    " seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined"
)


def is_container() -> bool:
    return any(map(os.path.exists, _MARKS))
