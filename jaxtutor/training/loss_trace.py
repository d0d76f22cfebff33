"""A trace of the loss, from which the trainer learns what it does before the first step."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from jaxtutor.tracing.dataflow import Array, Dataflow, Operation


class LossTrace:
    """Traces `function(arrays, batch, key)`. Nothing is computed.

    `arrays`, `batch` and `result` have the structure of the real ones, with the trace's own
    arrays as their leaves.
    """

    def __init__(self, function: Callable[..., Any], arrays: Any, batch: Any) -> None:
        key = jax.eval_shape(jax.random.key, 0)
        arguments = (*jax.tree.map(_blank, (arrays, batch)), key)
        with jax.disable_jit(False):
            make_trace = jax.make_jaxpr(lambda *given: function(*given), return_shape=True)
            trace, result = make_trace(*arguments)
        self.flow = Dataflow(trace)
        self.arrays, self.batch, _ = _shaped_like(arguments, self.flow.inputs)
        self.result = _shaped_like(result, self.flow.outputs)

    @functools.cached_property
    def sources(self) -> dict[Array, frozenset[Array]]:
        return self.flow.sources()

    @functools.cached_property
    def batch_arrays(self) -> frozenset[Array]:
        return frozenset(jax.tree.leaves(self.batch))

    def depends_on_batch(self, array: Array) -> bool:
        return not self.batch_arrays.isdisjoint(self.sources.get(array, ()))

    @functools.cached_property
    def needed_for_value(self) -> list[Operation]:
        return self.flow.needed_for([self.result.value])


def _shaped_like(tree: Any, leaves: list[Array]) -> Any:
    return jax.tree.unflatten(jax.tree.structure(tree), leaves)


def _blank(array: Any) -> jax.ShapeDtypeStruct:
    dtype = jax.dtypes.canonicalize_dtype(array.dtype, allow_extended_dtype=True)
    return jax.ShapeDtypeStruct(array.shape, dtype)
