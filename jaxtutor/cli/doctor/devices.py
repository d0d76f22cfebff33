"""Checks that JAX starts, and that it uses this computer's accelerators."""

import os
import re
import signal
import subprocess
import sys
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from packaging.version import Version

from jaxtutor.cli.doctor.accelerators import Accelerator
from jaxtutor.cli.doctor.findings import Finding, pip, set_variable, unset_variable
from jaxtutor.cli.doctor.installation import version_of
from jaxtutor.course.jax_errors import says_tpu_is_in_use

TIMEOUT_SECONDS = 60  # a TPU or a network disk is slow to start
PLUGINS_BY_EXTRA = {
    "cuda13": ["jax-cuda13-plugin", "jax-cuda13-pjrt"],
    "cuda12": ["jax-cuda12-plugin", "jax-cuda12-pjrt"],
    "rocm7-local": ["jax-rocm7-plugin", "jax-rocm7-pjrt"],
    "tpu": ["libtpu"],
}
# A backend may list its devices and still be unable to compile, so this also adds two numbers.
_SCRIPT = """
import jax
assert jax.jit(lambda x: x + 1)(1) == 2
for device in jax.devices():
    print("@device", device.device_kind)
"""


@dataclass(frozen=True)
class JaxStart:
    """What happened when JAX was started.

    Attributes:
        devices: The kind of each device. There are none if JAX failed.
        error: The last error. JAX may print one for a plugin, and then go on with the CPU.
    """

    devices: Sequence[str] = ()
    error: str = ""


def start_jax(accelerators: Sequence[Accelerator]) -> JaxStart:
    """Starts JAX in another process, because a bad driver can make it crash or hang."""
    environment = os.environ | {
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # leave the GPU's memory to a running notebook
        "JAX_ENABLE_COMPILATION_CACHE": "false",
        "JAX_TRACEBACK_FILTERING": "off",  # or a note about filtering would follow the error
    }
    if not any(accelerator.extra == "tpu" for accelerator in accelerators):
        environment["TPU_SKIP_MDS_QUERY"] = "1"  # or libtpu would ask Google's metadata server
    command = [sys.executable, "-P", "-c", _SCRIPT]
    try:
        child = subprocess.run(
            command, env=environment, capture_output=True, errors="replace", timeout=TIMEOUT_SECONDS
        )
    except subprocess.TimeoutExpired:
        return JaxStart(error=f"It gave no answer in {TIMEOUT_SECONDS} s.")

    errors = re.findall(r"^[\w.]*(?:Error|Exception)\b.*(?:\n(?!\w+:).+)*", child.stderr, re.M)
    error = textwrap.shorten(errors[-1] if errors else child.stderr[-400:], 400)
    status = child.returncode
    if status == 0:
        return JaxStart(re.findall("@device (.*)", child.stdout), error)
    if status == 1:  # a Python exception
        return JaxStart(error=error)
    cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    return JaxStart(error=f"It crashed ({cause}). {error}")


def installed_plugins(*extras: str) -> list[str]:
    """Returns the packages of these extras of JAX that are installed."""
    return [name for extra in extras for name in PLUGINS_BY_EXTRA[extra] if version_of(name)]


def check_jax(start: JaxStart, accelerators: Sequence[Accelerator]) -> Iterator[Finding]:
    """Yields a finding if JAX fails to start, and for each accelerator that it does not use."""
    if jaxlib := version_of("jaxlib"):  # JAX ignores a CUDA plugin of any other version
        for plugin in installed_plugins("cuda13", "cuda12"):
            if Version(version_of(plugin) or "0").release != Version(jaxlib).release:
                install = pip("install", f"{plugin}=={jaxlib}")
                yield Finding(f"{plugin} does not match jaxlib {jaxlib}.", [install])
    if not start.devices:
        yield _failed_start(start)
    if set(start.devices) <= {"cpu"}:
        for accelerator in accelerators:
            yield _unused(accelerator, start)


def _failed_start(start: JaxStart) -> Finding:
    text = f"JAX can't start. {start.error}"
    if says_tpu_is_in_use(start.error):
        text += " A TPU serves one process at a time. End the other one, or use the CPU here."
        return Finding(text, [set_variable("JAX_PLATFORMS", "cpu")])
    platforms = os.environ.get("JAX_PLATFORMS")
    if platforms not in (None, "", "cpu"):
        return Finding(f"{text} JAX_PLATFORMS is {platforms}.", [unset_variable("JAX_PLATFORMS")])
    if not platforms and installed_plugins(*PLUGINS_BY_EXTRA):
        use_cpu = set_variable("JAX_PLATFORMS", "cpu")
        return Finding(f"{text} If a plugin is the cause, you can still use the CPU.", [use_cpu])
    reinstall = pip("install", "--upgrade", "--force-reinstall", "jax", "jaxlib")
    return Finding(f"{text} If no JAX_ or XLA_ variable is the cause, reinstall it.", [reinstall])


def _unused(accelerator: Accelerator, start: JaxStart) -> Finding:
    """Explains why JAX does not use an accelerator."""
    text = f"JAX is not using the {accelerator.name}. {accelerator.note}".strip()
    extra = accelerator.extra
    if not extra:
        return Finding(text, is_broken=False)
    if extra == "cuda13" and installed_plugins("cuda12"):  # which suits these cards too
        extra = "cuda12"
    install = pip("install", "--upgrade", f"jax[{extra}]")
    if accelerator.extra == "cuda12" and (too_new := installed_plugins("cuda13")):
        text += " The card or its driver is too old for CUDA 13, so change to CUDA 12."
        return Finding(text, [pip("uninstall", *too_new), install])

    commands = []
    for name in _variables_that_hide(accelerator):
        text += f" {name}={os.environ[name]!r} hides it."
        commands.append(unset_variable(name))
    if not installed_plugins(extra):
        commands.append(install)
    if commands or not start.devices:  # a failed start is already reported
        return Finding(text, commands, is_broken=False)
    return Finding(f"{text} Its plugin is installed, but did not start. {start.error}", [install])


def _variables_that_hide(accelerator: Accelerator) -> Iterator[str]:
    if os.environ.get("JAX_PLATFORMS", "").split(",")[0] == "cpu":
        yield "JAX_PLATFORMS"
    # CUDA reads this list up to its first bad entry, so the first decides whether a card is seen.
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip()
    names_a_card = first.startswith(("GPU-", "MIG-")) or first in map(str, range(accelerator.count))
    if accelerator.extra.startswith("cuda") and not names_a_card:
        yield "CUDA_VISIBLE_DEVICES"
