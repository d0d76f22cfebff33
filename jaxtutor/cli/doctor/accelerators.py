"""Finds accelerators without JAX or the network, and says what JAX needs in order to use each."""

import platform
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

PCI = Path("/sys/bus/pci/devices")
NVIDIA, AMD, GOOGLE = "0x10de", "0x1002", "0x1ae0"
GPU_CLASSES = ("0x03", "0x12")  # display controllers, and cards that only compute
# Google's virtual disks and network cards have the same vendor, so a TPU is known by its model.
TPU_MODELS = {0x27, 0x56, 0x5E, 0x62, 0x63, 0x6F, 0x76, 0x7C, 0x83}
# The oldest driver and compute capability for each of JAX's extras, with the best extra first.
CUDA = {"cuda13": ((580,), (7, 5)), "cuda12": ((525,), (5, 2))}


@dataclass(frozen=True)
class Accelerator:
    name: str
    extra: str = ""  # as in jax[extra], or empty if no install would help
    note: str = ""
    count: int = 1


def release(version: str) -> tuple[int, ...]:
    """The leading numbers of a version, which compare as versions do.

    >>> from jaxtutor.cli.doctor.accelerators import release
    >>> release("0.10.2.post1"), release("[N/A]")
    ((0, 10, 2), ())
    """
    numbers = re.match(r"\d+(\.\d+)*", version)
    return tuple(map(int, numbers[0].split("."))) if numbers else ()


def find() -> list[Accelerator]:
    return [found for found in (_nvidia(), _tpu(), _amd(), _apple()) if found]


def _pci(vendor: str, field: str) -> list[str]:
    """One field of each PCI device from this vendor. Only Linux lists them."""
    values = []
    for device in PCI.glob("*.0"):  # the other functions of a device are not further devices
        try:
            if (device / "vendor").read_text().strip() == vendor:
                values.append((device / field).read_text().strip())
        except OSError:
            continue
    return values


def _has_gpu(vendor: str) -> bool:
    return any(kind.startswith(GPU_CLASSES) for kind in _pci(vendor, "class"))


def _nvidia_smi(fields: str) -> list[list[str]]:
    """A row for each card, or none if the driver does not answer."""
    command = [shutil.which("nvidia-smi") or "nvidia-smi", f"--query-gpu={fields}"]
    try:
        output = subprocess.check_output(
            [*command, "--format=csv,noheader"],
            stderr=subprocess.DEVNULL,
            errors="replace",
            timeout=15,
        )
    except (OSError, subprocess.SubprocessError):
        return []
    rows = [line.strip().rsplit(", ", fields.count(",")) for line in output.splitlines()]
    return [row for row in rows if len(row) == len(fields.split(",")) and release(row[1])]


def _nvidia() -> Accelerator | None:
    # An old driver refuses the whole query when it is asked for the compute capability.
    cards = _nvidia_smi("name,driver_version,compute_cap") or _nvidia_smi("name,driver_version")
    if not cards:
        return _nvidia_without_driver()
    driver = cards[0][1]
    name = f"{', '.join(dict.fromkeys(card[0] for card in cards))} (driver {driver})"
    known = [release(card[2]) for card in cards if card[2:] and release(card[2])]
    extra, note = _cuda_for(release(driver), min(known, default=None))
    return Accelerator(name, extra, note, len(cards))


def _nvidia_without_driver() -> Accelerator | None:
    if shutil.which("nvidia-smi"):
        note = "nvidia-smi lists no card. Run it to see why. A new driver needs a restart."
        return Accelerator("NVIDIA driver", note=note)
    if _has_gpu(NVIDIA):
        note = "nvidia-smi is missing. Install NVIDIA's driver, or give this container the GPU."
        return Accelerator("NVIDIA GPU", note=note)
    return None


def _cuda_for(driver: tuple[int, ...], capability: tuple[int, ...] | None) -> tuple[str, str]:
    """The extra that suits these cards, or else the reason that none does."""
    oldest_driver, oldest_card = CUDA["cuda12"]
    capability = capability or oldest_card  # CUDA 12 is the safer guess for an unknown card
    if capability < oldest_card:
        return "", "It is too old. JAX needs compute capability {}.{} or more.".format(*oldest_card)
    if platform.system() == "Windows":
        return "", "On Windows, JAX can use it only inside WSL2. Install jaxtutor there."
    for extra, (least_driver, least_card) in CUDA.items():
        if driver >= least_driver and capability >= least_card:
            return extra, ""
    return "", f"Update the driver. JAX needs version {oldest_driver[0]} or newer."


def _tpu() -> Accelerator | None:
    chips = sum(int(model, 16) in TPU_MODELS for model in _pci(GOOGLE, "device"))
    return Accelerator("Google TPU", "tpu", count=chips) if chips else None


def _amd() -> Accelerator | None:
    if not _has_gpu(AMD):
        return None
    if platform.machine() != "x86_64":
        return Accelerator("AMD GPU", note="JAX supports AMD GPUs only on x86-64.")
    note = "Check that AMD's ROCm 7 supports this card, and install ROCm first."
    return Accelerator("AMD GPU", "rocm7-local", note)


def _apple() -> Accelerator | None:
    if (platform.system(), platform.machine()) != ("Darwin", "arm64"):
        return None
    return Accelerator("Apple GPU", note="JAX does not support it, so a Mac works on its CPU.")
