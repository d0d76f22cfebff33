"""Traces a loss function, so that the trainer can see what it does without running it."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from jaxtutor.tracing.dataflow import Array, Dataflow, Operation
from jaxtutor.tree.partition import partition


class LossTrace:
    """The operations of a call `function(arrays, batch, key)`. Nothing is computed.

    The last three attributes have the structure of the real values. Their leaves are the trace's
    own `Array` objects, which stand for the inputs and outputs of its operations.

    Attributes:
        flow: All the operations, in order.
        arrays: The model's arrays.
        batch: The batch.
        result: What the function returns, which is usually a `LossOutput`.
    """

    def __init__(self, function: Callable[..., Any], arrays: Any, batch: Any) -> None:
        arguments = (
            jax.tree.map(_shape_and_dtype, arrays),
            jax.tree.map(_shape_and_dtype, batch),
            jax.eval_shape(jax.random.key, 0),
        )
        with jax.disable_jit(False):
            # JAX remembers the trace of a function, so it is given a new function each time.
            make_trace = jax.make_jaxpr(lambda *args: function(*args), return_shape=True)
            trace, result = make_trace(*arguments)
        self.flow = Dataflow(trace)
        self.arrays, self.batch, _ = _with_leaves(arguments, self.flow.inputs)
        self.result = _with_leaves(result, self.flow.outputs)

    @functools.cached_property
    def _sources(self) -> dict[Array, frozenset[Array]]:
        return self.flow.sources()

    def sources_of(self, array: Array) -> frozenset[Array]:
        """Returns the inputs of the trace that an array is computed from."""
        return self._sources.get(array, frozenset())

    @functools.cached_property
    def batch_arrays(self) -> frozenset[Array]:
        """The inputs of the trace that belong to the batch."""
        return frozenset(jax.tree.leaves(self.batch))

    def depends_on_batch(self, array: Array) -> bool:
        """Returns whether an array is computed from any of the batch's arrays."""
        return not self.batch_arrays.isdisjoint(self.sources_of(array))

    def depends_on_model(self, array: Array) -> bool:
        """Returns whether an array is computed from the model's arrays, or from the random key."""
        return not self.sources_of(array) <= self.batch_arrays

    @functools.cached_property
    def needed_for_value(self) -> list[Operation]:
        """The operations that the value of the loss depends on, in order."""
        return self.flow.needed_for([self.result.value])


def _with_leaves(tree: Any, leaves: list[Array]) -> Any:
    _, skeleton = partition(tree)
    return skeleton.combine(leaves)


def _shape_and_dtype(array: Any) -> jax.ShapeDtypeStruct:
    dtype = jax.dtypes.canonicalize_dtype(array.dtype, allow_extended_dtype=True)
    return jax.ShapeDtypeStruct(array.shape, dtype)
