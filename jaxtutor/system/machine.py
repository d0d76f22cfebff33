"""Chooses the environment variables that suit JAX to this computer, before JAX starts."""

import os
import sys

from jaxtutor.system import compile_cache

MOST_DEVICES = 8  # each holds a copy of the weights, and a small batch has no more rows to share
MOST_CACHED_BYTES = 2**30


def cores() -> int:
    """Returns the number of CPU cores that this process may use."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def missing_settings() -> dict[str, str]:
    """Returns the environment variables that JAX should have here, and are not yet set."""
    settings = {
        "JAX_NUM_CPU_DEVICES": str(min(cores(), MOST_DEVICES)),
        "JAX_COMPILATION_CACHE_DIR": str(compile_cache.default_folder()),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        # By default, the first process takes three quarters of a GPU. Each lesson is a process.
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }
    if "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", ""):
        del settings["JAX_NUM_CPU_DEVICES"]
    return {name: value for name, value in settings.items() if name not in os.environ}


def prepare() -> None:
    """Sets the missing variables for this process and its children, and repairs the cache."""
    settings = missing_settings()
    folder = compile_cache.default_folder()
    try:
        # The variable may name our folder already, as the doctor advises.
        if os.environ.get("JAX_COMPILATION_CACHE_DIR", str(folder)) == str(folder):
            folder.mkdir(parents=True, exist_ok=True)
            compile_cache.trim(folder, MOST_CACHED_BYTES)
    except OSError:  # JAX would warn about this folder at every compilation
        settings.pop("JAX_COMPILATION_CACHE_DIR", None)
    os.environ.update(settings)
    compile_cache.remove_damaged_entries()
