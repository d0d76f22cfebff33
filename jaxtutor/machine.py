"""The settings that JAX must have before it starts. Importing this does not import JAX."""

import os
import sys
from pathlib import Path

MOST_DEVICES = 8  # each holds a copy of the weights, and a small batch has no more rows to share
MOST_CACHED_BYTES = 2**30


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jaxtutor" / "jax"


def missing_settings() -> dict[str, str]:
    """The environment variables that would make JAX faster here, less those that are set."""
    settings = {
        "JAX_NUM_CPU_DEVICES": str(min(cores(), MOST_DEVICES)),
        "JAX_COMPILATION_CACHE_DIR": str(_cache()),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    if "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", ""):
        del settings["JAX_NUM_CPU_DEVICES"]
    return {name: value for name, value in settings.items() if name not in os.environ}


def prepare() -> None:
    """Gives this process, and those that it starts, the settings that it lacks."""
    settings = missing_settings()
    try:
        if "JAX_COMPILATION_CACHE_DIR" in settings:
            _cache().mkdir(parents=True, exist_ok=True)
            _trim(_cache())
    except OSError:  # JAX would warn of it at every compilation
        del settings["JAX_COMPILATION_CACHE_DIR"]
    os.environ.update(settings)


def _trim(cache: Path) -> None:
    """Drops the oldest programs. JAX's own limit would list the folder at every compilation."""
    total = 0
    for path in sorted(cache.glob("*-cache"), key=os.path.getmtime, reverse=True):
        total += path.stat().st_size
        if total > MOST_CACHED_BYTES:
            path.unlink(missing_ok=True)
