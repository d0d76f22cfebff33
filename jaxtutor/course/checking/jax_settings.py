"""Fixes the settings of JAX under which every check runs, in a notebook and in the grader."""

import contextlib
import threading
from collections.abc import Iterator

import jax

from jaxtutor.tree.sharding import no_mesh

# Each of these is a context manager of `jax`, and holds for one thread.
_THREAD_SETTINGS = {
    # These change the numbers.
    "enable_x64": False,
    "default_matmul_precision": "highest",  # an accelerator's default is far coarser
    "default_prng_impl": "threefry2x32",
    "threefry_partitionable": True,
    "enable_custom_prng": False,
    # These change which programs run without an error.
    "disable_jit": False,
    "numpy_rank_promotion": "allow",
    "numpy_dtype_promotion": "standard",
    "legacy_prng_key": "allow",
    "transfer_guard": "allow",
    "debug_nans": False,
    "debug_infs": False,
    "debug_key_reuse": False,
    "check_tracer_leaks": False,
    "enable_checks": False,
    "allow_f16_reductions": True,
    "auto_pcast": True,
    "no_tracing": False,
    "no_execution": False,
}

# JAX offers these only through `jax.config.update`, which holds for the whole process.
_PROCESS_SETTINGS = {
    "jax_random_seed_offset": 0,
    "jax_high_dynamic_range_gumbel": False,
    "jax_explicit_x64_dtypes": "warn",
    "eager_constant_folding": False,
    "jax_check_static_indices": False,
    "jax_mutable_array_checks": True,
}

_lock = threading.Lock()
_running_checks = 0  # counted over all threads
_users_settings: dict[str, object] = {}  # the process settings to restore after the last check


@contextlib.contextmanager
def standard_settings() -> Iterator[None]:
    """Runs a block with standard values for the settings of JAX that could change a verdict.

    A notebook may have changed those settings. Its values are restored when the block ends.
    """
    with contextlib.ExitStack() as stack:
        stack.enter_context(_standard_process_settings())
        for name, value in _THREAD_SETTINGS.items():
            if hasattr(jax, name):  # not every version of JAX has them all
                stack.enter_context(getattr(jax, name)(value))
        stack.enter_context(no_mesh())
        yield


@contextlib.contextmanager
def _standard_process_settings() -> Iterator[None]:
    """The first check to start changes the settings, and the last one to end puts them back."""
    global _running_checks
    with _lock:
        if _running_checks == 0:
            for name, value in _PROCESS_SETTINGS.items():
                if hasattr(jax.config, name):
                    _users_settings[name] = getattr(jax.config, name)
                    jax.config.update(name, value)
        _running_checks += 1
    try:
        yield
    finally:
        with _lock:
            _running_checks -= 1
            while _running_checks == 0 and _users_settings:
                name, users_value = _users_settings.popitem()
                jax.config.update(name, users_value)
