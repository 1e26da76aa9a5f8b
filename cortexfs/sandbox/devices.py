"""The GPU's device files, for an agent that has `device:gpu use`."""

import glob
import os
import re
import stat
from collections.abc import Iterator

from cortexfs.abi.patterns import lazy_pattern
from cortexfs.abi.policy import GPU
from cortexfs.sandbox.monitor import Monitor, Note
from cortexfs.sandbox.spec import Bind, SandboxSpec
from cortexfs.tools.protocol import Result

DEVICE_FOLDER = "/dev"
# Only those for computing. `dri/card*` and `nvidia-modeset` control the user's screen.
_GPU_FILES = ("nvidiactl", "nvidia-uvm*", "nvidia[0-9]*", "kfd", "dri/renderD*", "dxg")
# AMD's runtime reads the list of GPUs here.
_TOPOLOGY = "/sys/devices/virtual/kfd"
_NO_GPU = lazy_pattern(
    r"no NVIDIA driver|communicate with the NVIDIA driver|No (?:CUDA|HIP) GPUs|NVML_ERROR_DRIVER"
    r"|no (?:CUDA|ROCm)-capable device|CUDA_ERROR_NO_DEVICE|cudaErrorNoDevice|hipErrorNoDevice"
    r"|Failed to initialize NVML|CUDA (?:is )?not available|cuda\.is_available\(\) is False"
    r"|no (?:visible )?GPUs? (?:devices? )?(?:found|available|detected)|No visible GPU"
    r"|/dev/(?:nvidia|kfd|dri)\S* .*No such file",
    re.IGNORECASE,
)


def _gpu_files() -> Iterator[tuple[str, str]]:
    for pattern in _GPU_FILES:
        for name in sorted(glob.glob(pattern, root_dir=DEVICE_FOLDER)):
            real = os.path.realpath(f"{DEVICE_FOLDER}/{name}")
            if os.path.exists(real) and stat.S_ISCHR(os.stat(real).st_mode):
                yield real, f"/dev/{name}"


class GpuNotes(Monitor):
    """Explains, once, why a program has found no GPU."""

    def __init__(self, spec: SandboxSpec) -> None:
        self._spec = spec
        self._has_spoken = False

    def after_call(self, result: Result) -> list[Note]:
        if self._has_spoken or self._spec.devices or not _NO_GPU.search(result.content[-4000:]):
            return []
        self._has_spoken = True
        if GPU in self._spec.policy.rights:
            return [Note("the host had no device file of a GPU when this sandbox started")]
        return [Note("the sandbox shows no GPU", would_help=GPU)]


def add(spec: SandboxSpec) -> None:
    spec.monitors.append(GpuNotes(spec))
    if GPU in spec.policy.rights:
        spec.devices += _gpu_files()
        if os.path.isdir(_TOPOLOGY):
            spec.steps.append(Bind(_TOPOLOGY, _TOPOLOGY))
