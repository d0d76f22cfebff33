"""The arrays that one step passes to the next, and how they are first put on the devices."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.sharding import NamedSharding

from jaxtutor.nn.precision import at_least_float32
from jaxtutor.training.model_arrays import ArraysByPath, ModelArrays
from jaxtutor.training.sharding import Layout, put_on_devices


class Weights(NamedTuple):
    """The arrays of a model that change during training."""

    params: ArraysByPath  # float32 or wider, since bfloat16 would round small updates away
    state: ArraysByPath  # what the model changes by itself, such as a batch norm's running mean


class TrainState(NamedTuple):
    """Everything that a training step changes."""

    weights: Weights
    optimizer_state: optax.OptState
    last_good: Weights  # the latest weights that gave a finite loss


class TrainStateFactory:
    """Makes the `TrainState` at the start of a run, with each array on the right devices."""

    def __init__(
        self, arrays: ModelArrays, optimizer: optax.GradientTransformation, layout: Layout
    ) -> None:
        self._arrays = arrays
        self._optimizer = optimizer
        self._layout = layout

    def create(
        self, weights: Weights | None = None, optimizer_state: optax.OptState | None = None
    ) -> TrainState:
        """Returns a new state. Its arrays are copies, because a step overwrites its input.

        Args:
            weights: The weights from a checkpoint. The default is the model's own.
            optimizer_state: The optimiser's state from a checkpoint. The default is a new one.
        """
        if weights is None:
            weights = self.first_weights()
        return jax.jit(self._build, out_shardings=self.shardings)(weights, optimizer_state)

    def first_weights(self) -> Weights:
        """Returns the model's own parameters and state, on the devices."""
        return Weights(self.on_devices(self._arrays.params), self.on_devices(self._arrays.state))

    def on_devices(self, paths: list[str]) -> ArraysByPath:
        """Returns the model's arrays at these paths, each split as the layout says."""
        return jax.tree.map(put_on_devices, self._arrays.get(paths), self._shardings_at(paths))

    @functools.cached_property
    def abstract(self) -> TrainState:
        """A state that holds each array's shape, dtype and sharding, and no values."""
        arrays = self._arrays
        weights = Weights(arrays.get(arrays.params), arrays.get(arrays.state))
        try:
            state = jax.eval_shape(self._build, jax.tree.map(_shape_and_dtype, weights), None)
        except Exception as error:
            error.add_note("The optimiser sees the trainable parameters as {path: array}.")
            raise
        of_weights = Weights(self._shardings_at(arrays.params), self._shardings_at(arrays.state))
        of_optimizer = self._layout.optimizer_shardings(state.optimizer_state, arrays.places)
        shardings = TrainState(of_weights, of_optimizer, of_weights)
        return jax.tree.map(_shape_and_dtype, state, shardings)

    @property
    def shardings(self) -> TrainState:
        """A state that holds the sharding of each array, in place of the array."""
        return jax.tree.map(lambda array: array.sharding, self.abstract)

    def _build(self, weights: Weights, optimizer_state: optax.OptState | None) -> TrainState:
        weights = Weights(jax.tree.map(at_least_float32, weights.params), weights.state)
        if optimizer_state is None:
            optimizer_state = self._optimizer.init(weights.params)
        state = TrainState(weights, optimizer_state, last_good=weights)
        # An array such as jnp.array(0.0) is weakly typed, and would no longer be after one step.
        # The step would then compile again. Naming each dtype prevents that.
        return jax.tree.map(lambda array: jnp.array(array, jnp.result_type(array)), state)

    def _shardings_at(self, paths: list[str]) -> dict[str, NamedSharding]:
        return {path: self._layout.weight_sharding(self._arrays.places[path]) for path in paths}


def _shape_and_dtype(array: Any, sharding: NamedSharding | None = None) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=sharding)
