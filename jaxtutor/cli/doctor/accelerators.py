"""Finds GPUs and TPUs without JAX or the network, and says what JAX needs in order to use them."""

import contextlib
import platform
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from packaging.version import InvalidVersion, Version

PCI_DEVICES = Path("/sys/bus/pci/devices")  # only Linux has this folder
_NVIDIA, _AMD, _GOOGLE = "0x10de", "0x1002", "0x1ae0"
_GPU_CLASSES = ("0x03", "0x12")  # display controllers, and cards that only compute
# Google's virtual disks and network cards have the same vendor, so a TPU is known by its model.
_TPU_MODELS = {0x27, 0x56, 0x5E, 0x62, 0x63, 0x6F, 0x76, 0x7C, 0x83}


@dataclass(frozen=True)
class Accelerator:
    """The GPUs or TPUs of one make.

    Attributes:
        name: What to call them in the report.
        extra: The `extra` in `pip install jax[extra]`. It is empty if no install would help.
        note: What else the user must know or do.
        count: How many there are.
    """

    name: str
    extra: str = ""
    note: str = ""
    count: int = 1


def find_accelerators() -> list[Accelerator]:
    """Returns the accelerators of this computer, whether or not JAX can use them."""
    found = [nvidia] if (nvidia := _nvidia()) else []
    tpus = [model for model in _pci_fields(_GOOGLE, "device") if int(model, 16) in _TPU_MODELS]
    if tpus:
        found.append(Accelerator("Google TPU", "tpu", count=len(tpus)))
    if _has_gpu_from(_AMD):
        note = "First install AMD's ROCm 7, if it supports this card. It needs x86-64."
        found.append(Accelerator("AMD GPU", "rocm7-local", note))
    if (platform.system(), platform.machine()) == ("Darwin", "arm64"):
        found.append(Accelerator("Apple GPU", note="JAX does not support it, so it uses the CPU."))
    return found


def _pci_fields(vendor: str, field: str) -> list[str]:
    """Returns one field of each PCI device from a vendor."""
    values = []
    for device in PCI_DEVICES.glob("*.0"):  # `.1` and on are further functions of the same device
        with contextlib.suppress(OSError):
            if (device / "vendor").read_text().strip() == vendor:
                values.append((device / field).read_text().strip())
    return values


def _has_gpu_from(vendor: str) -> bool:
    return any(kind.startswith(_GPU_CLASSES) for kind in _pci_fields(vendor, "class"))


def _nvidia() -> Accelerator | None:
    names = _ask_nvidia_smi("name")
    drivers = _ask_nvidia_smi("driver_version")
    driver = _lowest_version(drivers)
    if names and driver:
        name = f"{', '.join(dict.fromkeys(names))} (driver {drivers[0]})"
        extra, note = _choose_cuda(driver, _lowest_version(_ask_nvidia_smi("compute_cap")))
        return Accelerator(name, extra, note, len(names))
    if shutil.which("nvidia-smi") or _has_gpu_from(_NVIDIA):
        note = "nvidia-smi lists no card. Install NVIDIA's driver and restart. A container must "
        return Accelerator("NVIDIA GPU", note=note + "also be given the GPU.")
    return None


def _ask_nvidia_smi(field: str) -> list[str]:
    """Returns one field of each NVIDIA card, or nothing if the driver does not answer."""
    command = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader"]
    try:
        run = subprocess.run(command, capture_output=True, errors="replace", timeout=15, check=True)
    except (OSError, subprocess.SubprocessError):
        return []
    return run.stdout.strip().splitlines()


def _lowest_version(texts: list[str]) -> Version | None:
    try:
        return min(map(Version, texts), default=None)
    except InvalidVersion:  # such as "[N/A]"
        return None


def _choose_cuda(driver: Version, capability: Version | None) -> tuple[str, str]:
    """Returns the extra that suits a driver and a compute capability, or the reason for none."""
    if capability and capability < Version("5.2"):
        return "", "It is too old. JAX needs compute capability 5.2 or more."
    if platform.system() == "Windows":
        return "", "On Windows, JAX can use it only inside WSL2. Install jaxtutor there."
    if driver < Version("525"):
        return "", "Update the driver. JAX needs version 525 or newer."
    if driver >= Version("580") and capability and capability >= Version("7.5"):
        return "cuda13", ""
    return "cuda12", ""
