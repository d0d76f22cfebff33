"""Computes a few numbers from a run's first weights, its loss and its optimiser.

A resumed run computes them again, and compares them with the saved ones. Unlike a checksum or a
digest, they stay almost the same on another device, or under another version of JAX.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxtutor.training.checkpoints.run_description import StartingValues
from jaxtutor.training.model_arrays import ArraysByPath
from jaxtutor.training.optimizer import extra_arguments
from jaxtutor.training.step import TrainingStep, key_for_step
from jaxtutor.training.train_state import Weights
from jaxtutor.tree.sharding import checksum, copy_to_host

_CHUNK_SIZE = 2**20  # an array is sketched in chunks, since a float64 copy would take much memory
_ROUNDING = 2e-6  # the most by which two sketches of the same array differ, relative to its norm
_LONGEST_TEST_AXIS = 3
_TEST_GRADIENT_SCALES = (10, -0.01, 1, 0)


def describe_weights(weights: ArraysByPath) -> StartingValues:
    """Returns the checksum and the sketch of some weights."""
    return {"checksum": f"{checksum(weights):08x}", "sketch": _sketch(weights)}


def are_first_weights(weights: ArraysByPath, start: StartingValues) -> bool:
    """Returns whether these are the weights that a run started from, apart from rounding.

    From the same seed, another device or another JAX draws weights that are rounded differently.
    """
    if start["checksum"] == f"{checksum(weights):08x}":
        return True
    saved = np.array(start.get("sketch", []))
    current = np.array(_sketch(weights))
    if saved.shape != current.shape:
        return False
    norms = current[:, :1]
    return bool(np.all(abs(saved - current) <= _ROUNDING * norms))


def _sketch(weights: ArraysByPath) -> list[list[float]]:
    """Returns each array's norm, and its dot product with a fixed vector. An edit changes one."""
    fixed_vector = np.cos(np.arange(_CHUNK_SIZE))
    sketch = []
    for array in jax.tree.leaves(weights):
        values = copy_to_host(array).ravel()
        norm_squared = 0.0
        product = 0.0
        for start in range(0, len(values), _CHUNK_SIZE):
            chunk = values[start : start + _CHUNK_SIZE].real.astype(np.float64)
            norm_squared += chunk @ chunk
            product += chunk @ fixed_vector[: len(chunk)]
        sketch.append([math.sqrt(norm_squared), float(product)])
    return sketch


def first_loss(step: TrainingStep, batch: Any) -> float:
    """Returns the loss of the model's own weights on a batch, with a key that never changes."""

    @jax.jit
    def loss_of(weights: Weights, fixed: ArraysByPath, batch: Any) -> jax.Array:
        result, _ = step.loss_and_gradient(weights, fixed, batch, key_for_step(0, 0))
        return result.loss

    weights = step.state_factory.first_weights()
    fixed = step.state_factory.on_devices(step.arrays.fixed)
    return float(loss_of(weights, fixed, step.layout.put_batch(batch)))


def first_update_norms(step: TrainingStep) -> list[float] | None:
    """Returns the norms of the optimiser's first few updates to some small test weights.

    The result is None for an optimiser that takes only weights of the real shapes.
    """

    def test_weight(real: jax.ShapeDtypeStruct) -> np.ndarray:
        shape = tuple(min(size, _LONGEST_TEST_AXIS) for size in real.shape)
        return np.cos(np.arange(math.prod(shape))).reshape(shape).astype(real.dtype)

    @jax.jit
    def update_norms(params: ArraysByPath) -> jax.Array:
        def update(state: optax.OptState, scale: jax.Array) -> tuple[optax.OptState, jax.Array]:
            gradient = jax.tree.map(lambda weight: scale.astype(weight.dtype) * weight, params)
            extras = extra_arguments(1.0, gradient, loss_at=optax.tree.norm)
            updates, state = step.optimizer.update(gradient, state, params, **extras)
            return state, optax.tree.norm(updates)

        scales = jnp.array(_TEST_GRADIENT_SCALES)
        _, norms = jax.lax.scan(update, step.optimizer.init(params), scales)
        return norms

    try:
        params = jax.tree.map(test_weight, step.state_factory.abstract.weights.params)
        return update_norms(params).tolist()
    except Exception:
        return None
