"""Runs the doctor's checks, and prints its report.

The doctor must work when little else does, so it does not import JAX or NumPy.
"""

import os
import platform
import sys
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence

from jaxtutor import __version__
from jaxtutor.cli.doctor import devices, installation
from jaxtutor.cli.doctor.accelerators import Accelerator, find_accelerators
from jaxtutor.cli.doctor.findings import Finding, set_variable
from jaxtutor.system import compile_cache, machine

_MAIN_PACKAGES = ["jax", "jaxlib", "optax", "orbax-checkpoint", "tokenizers"]
_JUPYTER_PACKAGES = ["jupyterlab", "ipywidgets", "anywidget"]


def main() -> int:
    """Prints the report. Returns 1 if something is broken, and 0 if there is only advice."""
    accelerators = find_accelerators()
    start = devices.start_jax(accelerators)
    for label, fact in _facts(start, accelerators).items():
        print(_wrap(fact or "none", f"{label:14}"))

    findings = [
        *installation.check_packages(),
        *devices.check_jax(start, accelerators),
        *installation.check_widgets(),
        *_check_settings(),
    ]
    broken = [finding for finding in findings if finding.is_broken]
    _print_section("Broken", broken)
    _print_section("Advice", [finding for finding in findings if not finding.is_broken])
    print("\nRepair what is broken, then run this again." if broken else "\nNothing is broken.")
    return 1 if broken else 0


def _facts(start: devices.JaxStart, accelerators: Sequence[Accelerator]) -> dict[str, str]:
    """Returns the lines at the top of the report, by their labels."""
    packages = _MAIN_PACKAGES + devices.installed_plugins(*devices.PLUGINS_BY_EXTRA)
    prefixes = ("JAX_", "XLA_", "CUDA_VISIBLE_DEVICES")
    variables = sorted(name for name in os.environ if name.startswith(prefixes))
    device_counts = Counter(start.devices)
    return {
        "jaxtutor": f"{__version__} in {installation.PACKAGE}",
        "Python": f"{platform.python_version()} at {sys.executable}",
        "Platform": f"{platform.platform()}, {machine.cores()} cores",
        "Libraries": _versions(packages),
        "Jupyter": _versions(_JUPYTER_PACKAGES),
        "Accelerators": ", ".join(f"{found.count} x {found.name}" for found in accelerators),
        "JAX devices": ", ".join(f"{count} x {kind}" for kind, count in device_counts.items()),
        "Variables": " ".join(f"{name}={os.environ[name]!r}" for name in variables),
    }


def _versions(packages: Sequence[str]) -> str:
    return ", ".join(f"{name} {installation.version_of(name) or 'missing'}" for name in packages)


def _check_settings() -> Iterator[Finding]:
    """Repairs the cache of compiled code, and advises on the settings that make JAX faster."""
    if removed := compile_cache.remove_damaged_entries():
        text = f"Removed the damaged entries of JAX's compilation cache: {removed} in all."
        yield Finding(text, is_broken=False)
    if settings := machine.missing_settings():
        text = (
            "`jaxtutor lab` and `jaxtutor train` give JAX one CPU device for each core, keep its "
            "compiled code, and let several notebooks share a GPU. To get the same when you start "
            "JAX in any other way, run these first."
        )
        commands = [set_variable(name, value) for name, value in settings.items()]
        yield Finding(text, commands, is_broken=False)
        cell = [f"os.environ[{name!r}] = {value!r}" for name, value in settings.items()]
        text = "Or put these in a notebook's first cell, before JAX is imported."
        yield Finding(text, ["import os", *cell], is_broken=False)


def _print_section(title: str, findings: Sequence[Finding]) -> None:
    if findings:
        print(f"\n{title}")
    for finding in findings:
        print(_wrap(finding.text, "- "))
        for command in finding.commands:
            print(f"      {command}")


def _wrap(text: str, prefix: str) -> str:
    """Breaks a text into lines, but never inside a path or a name."""
    indent = " " * len(prefix)
    wrapper = textwrap.TextWrapper(100, prefix, indent, break_long_words=False)
    wrapper.break_on_hyphens = False
    return wrapper.fill(text)
