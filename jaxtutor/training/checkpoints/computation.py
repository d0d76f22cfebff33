"""Records what a run's loss and optimiser compute, so that resuming can tell if they have changed.

A digest of the trace covers every operation and constant, but only under the same libraries. After
an upgrade, a few numbers that they gave at the start of the run are compared in its place.
"""

import contextlib
import hashlib
import importlib.metadata
import re
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxtutor import __version__
from jaxtutor.tracing.dataflow import Array, Dataflow
from jaxtutor.training.loss_trace import LossTrace
from jaxtutor.training.model_arrays import Arrays
from jaxtutor.training.objective import score
from jaxtutor.training.step import Recipe, Weights, key_for
from jaxtutor.tree.sharding import checksum

_LIBRARIES = ("jax", "optax", "flax", "equinox", "dm-haiku", "penzai")


def library_versions() -> str:
    versions = [f"jaxtutor {__version__}"]
    for name in _LIBRARIES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions.append(f"{name} {importlib.metadata.version(name)}")
    return ", ".join(versions)


def loss_digest(recipe: Recipe, batch: Any) -> str:
    """Covers the value, the gradient and the new state, whatever the layout. Metrics may change."""
    parts = recipe.parts

    def gradient(arrays: Arrays, batch: Any, key: jax.Array) -> Any:
        def loss(params: Arrays) -> Any:
            model = parts.model(arrays | params)
            result, model = score(recipe.loss, model, batch, key, training=True)
            return result.value, parts.new_state(model, result.statistics)

        return jax.value_and_grad(loss, has_aux=True)({path: arrays[path] for path in parts.params})

    return _digest(LossTrace(gradient, parts.arrays(list(parts.places)), batch).flow)[:8]


def optimizer_digest(recipe: Recipe) -> str:
    def first_update(params: Arrays, gradient: Arrays, _: Any) -> Any:
        state = recipe.optimizer.init(params)
        return recipe.update(gradient, state, params, 0.0, optax.tree.norm)

    params = recipe.blank.weights.params
    return _digest(LossTrace(first_update, params, params).flow)[:8]


def _digest(flow: Dataflow) -> str:
    """Each array's digest comes from those it is made of, so names and order don't count."""
    digests = {array: f"input {index}" for index, array in enumerate(flow.inputs)}

    def of(array: Array) -> str:
        if array not in digests:
            digests[array] = f"constant {_checksum_of(array.value)}"
        return f"{digests[array]} {array.dtype} {array.shape}"

    for operation in flow.needed_for(flow.outputs):
        # How arrays are split may change with the number of devices.
        settings = {
            name: _text(value)
            for name, value in sorted(operation.settings.items())
            if "sharding" not in name
        }
        text = f"{operation.name} {settings} {[of(array) for array in operation.inputs]}"
        for index, array in enumerate(operation.outputs):
            digests[array] = _hashed(f"{text} {index}")
    return _hashed(str([of(array) for array in flow.outputs]))


def _checksum_of(value: Any) -> int:
    is_key = jax.dtypes.issubdtype(getattr(value, "dtype", float), jax.dtypes.prng_key)
    return checksum([jax.random.key_data(value) if is_key else value])


def _text(setting: Any) -> str:
    """The same in any process, so with no addresses."""
    if hasattr(setting, "eqns"):
        return _digest(Dataflow(setting))
    if isinstance(setting, tuple | list):
        return str([_text(item) for item in setting])
    return "a function" if callable(setting) else re.sub(r"0x[0-9a-f]+", "", repr(setting))


def _hashed(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def first_loss(recipe: Recipe, batch: Any) -> list[float]:
    """The loss of the starting weights on the first batch, with a key that is always the same."""
    parts = recipe.parts
    weights = Weights(recipe.placed(parts.params), recipe.placed(parts.state))

    @jax.jit
    def first_loss(weights: Weights, fixed: Arrays, batch: Any) -> jax.Array:
        return recipe.gradient(weights, fixed, batch, key_for(0, 0)).loss

    return [float(first_loss(weights, recipe.placed(parts.fixed), recipe.layout.put_batch(batch)))]


def first_updates(recipe: Recipe) -> list[float] | None:
    """The size of the optimiser's first updates to small made-up weights, if it takes such."""

    def made_up(blank: Any) -> np.ndarray:
        shape = tuple(min(size, 3) for size in blank.shape)
        return np.cos(np.arange(np.prod(shape, dtype=int))).reshape(shape).astype(blank.dtype)

    @jax.jit
    def update_sizes(params: Arrays) -> jax.Array:
        def update(state: Any, scale: jax.Array) -> tuple[Any, jax.Array]:
            gradient = jax.tree.map(lambda weight: scale.astype(weight.dtype) * weight, params)
            updates, state = recipe.update(gradient, state, params, 1.0, optax.tree.norm)
            return state, optax.tree.norm(updates)

        return jax.lax.scan(update, recipe.optimizer.init(params), jnp.array([10, -0.01, 1, 0]))[1]

    try:
        return update_sizes(jax.tree.map(made_up, recipe.blank.weights.params)).tolist()
    except Exception:  # it holds arrays of the real shapes
        return None
