"""The settings that JAX must have before it starts. Importing this does not import JAX."""

import os
import sys
from pathlib import Path

MOST_DEVICES = 8  # each holds a copy of the weights, and a small batch has no more rows to share


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def missing_settings() -> dict[str, str]:
    """The environment variables that would make JAX faster here, less those that are set."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jaxtutor" / "jax"
    settings = {
        "JAX_NUM_CPU_DEVICES": str(min(cores(), MOST_DEVICES)),
        "JAX_COMPILATION_CACHE_DIR": str(cache),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    if "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", ""):
        del settings["JAX_NUM_CPU_DEVICES"]
    return {name: value for name, value in settings.items() if name not in os.environ}
